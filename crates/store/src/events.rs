//! The newest events of the cluster.

use muster_model::{JobId, WallTime, records::Event};
use rusqlite::{Connection, params};

use crate::{
    Error, Result, View,
    columns::{Cached, capped},
};

pub const EVENTS_KEPT: u64 = 100_000;

/// An event must match all that is set.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub job: Option<JobId>,
    pub node: Option<String>,
    pub pool: Option<String>,
}

/// Gives the cause if the events had to be left out. An error is one that ended the whole transaction.
pub(crate) fn put_if_possible(db: &Connection, events: &[Event]) -> Result<Option<Error>> {
    if events.is_empty() {
        return Ok(None);
    }
    db.run("SAVEPOINT events", [])?;
    let lost = match put(db, events) {
        Ok(()) => None,
        Err(error) if db.is_autocommit() => return Err(error),
        Err(error) => {
            db.run("ROLLBACK TO events", [])?;
            Some(error)
        }
    };
    db.run("RELEASE events", [])?;
    Ok(lost)
}

fn put(db: &Connection, events: &[Event]) -> Result<()> {
    for event in events {
        db.run(
            "INSERT INTO events (time, kind, message, job, node, pool) VALUES (?, ?, ?, ?, ?, ?)",
            params![event.time.0, event.kind, event.message, event.job.map(|job| job.0), event.node, event.pool],
        )?;
    }
    // The newest always stays, so no id is used twice.
    db.run("DELETE FROM events WHERE id <= ?", [db.last_insert_rowid() - capped(EVENTS_KEPT)])?;
    Ok(())
}

impl View<'_> {
    /// With their ids, oldest first: those after an id, or else the newest.
    pub fn events(&self, filter: &EventFilter, after: Option<u64>, limit: usize) -> Result<Vec<(u64, Event)>> {
        // Only a plain comparison can use an index, so each filter is in the statement or out of it.
        let job = if filter.job.is_some() { "AND job = ?2" } else { "" };
        let node = if filter.node.is_some() { "AND node = ?3" } else { "" };
        let pool = if filter.pool.is_some() { "AND pool = ?4" } else { "" };
        let order = if after.is_some() { "ASC" } else { "DESC" };
        let mut events = self.0.all(
            &format!(
                "SELECT id, time, kind, message, job, node, pool FROM events
                 WHERE id > ?1 {job} {node} {pool} ORDER BY id {order} LIMIT ?5"
            ),
            params![capped(after.unwrap_or(0)), filter.job.map(|job| capped(job.0)), filter.node, filter.pool, limit],
            |row| {
                let event = Event {
                    time: WallTime(row.get(1)?),
                    kind: row.get(2)?,
                    message: row.get(3)?,
                    job: row.get::<_, Option<u64>>(4)?.map(JobId),
                    node: row.get(5)?,
                    pool: row.get(6)?,
                };
                Ok((row.get(0)?, event))
            },
        )?;
        events.sort_by_key(|(id, _)| *id);
        Ok(events)
    }
}
