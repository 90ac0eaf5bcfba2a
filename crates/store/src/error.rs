//! What can go wrong, sorted by what the server does next.

use std::{io, path::PathBuf};

use rusqlite::ErrorCode;

use crate::FORMAT;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After a failed write, the change may or may not have been stored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// PostgreSQL cannot serve for now, or another server leads. Waiting may help.
    #[error("{0}")]
    Away(String),
    #[error("{0}")]
    Postgres(String),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a record is damaged: {0}")]
    Unreadable(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The database is left as it was.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it has format {0}, from a newer Muster, and this one reads up to {FORMAT}; upgrade")]
    Newer(u32),
    #[error("it is another program's database; name another")]
    Foreign,
    #[error("it is damaged ({0}); restore it from a backup, or move it away to start afresh")]
    Damaged(String),
    #[error("another server is using it")]
    InUse,
    #[error("its encoding is {0}; create it with the encoding UTF8")]
    Encoding(String),
    #[error("cannot copy it to {}: {}", .0.display(), .1)]
    NoCopy(PathBuf, rusqlite::Error),
    #[error(transparent)]
    Store(#[from] Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Store(error.into()),
        }
    }
}
