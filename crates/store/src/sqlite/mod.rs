//! The store on SQLite, for one server.

mod open;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use rusqlite::{Connection, TransactionBehavior};

use crate::{Durability, IDLE_READERS, OpenError, Remaining, Result, lock, sql::Db};

const LARGE_LOG_BYTES: u64 = 1 << 20;

pub struct Sqlite {
    path: PathBuf,
    /// Closed before the writer, which can then fold the log into the file.
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Writer>,
    _lock: File,
}

struct Writer {
    connection: Connection,
    durability: Durability,
}

impl Sqlite {
    pub fn read<T>(&self, query: impl FnOnce(Db<'_>) -> T) -> Result<T> {
        let idle = lock(&self.readers).pop();
        let mut connection = idle.map_or_else(|| open::reader(&self.path), Ok)?;
        let answer = query(Db::Sqlite(&*connection.transaction()?));
        let mut readers = lock(&self.readers);
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        Ok(answer)
    }

    pub fn write<T>(&self, durability: Durability, change: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        let mut writer = lock(&self.writer);
        if writer.durability != durability {
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            writer.connection.pragma_update(None, "synchronous", level)?;
            writer.durability = durability;
        }
        let transaction = writer.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = change(Db::Sqlite(&transaction))?;
        transaction.commit()?;
        Ok(value)
    }

    pub fn copy_to(&self, path: &Path) -> Result<(), OpenError> {
        open::copy(&open::reader(&self.path)?, path)
    }

    pub fn fold_large_log(&self) -> Result<()> {
        if open::log_bytes(&self.path) > LARGE_LOG_BYTES { self.fold_log(Duration::ZERO) } else { Ok(()) }
    }

    pub fn shrink_some(&self) -> Result<Remaining> {
        // Each page that is freed is a row of the answer.
        let freed = self.write(Durability::Unsynced, |db| db.all("PRAGMA incremental_vacuum(128)", (), |_| Ok(())))?;
        if !freed.is_empty() {
            return Ok(Remaining::More);
        }
        // The file shrinks when the log is folded into it.
        self.fold_log(Duration::from_millis(20)).map(|()| Remaining::Nothing)
    }

    /// If a reader stays in the way for longer, a later checkpoint does it.
    fn fold_log(&self, patience: Duration) -> Result<()> {
        let connection = &lock(&self.writer).connection;
        connection.busy_timeout(patience)?;
        let folded = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        connection.busy_timeout(open::BUSY_DEADLINE)?;
        Ok(folded?)
    }
}
