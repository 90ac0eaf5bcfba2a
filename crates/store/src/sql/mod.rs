//! One way to run a statement on either database.
//!
//! Statements are written as SQLite takes them, in the part of SQL that both know. For PostgreSQL their `?` are numbered
//! and their `INDEXED BY` is dropped. The few that must differ go through [`Db::either`].

pub mod tables;
mod value;

use rusqlite::{
    Connection, Statement,
    types::{Null, ValueRef},
};
use serde::de::DeserializeOwned;

use self::tables::Table;
pub(crate) use self::value::params;
pub use self::value::{Bind, Checked, Json, Kind, Params, Read, Value};
use crate::{
    Error, Result,
    postgres::{Session, dialect},
};

/// A transaction under way. Statements are prepared once for each connection.
#[derive(Clone, Copy)]
pub enum Db<'a> {
    Sqlite(&'a Connection),
    Postgres(&'a Session),
}

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl Db<'_> {
    pub fn either<T>(self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }

    /// PostgreSQL gets it together with later statements, one of which then gives its error.
    pub fn run<'p>(self, sql: &str, params: impl Params<'p>) -> Result<()> {
        match self {
            Self::Sqlite(db) => execute(&mut *db.prepare_cached(sql)?, &params.values()),
            Self::Postgres(session) => session.defer(sql, params.values()),
        }
    }

    /// Waits for what was run.
    pub fn flush(self) -> Result<()> {
        if let Self::Postgres(session) = self { session.flush() } else { Ok(()) }
    }

    pub fn each<'p>(
        self,
        sql: &str,
        params: impl Params<'p>,
        mut see: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Sqlite(db) => {
                let mut statement = db.prepare_cached(sql)?;
                bind(&mut statement, &params.values())?;
                let mut rows = statement.raw_query();
                while let Some(row) = rows.next()? {
                    see(&Row::Sqlite(row))?;
                }
                Ok(())
            }
            Self::Postgres(session) => session.each(sql, params.values(), |row| see(&Row::Postgres(row))),
        }
    }

    pub fn all<'p, T>(
        self,
        sql: &str,
        params: impl Params<'p>,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, params, |row| read(row).map(|one| all.push(one)))?;
        Ok(all)
    }

    /// For a statement that gives one row at most.
    pub fn first<'p, T>(
        self,
        sql: &str,
        params: impl Params<'p>,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params, read)?.pop())
    }

    /// Adds whole rows, each in the place of the one with its key. No two of them may have the same key.
    pub fn put<'p, P: Params<'p>>(self, table: &Table, rows: impl IntoIterator<Item = P>) -> Result<()> {
        let mut rows = rows.into_iter().map(Params::values).peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        match self {
            Self::Sqlite(db) => {
                let mut statement = db.prepare_cached(table.put_one())?;
                rows.try_for_each(|row| execute(&mut statement, &row))
            }
            Self::Postgres(session) => session.defer_columns(table.put_many(), table.kinds(), rows),
        }
    }

    /// From a table whose key is one number.
    pub fn remove(self, table: &Table, mut keys: impl Iterator<Item = u64>) -> Result<()> {
        match self {
            Self::Sqlite(_) => keys.try_for_each(|key| self.run(table.remove_one(), [key])),
            Self::Postgres(session) => {
                session.defer_columns(table.remove_many(), [Kind::Int], keys.map(|key| [key].values()))
            }
        }
    }
}

fn bind(statement: &mut Statement<'_>, values: &[Value<'_>]) -> Result<()> {
    for (place, value) in (1..).zip(values) {
        match value {
            Value::Null(_) => statement.raw_bind_parameter(place, Null),
            Value::Int(number) => statement.raw_bind_parameter(place, number),
            Value::Bool(truth) => statement.raw_bind_parameter(place, truth),
            Value::Text(text) => statement.raw_bind_parameter(place, &**text),
            Value::Bytes(bytes) => statement.raw_bind_parameter(place, &**bytes),
        }?;
    }
    Ok(())
}

fn execute(statement: &mut Statement<'_>, values: &[Value<'_>]) -> Result<()> {
    bind(statement, values)?;
    Ok(statement.raw_execute().map(drop)?)
}

impl Row<'_> {
    pub fn get<T: Read>(&self, column: usize) -> Result<T> {
        T::read(self.value(column)?).map_err(|cause| Error::Unreadable(format!("column {column}: {cause}")))
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(self.get::<Json<T>>(column)?.0)
    }

    fn value(&self, column: usize) -> Result<Value<'_>> {
        let row = match self {
            Self::Sqlite(row) => row,
            Self::Postgres(row) => return dialect::value(row, column),
        };
        let unreadable = || Error::Unreadable(format!("column {column} holds what Muster never writes"));
        Ok(match row.get_ref(column)? {
            ValueRef::Null => Value::Null(Kind::Int),
            ValueRef::Integer(number) => Value::Int(number),
            ValueRef::Text(text) => Value::Text(str::from_utf8(text).map_err(|_| unreadable())?.into()),
            ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
            ValueRef::Real(_) => return Err(unreadable()),
        })
    }

    /// In the same form from either database.
    pub fn copy(&self, column: usize, kind: Kind) -> Result<Value<'static>> {
        Ok(match (self.value(column)?, kind) {
            (Value::Null(_), _) => Value::Null(kind),
            (Value::Int(number), Kind::Bool) => Value::Bool(number != 0),
            (value, _) => value.into_owned(),
        })
    }
}
