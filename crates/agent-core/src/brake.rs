//! Keeps a node from racing through its queue while a job's tasks fail one after another.
//!
//! The server decides what a streak means. The agent only holds the job's orders back until the server has
//! acknowledged every failure, by when it has recalled those that it does not want started.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{AssignmentId, JobId, limits::STREAK};

#[derive(Default)]
pub struct Brake {
    streaks: BTreeMap<JobId, Streak>,
}

/// Ids give the order of the starts: old tasks still succeed on a node that can start no new one.
#[derive(Default)]
struct Streak {
    /// The latest of those that started after the last success.
    failures: BTreeSet<AssignmentId>,
    unacknowledged: BTreeSet<AssignmentId>,
}

impl Brake {
    pub fn failed(&mut self, job: JobId, id: AssignmentId) {
        let streak = self.streaks.entry(job).or_default();
        streak.unacknowledged.insert(id);
        streak.failures.insert(id);
        if streak.failures.len() > STREAK {
            streak.failures.pop_first();
        }
    }

    pub fn succeeded(&mut self, job: JobId, id: AssignmentId) {
        self.streaks.entry(job).and_modify(|streak| streak.failures.retain(|failure| *failure > id));
    }

    pub fn acknowledged(&mut self, job: JobId, id: AssignmentId) {
        self.streaks.get_mut(&job).map(|streak| streak.unacknowledged.remove(&id));
    }

    pub fn holds(&self, job: JobId) -> bool {
        self.streaks
            .get(&job)
            .is_some_and(|streak| streak.failures.len() >= STREAK && !streak.unacknowledged.is_empty())
    }

    pub fn keep_only(&mut self, is_wanted: impl Fn(JobId) -> bool) {
        self.streaks.retain(|job, _| is_wanted(*job));
    }
}
