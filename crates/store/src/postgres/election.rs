//! Which of the servers of one database leads.
//!
//! The leader holds an advisory lock on a connection that PostgreSQL closes when it is idle for [`LEASE`], so a server
//! that is frozen or cut off loses the lock like one that is killed. The lock only elects. What keeps a former leader
//! from writing is the epoch, which its successor raises and which every write checks.

use std::{thread, time::Duration};

use super::{Address, Leader, Session, migrations, term::Term};
use crate::{Engine, Error, OpenError, Result, Store, View, sql::Db};

pub const LEASE: Duration = Duration::from_secs(8);
const PULSE: Duration = Duration::from_millis(500);
const MIGRATION_DEADLINE: Duration = Duration::from_secs(24 * 3600);
const LOCK: i64 = i64::from_be_bytes(*b"MusterLd");
pub(super) const LEADER_NAME: &str = "muster leader";

/// A server that does not lead. After an error it connects again with the next call.
pub struct Candidate {
    address: Address,
    session: Option<Session>,
}

impl Candidate {
    pub fn new(address: Address) -> Self {
        Self { address, session: None }
    }

    fn session(&mut self) -> Result<Session> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let session = Session::connect(&self.address, "muster election", Term::default(), LEASE)?;
        let lease = LEASE.as_millis();
        session.script(&format!(
            "SET idle_session_timeout = {lease}; SET idle_in_transaction_session_timeout = {lease}"
        ))?;
        Ok(session)
    }

    /// `None` if no server has led yet. Only settings and tokens may be read: their tables are alike in every format.
    pub fn read<T>(&mut self, query: impl FnOnce(&View<'_>) -> Result<T>) -> Result<Option<T>, OpenError> {
        let session = self.session()?;
        let answer = migrations::format(&session)?.map(|_| query(&View(Db::Postgres(&session)))).transpose()?;
        self.session = Some(session);
        Ok(answer)
    }

    /// `None` while another server leads. The first to lead makes the tables, and a newer one migrates them.
    pub fn try_to_lead(&mut self) -> Result<Option<Store>, OpenError> {
        let session = self.session()?;
        let db = Db::Postgres(&session);
        migrations::format(&session)?;
        if db.first("SELECT pg_try_advisory_lock(?)", [LOCK], |row| row.get(0))? != Some(true) {
            self.session = Some(session);
            return Ok(None);
        }
        // All of this is done on the lock's own connection, so a server that has lost the lock again does none of it.
        // The former leader may have frozen with rows locked.
        db.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND usename = current_user AND application_name = ?",
            [LEADER_NAME],
        )?;
        session.set_deadline(MIGRATION_DEADLINE);
        migrations::apply(&session, migrations::ALL)?;
        session.set_deadline(LEASE);
        // With the time, so that a database that has lost its last commits gives no epoch twice.
        let raise =
            "UPDATE leader SET epoch = greatest(epoch + 1, (extract(epoch FROM now()) * 1e6)::bigint) RETURNING epoch";
        let epoch = db.first(raise, (), |row| row.get(0))?;
        let epoch = epoch.ok_or_else(|| OpenError::Damaged("the table `leader` is empty".to_owned()))?;

        let leader = Leader::new(self.address.clone(), epoch);
        let term = leader.term.clone();
        thread::Builder::new().name("lead".into()).spawn(move || keep(&session, epoch, &term))?;
        Ok(Some(Store { engine: Engine::Postgres(Box::new(leader)) }))
    }
}

/// Its end closes the connection, which frees the lock.
fn keep(session: &Session, epoch: i64, term: &Term) {
    while term.cause().is_none() {
        match check(Db::Postgres(session), epoch) {
            Ok(()) => thread::sleep(PULSE),
            Err(error) => term.end(error.to_string()),
        }
    }
}

pub(super) fn check(db: Db<'_>, epoch: i64) -> Result<()> {
    match db.first("SELECT 1 FROM leader WHERE epoch = ?", [epoch], |_| Ok(()))? {
        Some(()) => Ok(()),
        None => Err(Error::Away("another server has taken the lead".to_owned())),
    }
}
