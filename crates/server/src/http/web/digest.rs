//! What broke in a stretch of time and what came of it, read from the events.

use std::collections::{BTreeMap, HashMap};

use axum::Json;
use muster_model::{JobId, WallTime, records::Event};
use muster_protocol::{
    api,
    web::{Case, Digest, Trouble},
};

use super::summaries::Stretch;
use crate::{
    clock,
    http::{Result, State, access::Viewer, cluster::present, query::Query},
};

const CASES: usize = 5;
const JOB_GOES_ON: &[&str] = &["job_resumed", "job_succeeded", "job_failed", "job_canceled"];
const JOB_ENDS: &[&str] = &["job_succeeded", "job_failed", "job_canceled"];
const NODE_IS_BACK_OR_GONE: &[&str] = &["node_ready", "node_drained", "node_removed"];
/// The kinds of event that mean trouble, gravest first, each with the kinds that put an end to it.
const TROUBLES: [(&str, &[&str]); 14] = [
    ("job_failed", &["job_retried", "job_deleted"]),
    ("job_held", JOB_GOES_ON),
    ("job_paused", &["job_resumed", "job_held", "job_succeeded", "job_failed", "job_canceled"]),
    ("node_quarantined", NODE_IS_BACK_OR_GONE),
    ("node_lost", NODE_IS_BACK_OR_GONE),
    ("gpu_withdrawn", &["gpu_restored", "node_removed"]),
    ("preparation_failed", NODE_IS_BACK_OR_GONE),
    ("launch_refused", &["node_joined"]),
    ("machine_failed", &["node_joined"]),
    ("listing_failed", &["node_joined"]),
    ("node_killer", &["job_retried", "job_deleted"]),
    ("job_mostly_fails", JOB_ENDS),
    ("gang_restarting", &["gang_started", "job_succeeded", "job_failed", "job_canceled"]),
    ("node_unreachable", &["node_ready", "node_drained", "node_lost", "node_removed"]),
];
/// These are about a pool, although they may name a machine.
const OF_A_POOL: [&str; 4] = ["launch_refused", "machine_failed", "listing_failed", "node_joined"];

#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Job(JobId),
    Node(String),
    Pool(String),
}

fn subject(event: &api::Event) -> Option<Subject> {
    let node = event.node.clone().filter(|_| !OF_A_POOL.contains(&event.kind.as_str()));
    event.job.map(Subject::Job).or(node.map(Subject::Node)).or_else(|| event.pool.clone().map(Subject::Pool))
}

/// Takes the events newest first.
#[derive(Default)]
struct Reader {
    events: BTreeMap<String, u64>,
    /// By the trouble's place in [`TROUBLES`]: the earliest event so far that would end it.
    sequels: HashMap<(usize, Subject), api::Event>,
    cases: [HashMap<Subject, Case>; TROUBLES.len()],
}

impl Reader {
    fn see(&mut self, id: u64, event: Event) {
        *self.events.entry(event.kind.clone()).or_default() += 1;
        let event = present((id, event));
        let Some(subject) = subject(&event) else { return };
        for (place, (kind, ends)) in TROUBLES.into_iter().enumerate() {
            if ends.contains(&event.kind.as_str()) {
                self.sequels.insert((place, subject.clone()), event.clone());
            } else if kind == event.kind {
                let sequel = self.sequels.remove(&(place, subject.clone()));
                let newest = || Case { event: event.clone(), times: 0, sequel };
                self.cases[place].entry(subject.clone()).or_insert_with(newest).times += 1;
            }
        }
    }

    fn finish(self, spoiled_attempts: u64) -> Digest {
        let troubles = TROUBLES.into_iter().zip(self.cases).filter(|(_, cases)| !cases.is_empty());
        let troubles = troubles.map(|((kind, _), cases)| {
            let mut cases: Vec<_> = cases.into_values().collect();
            let (struck, over) = (cases.len() as u64, cases.iter().filter(|case| case.sequel.is_some()).count() as u64);
            cases.sort_by_key(|case| (case.sequel.is_some(), std::cmp::Reverse(case.event.id)));
            cases.truncate(CASES);
            Trouble { kind: kind.to_owned(), struck, over, cases }
        });
        Digest { events: self.events, spoiled_attempts, troubles: troubles.collect() }
    }
}

/// What broke lately, and what came of it
#[utoipa::path(get, path = "/v1/digest", responses((status = 200, body = Digest)))]
pub async fn digest(_: Viewer, parts: State, Query(stretch): Query<Stretch>) -> Result<Json<Digest>> {
    let since = WallTime(clock::wall().0 - i64::from(stretch.seconds()?) * 1000);
    let digest = parts.records.read(move |view| {
        let mut reader = Reader::default();
        view.events_since(since, |id, event| reader.see(id, event))?;
        Ok(Json(reader.finish(view.spoiled_attempts(since)?)))
    });
    digest.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trouble_is_over_only_by_what_came_after_its_last_time() {
        let night = [
            ("node_quarantined", "a"),
            ("node_ready", "a"),
            ("node_quarantined", "b"),
            ("node_quarantined", "a"),
            ("node_ready", "b"),
            ("node_removed", "b"),
        ];
        let mut reader = Reader::default();
        for (id, (kind, node)) in night.into_iter().enumerate().rev() {
            let (kind, node) = (kind.to_owned(), Some(node.to_owned()));
            reader.see(
                id as u64,
                Event { time: WallTime(0), kind, message: String::new(), job: None, node, pool: None, author: None },
            );
        }

        let [Trouble { struck: 2, over: 1, cases, .. }] = &reader.finish(0).troubles[..] else { panic!() };
        let cases = cases.iter().map(|case| (case.event.id, case.times, case.sequel.as_ref().map(|event| event.id)));
        assert_eq!(cases.collect::<Vec<_>>(), [(3, 2, None), (2, 1, Some(4))]);
    }
}
