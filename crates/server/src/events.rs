//! The events that the shell stores by itself, and the line that each stored event leaves in the server's log.

use muster_model::records::Event;
use muster_store::Committed;

use crate::clock;

/// About no job, node or pool. `by` is the token that asked for it.
pub fn now(kind: &str, by: Option<&str>, message: String) -> Event {
    let author = by.map(str::to_owned);
    Event { time: clock::wall(), kind: kind.into(), message, job: None, node: None, pool: None, author }
}

pub fn log(events: &[Event], committed: &Committed) {
    for Event { kind, message, job, node, pool, author, .. } in events {
        tracing::info!(kind, job = job.map(|job| job.0), node, pool, author, "{message}");
    }
    if let Some(error) = &committed.events_lost {
        tracing::warn!("the last {} events could not be stored: {error}", events.len());
    }
}
