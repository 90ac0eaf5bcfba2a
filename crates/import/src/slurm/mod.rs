//! Slurm's batch scripts, for an import and to be run as they are.

mod batch;
mod directives;
mod job_file;
mod launch;
mod ledger;
pub mod options;
mod shape;
mod table;
#[cfg(test)]
mod tests;
pub mod values;

pub use self::{
    batch::Batch,
    launch::{LAUNCHER, PROTECTED_VARIABLE, SCRIPT_VARIABLE, is_template, protect, protect_values, restore},
};
use crate::{ImportError, Source, Translation};

/// The text of a batch script, with the line ends that a shell needs. `None` if the source is no batch script.
pub fn script_in(source: Source<'_>) -> Option<String> {
    let text = muster_model::encoding::of(source.bytes).decode(source.bytes).0;
    // Where the first line has none, a carriage return is the script's own.
    let has_returns = text.find(['\r', '\n']).is_some_and(|end| text[end..].starts_with('\r'));
    let text = if has_returns { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() };
    text.lines().any(directives::is_directive).then_some(text)
}

/// `None` if the source is no batch script.
pub(crate) fn translate(source: Source<'_>) -> Option<Result<Translation, ImportError>> {
    let batch = Batch::read(source.name, script_in(source)?, None);
    Some(batch.and_then(|batch| job_file::write(source, batch)))
}
