//! Durable records on SQLite or PostgreSQL. No SQL leaves this crate.
//!
//! Every call blocks. Writes take turns on one connection; reads have their own, and never wait for a write.

mod attempts;
mod checkpoints;
mod chunks;
mod commit;
mod copy;
mod error;
mod events;
mod failures;
mod history;
mod jobs;
mod metrics;
mod node_logs;
mod notifications;
mod pools;
mod postgres;
mod purge;
mod recent;
mod retention;
mod secrets;
mod sessions;
mod settings;
mod snapshot;
mod sql;
mod sqlite;
mod task_map;
mod tasks;
mod timeline;
mod tokens;
mod usage;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use attempts::Attempt;
pub use checkpoints::SpentCheckpoint;
pub use chunks::{Chunk, StreamId};
pub use commit::Committed;
pub use copy::Skips;
pub use error::{Error, OpenError, Result};
pub use events::{EVENTS_KEPT, EventFilter};
pub use failures::Failures;
pub use history::{Figures, HISTORY_SECONDS};
pub use jobs::JobSummary;
pub use node_logs::NODE_LOG_BYTES;
pub use notifications::Unsent;
pub use pools::FormerFile;
pub use postgres::{Address, Candidate, LEASE};
pub use purge::{DeletedJob, Remaining};
pub use retention::{JobSize, KeptJob};
pub use secrets::SecretRecord;
pub use sessions::SessionRecord;
pub use settings::Setting;
pub use tasks::{EndedTask, Task};
pub use tokens::TokenRecord;
pub use usage::{Measure, Spread};

use crate::sql::Db;

/// The newest that this release reads, and the one that it writes.
pub const FORMAT: u32 = 2;
const IDLE_READERS: usize = 6;

/// [`Store::open`] gives one on SQLite, and a [`Candidate`] one on PostgreSQL.
pub struct Store {
    engine: Engine,
}

enum Engine {
    Sqlite(Box<sqlite::Sqlite>),
    Postgres(Box<postgres::Leader>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Durability {
    /// On the disk when the write returns.
    Synced,
    /// A power cut may undo it. In return it keeps no other write waiting for the disk.
    Unsynced,
}

/// The records as they stood at one moment.
pub struct View<'a>(Db<'a>);

impl Store {
    /// Keep it short: the database cannot drop old versions of its rows while a view is open.
    pub fn read<T, E: From<Error>>(&self, query: impl FnOnce(&View<'_>) -> Result<T, E>) -> Result<T, E> {
        match &self.engine {
            Engine::Sqlite(sqlite) => sqlite.read(|db| query(&View(db))),
            Engine::Postgres(leader) => leader.read(|db| query(&View(db))),
        }?
    }

    fn write<T>(&self, durability: Durability, change: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        match &self.engine {
            Engine::Sqlite(sqlite) => sqlite.write(durability, change),
            Engine::Postgres(leader) => leader.write(durability, change),
        }
    }

    /// Gives back the space of a write-ahead log that has grown large. A reader that is in the way is not waited for.
    pub fn fold_log(&self) -> Result<()> {
        if let Engine::Sqlite(sqlite) = &self.engine { sqlite.fold_large_log() } else { Ok(()) }
    }

    /// Whether other servers may use it too.
    pub fn is_shared(&self) -> bool {
        matches!(self.engine, Engine::Postgres(_))
    }

    /// Asks the database whether this server still leads. Call it before an act that no transaction can fence.
    pub fn confirm_lead(&self) -> Result<()> {
        if let Engine::Postgres(leader) = &self.engine { leader.confirm() } else { Ok(()) }
    }

    /// Resolves, with the cause, once this server no longer leads. Every call fails from then on.
    pub async fn lead_lost(&self) -> String {
        if let Engine::Postgres(leader) = &self.engine {
            leader.term.ended().await
        } else {
            std::future::pending().await
        }
    }

    /// Lets another server lead. Gives the cause if the lead had been lost before.
    pub fn resign(&self) -> Option<String> {
        let Engine::Postgres(leader) = &self.engine else { return None };
        let lost = leader.term.cause();
        leader.term.end("the server is stopping".to_owned());
        lost
    }
}

/// A panic rolls its transaction back, so what the lock guards stays sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
