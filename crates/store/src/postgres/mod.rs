//! The store on PostgreSQL, for the server that leads.

mod address;
pub mod dialect;
mod election;
mod files;
mod migrations;
mod session;
mod term;
mod tls;

use std::{error::Error as _, io, sync::Mutex, time::Duration};

use tokio_postgres::error::SqlState;

use self::term::Term;
pub use self::{
    address::Address,
    election::{Candidate, LEASE},
    session::Session,
};
use crate::{Durability, Error, IDLE_READERS, Result, lock, sql::Db};

/// A database that is gone ends the term much sooner. This is for a statement that is stuck in one that answers.
const STATEMENT_DEADLINE: Duration = Duration::from_secs(300);

pub struct Leader {
    address: Address,
    epoch: i64,
    pub term: Term,
    writer: Mutex<Option<Session>>,
    idle: Mutex<Vec<Session>>,
}

impl Leader {
    fn new(address: Address, epoch: i64) -> Self {
        Self { address, epoch, term: Term::default(), writer: Mutex::default(), idle: Mutex::default() }
    }

    fn connect(&self) -> Result<Session> {
        Session::connect(&self.address, election::LEADER_NAME, self.term.clone(), STATEMENT_DEADLINE)
    }

    /// An idle connection may have been closed meanwhile.
    fn begin(&self, how: &str) -> Result<Session> {
        let idle = lock(&self.idle).pop().filter(|session| session.script(how).is_ok());
        idle.map_or_else(|| self.connect().and_then(|session| session.script(how).map(|()| session)), Ok)
    }

    fn give_back(&self, session: Session) {
        let mut idle = lock(&self.idle);
        if idle.len() < IDLE_READERS {
            idle.push(session);
        }
    }

    pub fn read<T>(&self, query: impl FnOnce(Db<'_>) -> T) -> Result<T> {
        let session = self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        let answer = query(Db::Postgres(&session));
        if session.roll_back().is_ok() {
            self.give_back(session);
        }
        Ok(answer)
    }

    /// If its outcome is unknown, the term ends: only a new start reads what the database holds.
    pub fn write<T>(&self, durability: Durability, change: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        let mut writer = lock(&self.writer);
        let written = writer.take().map_or_else(|| self.connect(), Ok).and_then(|session| {
            session.defer("BEGIN", Vec::new())?;
            if durability == Durability::Unsynced {
                session.defer("SET LOCAL synchronous_commit = off", Vec::new())?;
            }
            let written = self.finish(&session, change);
            if written.is_ok() || (!matches!(written, Err(Error::Away(_))) && session.roll_back().is_ok()) {
                *writer = Some(session);
            }
            written
        });
        if let Err(Error::Away(cause)) = &written {
            self.term.end(cause.clone());
        }
        written
    }

    /// For a write that may take long, and that no commit must wait for.
    fn write_aside<T>(&self, change: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        let session = self.begin("BEGIN")?;
        self.finish(&session, change).inspect(|_| self.give_back(session))
    }

    fn finish<T>(&self, session: &Session, change: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        let db = Db::Postgres(session);
        let value = change(db)?;
        db.run("SELECT fence(?)", [self.epoch])?;
        // After an error it rolls back.
        db.run("COMMIT", ())?;
        db.flush().map(|()| value)
    }

    pub fn confirm(&self) -> Result<()> {
        self.read(|db| election::check(db, self.epoch))?
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.term.end("the server has stopped".to_owned());
    }
}

fn cause_of(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        // Connections, conflicts, resources, an administrator, and our own fence; or a primary that has become a replica.
        let passes = |state: &SqlState| {
            ["08", "40", "53", "57", "MU"].iter().any(|class| state.code().starts_with(class))
                || [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT].contains(state)
        };
        // TLS gives a certificate that it refuses as invalid data.
        let io = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        let is_network = error.is_closed() || io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData);
        let cause = cause_of(&error);
        if error.code().map_or(is_network, passes) { Self::Away(cause) } else { Self::Postgres(cause) }
    }
}
