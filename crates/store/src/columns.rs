//! How the model's values lie in columns.

use muster_model::{FileId, JobState, Outcome, Role, TaskState};
use rusqlite::{
    Connection, OptionalExtension, Params, Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::Result;

pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, slot: Assign<'_>) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        slot.assign_transient_text(text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

/// A value that is checked as it is read.
pub struct Checked<T>(pub T);

macro_rules! from_code {
    ($($word:ty),+) => {$(
        impl FromSql for Checked<$word> {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let code = u8::column_result(value)?;
                <$word>::from_code(code).map(Self).ok_or(FromSqlError::OutOfRange(code.into()))
            }
        }
    )+};
}

from_code!(JobState, Outcome, Role, TaskState);

impl FromSql for Checked<FileId> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        FileId::try_from(value.as_str()?.to_owned()).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

/// SQLite's integers are signed. A number from outside that is too large must not fail a statement.
pub fn capped(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    Ok(row.get::<_, Json<T>>(column)?.0)
}

/// Statements that are prepared once for each connection.
pub trait Cached {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    fn first<T, F>(&self, sql: &str, params: impl Params, read: F) -> Result<Option<T>>
    where
        F: FnOnce(&Row<'_>) -> rusqlite::Result<T>;

    fn all<T, F>(&self, sql: &str, params: impl Params, read: F) -> Result<Vec<T>>
    where
        F: FnMut(&Row<'_>) -> rusqlite::Result<T>;
}

impl Cached for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn first<T, F>(&self, sql: &str, params: impl Params, read: F) -> Result<Option<T>>
    where
        F: FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    {
        Ok(self.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn all<T, F>(&self, sql: &str, params: impl Params, read: F) -> Result<Vec<T>>
    where
        F: FnMut(&Row<'_>) -> rusqlite::Result<T>,
    {
        Ok(self.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }
}
