//! A job file and the flags that override it, read and checked.

mod columns;
mod data;
mod draft;
pub(crate) mod field;
mod json;
pub(crate) mod keys;
mod rows;
pub(crate) mod schema;
mod sweep;
#[cfg(test)]
mod tests;
pub(crate) mod volumes;
mod warnings;

pub use self::{
    columns::{respell, uses_column},
    draft::JobDraft,
    json::{shown, to_json},
    keys::KEYS,
    warnings::warnings,
};
use crate::{FileId, IndexSet, JobSpec, data::Location};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobFile {
    pub spec: JobSpec,
    /// Rows that are still to be stored as a table.
    pub each: Option<Each>,
    /// A local folder that is still to be sent.
    pub upload: Option<String>,
    /// While the columns of `each` are unknown, it lacks those of [`warnings()`].
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Each {
    Path(String),
    /// One task for each object under it.
    Prefix(Location),
    Rows {
        columns: Vec<String>,
        rows: Vec<Vec<String>>,
    },
}

impl JobFile {
    /// Gives the job one task for each row of a stored table.
    pub fn bind_table(&mut self, id: FileId, rows: u32, columns: &[String]) {
        self.spec.table = Some(id);
        self.spec.indexes = IndexSet::counting(rows);
        self.each = None;
        respell(&mut self.spec, columns);
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct JobFileError {
    message: String,
    too_large: bool,
}

impl JobFileError {
    pub fn is_too_large(&self) -> bool {
        self.too_large
    }

    pub(crate) fn new(place: &str, cause: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {cause}"), too_large: false }
    }
}
