//! A job's records: what never changes, and how far it has come.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Digest, TaskRecord};
use crate::{
    JobId, JobSpec, JobState, TaskCounts, TaskIndex, WallTime, early_stopping::Score, gangs::GangProgress,
    scaling::Money,
};

/// The part of a job that never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobHeader {
    pub id: JobId,
    /// The name of the token that submitted it.
    pub owner: String,
    pub submitted: WallTime,
    /// Of the owner and the `Idempotency-Key`.
    pub request_key: Option<Digest>,
    pub spec: Arc<JobSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobProgress {
    pub state: JobState,
    pub counts: TaskCounts,
    /// Tasks at this position and later have no record, but for the `picked`: they are canceled if the job is, and
    /// otherwise pending.
    pub handed_out: u32,
    /// The positions past `handed_out` of tasks that were picked at random, to probe a node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub picked: BTreeSet<u32>,
    /// An attempt has succeeded, or has run for much longer than the failures did.
    pub was_good: bool,
    /// No node could be trusted with it, and no attempt has been good since. The autoscaler does not grow for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stalled: bool,
    /// Its ended attempts' share of the machines that have a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Money>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<Box<GangProgress>>,
    /// How many of the tasks that count as succeeded were stopped early.
    #[serde(default)]
    pub stopped_early: u32,
    /// The last [`super::TaskEnd::sequence`].
    pub sequence: u64,
    /// How often `job retry` has been used.
    pub round: u32,
    /// The jobs of `after` that have not yet succeeded.
    pub waiting_for: Vec<JobId>,
    pub held: Option<HoldCause>,
    pub canceled: Option<CancelCause>,
    /// The first task of this round that ended failed, and why.
    pub first_failure: Option<String>,
    pub started: Option<WallTime>,
    pub ended: Option<WallTime>,
}

impl JobProgress {
    /// How many tasks have no record.
    pub fn untouched(&self) -> u32 {
        self.counts.total() - self.handed_out - self.picked.len() as u32
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum HoldCause {
    #[error("held by {0}")]
    User(String),
    /// With the last error.
    #[error("no task has ever worked, not even those picked at random; last error: {0}")]
    NeverGood(String),
    #[error("its tasks fail on every node, and repairs have not helped; last error: {0}")]
    Outage(String),
    /// With what ended the last start.
    #[error("the faults of its nodes end each start of the gang, and repairs have not helped; last, {0}")]
    GangSpoiled(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CancelCause {
    #[error("canceled by {0}")]
    User(String),
    #[error("canceled because job {0}, which had to succeed first, did not")]
    Dependency(JobId),
    /// The job ends failed.
    #[error("{0}")]
    NoImage(String),
}

#[derive(Clone, Debug)]
pub struct StoredJob {
    pub header: JobHeader,
    pub progress: JobProgress,
    pub tasks: Vec<TaskRecord>,
    /// What each trial, ended or not, had at each rung.
    pub scores: Vec<(TaskIndex, u32, Score)>,
}

#[derive(Clone, Copy, Debug)]
pub struct EndedJob {
    pub id: JobId,
    pub state: JobState,
    pub round: u32,
    pub request_key: Option<Digest>,
}
