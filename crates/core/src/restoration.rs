//! What a cluster that is restored from a backup does about the time after it, of which it knows nothing.

use muster_model::{
    AssignmentId, JobId, LostAfter, NodeId, OnNodeFault, WallTime,
    records::{Batch, Counters, Event, HoldCause, StoredJob},
};

const HOLDER: &str = "the restore, since its pending tasks may have run after the backup";

pub struct Restoration {
    /// Further than any cluster gets in the time since the backup. So a second restore also passes the ids of the first.
    pub skipped_ids: Counters,
    pub skipped_events: u64,
    /// Tasks that must not start twice wait for a person.
    pub holds: Batch,
}

impl Restoration {
    pub fn of(unfinished: Vec<StoredJob>, made: WallTime, now: WallTime) -> Self {
        let seconds = ((now.0 - made.0) / 1000).max(0).unsigned_abs() + 60;
        let skipped_ids = Counters {
            job: JobId(seconds * 5_000),
            node: NodeId(u32::try_from(seconds * 10).unwrap_or(u32::MAX).min(u32::MAX / 16)),
            assignment: AssignmentId(seconds * 100_000),
            machine: seconds * 100,
        };
        Self { skipped_ids, skipped_events: seconds * 20_000, holds: holds(unfinished, now) }
    }
}

fn holds(unfinished: Vec<StoredJob>, time: WallTime) -> Batch {
    let mut batch = Batch::default();
    for StoredJob { header, mut progress, .. } in unfinished {
        let (id, spec) = (header.id, &header.spec);
        if spec.on_node_fault == OnNodeFault::Fail || spec.lost_after == Some(LostAfter::Never) {
            progress.held = Some(HoldCause::User(HOLDER.to_owned()));
            batch.progress.insert(id, progress);
            let (kind, message) = ("job_held".to_owned(), format!("job {id} is held by {HOLDER}"));
            batch.events.push(Event { time, kind, message, job: Some(id), node: None, pool: None, author: None });
        }
    }
    batch
}

#[cfg(test)]
mod tests {
    use muster_model::{Size, Span, Uptime, job_file::JobDraft, records::Snapshot, scaling::ClusterTag};

    use super::*;
    use crate::{Config, Core, Input, Now, Request, RequestId};

    fn submitted(files: &[&str]) -> Vec<StoredJob> {
        let config =
            Config { lost_after: Span::minutes(2), output_limit: Size::mib(1), tag: ClusterTag(7), is_local: false };
        let now = Now { uptime: Uptime(0), wall: WallTime(0) };
        let mut core = Core::restore(config, Snapshot::default(), now);
        for (id, file) in (1..).map(RequestId).zip(files) {
            let job = JobDraft::parse("job.yaml", file.as_bytes()).and_then(JobDraft::finish).unwrap();
            let request = Request::Submit { spec: job.spec.into(), request_key: None };
            core.handle(now, Input::Request { id, by: "ada".into(), request });
        }
        let batch = core.poll_commit(now).unwrap();
        let stored = |(header, progress)| StoredJob { header, progress, tasks: Vec::new(), scores: Vec::new() };
        batch.submitted.into_iter().zip(batch.progress.into_values()).map(stored).collect()
    }

    #[test]
    fn only_jobs_that_must_not_start_twice_are_held() {
        let jobs = submitted(&["command: a", "{command: a, on_node_fault: fail}", "{command: a, lost_after: never}"]);

        let Restoration { holds, .. } = Restoration::of(jobs, WallTime(0), WallTime(0));

        let held = holds.progress.iter().map(|(id, progress)| (id.0, progress.held.is_some()));
        assert_eq!(held.collect::<Vec<_>>(), [(2, true), (3, true)]);
    }

    #[test]
    fn ids_skip_further_after_a_longer_time_and_also_under_a_clock_that_is_behind() {
        let skipped_at = |now| Restoration::of(Vec::new(), WallTime(0), WallTime(now)).skipped_ids.job.0;
        assert_eq!([-5000, 0, 1000].map(skipped_at), [300_000, 300_000, 305_000]);
    }
}
