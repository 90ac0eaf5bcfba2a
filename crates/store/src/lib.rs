//! Durable records on SQLite. No SQL leaves this crate.
//!
//! Every call blocks. Writes take turns on one connection; reads have their own, and never wait for a write.

mod attempts;
mod checkpoints;
mod chunks;
mod columns;
mod commit;
mod events;
mod failures;
mod history;
mod jobs;
mod metrics;
mod node_logs;
mod notifications;
mod open;
mod pools;
mod purge;
mod recent;
mod sessions;
mod snapshot;
mod task_map;
mod tasks;
mod timeline;
mod tokens;
mod usage;

use std::{
    fs::File,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rusqlite::{Connection, TransactionBehavior};

pub use attempts::Attempt;
pub use checkpoints::SpentCheckpoint;
pub use chunks::{Chunk, StreamId};
pub use commit::Committed;
pub use events::{EVENTS_KEPT, EventFilter};
pub use failures::Failures;
pub use history::{Figures, HISTORY_SECONDS};
pub use jobs::JobSummary;
pub use node_logs::NODE_LOG_BYTES;
pub use notifications::Unsent;
pub use open::OpenError;
pub use pools::FormerFile;
pub use purge::{DeletedJob, Remaining};
pub use sessions::SessionRecord;
pub use tasks::{EndedTask, Task};
pub use tokens::TokenRecord;
pub use usage::{Measure, Spread};

const IDLE_READERS: usize = 6;
const LARGE_LOG_BYTES: u64 = 1 << 20;

/// After a failed write, the change may or may not have been stored.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] rusqlite::Error);

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Store {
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Durability {
    /// On the disk when the write returns.
    Synced,
    /// A power cut may undo it. In return it keeps no other write waiting for the disk.
    Unsynced,
}

/// The records as they stood at one moment.
pub struct View<'a>(&'a Connection);

impl Store {
    /// Keep it short: the log cannot be emptied while a view is open.
    pub fn read<T, E: From<Error>>(&self, query: impl FnOnce(&View<'_>) -> Result<T, E>) -> Result<T, E> {
        let idle = lock(&self.readers).pop();
        let mut connection = idle.map_or_else(|| open::reader(&self.path), Ok)?;
        let answer = query(&View(&*connection.transaction().map_err(Error)?));
        let mut readers = lock(&self.readers);
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        answer
    }

    /// Gives back the space of a write-ahead log that has grown large. A reader that is in the way is not waited for.
    pub fn fold_log(&self) -> Result<()> {
        if open::log_bytes(&self.path) > LARGE_LOG_BYTES {
            let connection = &lock(&self.writer).connection;
            connection.busy_timeout(Duration::ZERO)?;
            let folded = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            connection.busy_timeout(open::BUSY_DEADLINE)?;
            folded?;
        }
        Ok(())
    }

    fn write<T>(&self, durability: Durability, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut writer = lock(&self.writer);
        if writer.durability != durability {
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            writer.connection.pragma_update(None, "synchronous", level)?;
            writer.durability = durability;
        }
        let transaction = writer.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = change(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }
}

/// A panic rolls its transaction back, so what the lock guards stays sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
