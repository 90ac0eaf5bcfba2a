//! What the server stores: its decisions, never its inputs.
//!
//! These types are the stored format. A field may be added with a default; none may be renamed or removed.

mod attempts;
mod jobs;
mod nodes;
mod tasks;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    attempts::{Assignment, AttemptRecord, Right, Standing, StopCause, Verdict},
    jobs::{CancelCause, EndedJob, HoldCause, JobHeader, JobProgress, StoredJob},
    nodes::{Contact, Doubt, Fitness, Health, Intent, NodeRecord, Offer},
    tasks::{Suspicion, TaskEnd, TaskHistory, TaskRecord},
};
use crate::{
    AssignmentId, JobId, NodeId, PoolSpec, TaskId, WallTime, early_stopping::Score, notify::Notification,
    scaling::Machine,
};

/// One commit: all of it is stored, or none. Each entry replaces the record with its key.
#[derive(Debug, Default)]
pub struct Batch {
    pub counters: Option<Counters>,
    pub submitted: Vec<JobHeader>,
    pub progress: BTreeMap<JobId, JobProgress>,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
    /// `None` removes the record.
    pub assignments: BTreeMap<AssignmentId, Option<Assignment>>,
    /// By task and attempt number. `None` removes the record: an attempt that was taken for lost runs on.
    pub attempts: BTreeMap<(TaskId, u32), Option<AttemptRecord>>,
    /// Applied after `attempts`, each to the attempt with its key.
    pub verdicts: BTreeMap<(TaskId, u32), Verdict>,
    /// By trial and rung.
    pub scores: BTreeMap<(TaskId, u32), Score>,
    pub nodes: BTreeMap<NodeId, NodeRecord>,
    /// By name. `None` removes the record.
    pub pools: BTreeMap<String, Option<PoolSpec>>,
    /// By name. `None` removes the record.
    pub machines: BTreeMap<String, Option<Machine>>,
    pub events: Vec<Event>,
    /// Each comes with an event.
    pub notifications: Vec<Notification>,
    /// Applied last. Takes the job's tasks, attempts and output with it, but not its assignments or events.
    pub deleted: Vec<JobId>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.counters.is_none()
            && self.submitted.is_empty()
            && self.progress.is_empty()
            && self.tasks.is_empty()
            && self.assignments.is_empty()
            && self.attempts.is_empty()
            && self.verdicts.is_empty()
            && self.scores.is_empty()
            && self.nodes.is_empty()
            && self.pools.is_empty()
            && self.machines.is_empty()
            && self.events.is_empty()
            && self.deleted.is_empty()
    }
}

/// What a server needs to go on after a restart. It holds no ended task and no attempt.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub counters: Counters,
    /// The jobs that have not ended, each with its tasks whose `end` is `None`.
    pub jobs: Vec<StoredJob>,
    pub ended_jobs: Vec<EndedJob>,
    pub assignments: Vec<Assignment>,
    /// Removed nodes too.
    pub nodes: Vec<NodeRecord>,
    pub pools: Vec<PoolSpec>,
    pub machines: Vec<Machine>,
}

/// The last id of each kind that was given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub job: JobId,
    pub node: NodeId,
    pub assignment: AssignmentId,
    pub machine: u64,
}

/// A SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: WallTime,
    /// Such as `job_submitted` or `node_lost`.
    pub kind: String,
    pub message: String,
    pub job: Option<JobId>,
    /// The node's name.
    pub node: Option<String>,
    pub pool: Option<String>,
    /// The name of the token that asked for it. `None` for what Muster did by itself.
    pub author: Option<String>,
}
