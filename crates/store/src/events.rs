//! The newest events of the cluster.

use muster_model::{JobId, WallTime, records::Event};

use crate::{
    Error, Result, View,
    sql::{Db, Row, params, tables::EVENTS},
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
pub(crate) fn put_if_possible(db: Db<'_>, events: &[Event]) -> Result<Option<Error>> {
    if events.is_empty() {
        return Ok(None);
    }
    // So that an error from here on is the events' own.
    db.run("SAVEPOINT events", ())?;
    db.flush()?;
    let lost = match put(db, events).and_then(|()| db.flush()) {
        Ok(()) => None,
        Err(error @ Error::Away(_)) => return Err(error),
        Err(error) if db.run("ROLLBACK TO events", ()).and_then(|()| db.flush()).is_err() => return Err(error),
        Err(error) => Some(error),
    };
    db.run("RELEASE events", ())?;
    Ok(lost)
}

fn put(db: Db<'_>, events: &[Event]) -> Result<()> {
    // The newest always stays, so no id is used twice.
    let last: u64 = db.first("SELECT coalesce(max(id), 0) FROM events", (), |row| row.get(0))?.unwrap_or(0);
    let rows = (last + 1..).zip(events).map(|(id, event)| {
        let Event { time, kind, message, job, node, pool, author } = event;
        params![id, time.0, kind, message, job.map(|job| job.0), node.as_ref(), pool.as_ref(), author.as_ref()]
    });
    db.put(&EVENTS, rows)?;
    db.run("DELETE FROM events WHERE id <= ?", [(last + events.len() as u64).saturating_sub(EVENTS_KEPT)])
}

/// What [`from_row`] reads.
pub(crate) const SELECT: &str = "SELECT id, time, kind, message, job, node, pool, author FROM events";

pub(crate) fn from_row(row: &Row<'_>) -> Result<(u64, Event)> {
    let event = Event {
        time: WallTime(row.get(1)?),
        kind: row.get(2)?,
        message: row.get(3)?,
        job: row.get::<Option<u64>>(4)?.map(JobId),
        node: row.get(5)?,
        pool: row.get(6)?,
        author: row.get(7)?,
    };
    Ok((row.get(0)?, event))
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
            &format!("{SELECT} WHERE id > ?1 {job} {node} {pool} ORDER BY id {order} LIMIT ?5"),
            (after.unwrap_or(0), filter.job.map(|job| job.0), filter.node.as_ref(), filter.pool.as_ref(), limit),
            from_row,
        )?;
        events.sort_by_key(|(id, _)| *id);
        Ok(events)
    }
}
