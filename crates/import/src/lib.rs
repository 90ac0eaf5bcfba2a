//! Other tools' files, translated to job and pool files. It does no I/O.

pub mod account;
mod azure;
mod braces;
mod determined;
mod draft;
mod ray;
pub mod secrets;
mod shell;
mod shipyard;
pub mod slurm;
mod sources;
#[cfg(test)]
mod tests;
mod tree;
mod variables;
mod yaml;

pub use self::{
    account::{Fate, Setting},
    draft::{Blank, Kind, Written},
    sources::{Import, Locate, import},
};
use self::{draft::Draft, yaml::Yaml};

/// Where a task in a container sees its working folder.
const WORK: &str = "/muster/work";

/// A file to import. Its name is for messages and for naming what is written, and never decides what it is.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}

impl Source<'_> {
    /// Without its folder and ending.
    fn stem(&self) -> &str {
        std::path::Path::new(self.name).file_stem().and_then(|stem| stem.to_str()).unwrap_or(self.name)
    }
}

/// What one source became, or several that belong together.
struct Translation {
    drafts: Vec<Draft>,
    settings: Vec<Setting>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ImportError(String);

impl ImportError {
    fn new(source: &str, line: Option<u64>, cause: impl std::fmt::Display) -> Self {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        Self(secrets::hide(&format!("{source}{line}: {cause}")).into_owned())
    }
}
