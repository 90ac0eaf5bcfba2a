//! What the server stores: its decisions, never its inputs.
//!
//! These types are the stored format. A field may be added with a default; none may be renamed or removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    AssignmentId, Gpu, JobId, JobSpec, JobState, Labels, NodeId, Outcome, Place, PoolSpec, Resources, Revision,
    TaskCounts, TaskId, TaskIndex, TaskState, WallTime,
    checkpoints::Checkpoint,
    early_stopping::{Score, Shortfall},
    exit::{Output, Status, Usage},
    gangs::GangProgress,
    scaling::{Machine, Money},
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
    pub notifications: Vec<crate::notify::Notification>,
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

/// A SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// The last id of each kind that was given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub job: JobId,
    pub node: NodeId,
    pub assignment: AssignmentId,
    pub machine: u64,
}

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
    /// The last [`TaskEnd::sequence`].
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

/// A task that has been handed to a node at least once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRecord {
    pub id: TaskId,
    /// The highest attempt number that is used up.
    pub attempts: u32,
    /// Of this round, and emptied when the task ends.
    pub history: TaskHistory,
    /// Until then it is running if it has an [`Assignment::is_running`], and otherwise pending.
    pub end: Option<TaskEnd>,
    /// It outlasts a failure, for `job retry`. With a success the store gives it up.
    pub checkpoint: Option<Box<Checkpoint>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskHistory {
    /// Failures of its own.
    pub charged: u32,
    /// Where the last attempt went wrong.
    pub avoid: Option<NodeId>,
    /// The node of each death or fault that it ran into.
    pub deaths: Vec<NodeId>,
    pub keeper_deaths: u32,
    /// The attempt whose failure ends the task, as soon as no other copy of it can still succeed.
    pub last_chance: Option<u32>,
    pub suspicion: Option<Suspicion>,
    /// Early stopping does not judge it at these again.
    pub rungs_passed: u32,
}

/// A failure of which it is not yet known whose fault it was. The task waits for the verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicion {
    pub node: NodeId,
    /// The attempts that await the verdict, newest last.
    pub attempts: Vec<u32>,
    pub reason: String,
    /// It is one of a streak, so it takes a second opinion to charge it.
    pub contested: bool,
}

/// Whose fault a failed attempt was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Charged,
    /// The attempt becomes a `node_fault`, with this reason.
    Refunded(String),
    /// The attempt becomes `superseded`, with this reason: what counts is how its gang fared.
    Voided(String),
}

impl Verdict {
    /// The outcome and the reason that it gives the attempt.
    pub fn amendment(&self) -> Option<(Outcome, &str)> {
        match self {
            Self::Charged => None,
            Self::Refunded(reason) => Some((Outcome::NodeFault, reason)),
            Self::Voided(reason) => Some((Outcome::Superseded, reason)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskEnd {
    pub state: TaskState,
    /// Rises by one for each task of the job that ends, so that a client can follow them in order.
    pub sequence: u64,
    /// The attempt whose result is the task's, if any was made.
    pub attempt: Option<u32>,
}

/// A task in a node's hands. It is removed when its result is in, or when it is certain that none will come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AssignmentId,
    pub task: TaskId,
    /// The number that the attempt has, if it starts.
    pub number: u32,
    pub node: NodeId,
    pub place: Place,
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// It was sent to wait for a slot, not to start at once.
    pub ahead: bool,
    pub started: Option<WallTime>,
    pub stop: Option<StopCause>,
    pub standing: Standing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right: Option<Right>,
}

impl Assignment {
    /// Whether users see it as a running attempt. Such an assignment has no [`AttemptRecord`] yet.
    pub fn is_running(&self) -> bool {
        self.started.is_some() && self.standing != Standing::Lost
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// With the agent that holds the node's name.
    Held,
    /// With an agent that another has taken the name from. It may still run.
    Stranded,
    /// Given up, and recorded as `lost`. It is kept so that the node can come back with it.
    Lost,
}

/// The right to write a task's outputs to its `output_to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Held,
    /// It has passed to another assignment, which may have written over what this one wrote.
    Forfeited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    Canceled,
    /// Another copy of the task is older, or has succeeded.
    Superseded,
    NodeRemoved,
    /// Its machine is about to be taken away.
    Notice,
    /// A job of a higher priority needs its room.
    Preempted,
    /// Its gang is ending.
    Gang,
    /// It is a trial that did poorly.
    Early(Shortfall),
}

/// An attempt that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptRecord {
    /// Its spooled output is stored under this id.
    pub assignment: AssignmentId,
    pub node: NodeId,
    pub outcome: Outcome,
    pub charged: bool,
    pub status: Option<Status>,
    /// `None` for a success.
    pub reason: Option<String>,
    pub started: Option<WallTime>,
    pub usage: Usage,
    /// `None` if the node never reported: whatever had been shipped by then is all that there is.
    pub output: Option<Output>,
}

impl AttemptRecord {
    pub fn accept(&mut self, verdict: Verdict) {
        self.charged = verdict == Verdict::Charged;
        if let Some((outcome, reason)) = verdict.amendment() {
            (self.outcome, self.reason) = (outcome, Some(reason.to_owned()));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    pub name: String,
    pub credential: Digest,
    pub place: Place,
    pub offer: Offer,
    pub contact: Contact,
    pub intent: Intent,
    pub joined: WallTime,
    /// Places whose agents have been alive under this name at the same time as another, newest last.
    #[serde(default)]
    pub twins: Vec<Place>,
    /// The labels of `offer` that came from the agent, not from its pool.
    pub own_labels: Labels,
    pub health: Health,
    pub doubt: Option<Doubt>,
    /// When it was quarantined or failed its upkeep, if it has not worked since.
    #[serde(default)]
    pub out_of_order_since: Option<WallTime>,
}

/// What an agent says of its preparation and its checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Of the setup that the agent follows.
    pub revision: Option<Revision>,
    pub fitness: Fitness,
    /// The `user` of that setup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fitness {
    Preparing {
        /// Such as `step "mount"`.
        doing: String,
        /// Why the last try failed.
        failure: Option<String>,
    },
    Fit,
    /// A check has failed, and the agent repairs the node until all pass.
    Failing(String),
}

impl Default for Fitness {
    fn default() -> Self {
        Self::Preparing { doing: "its first checks".to_owned(), failure: None }
    }
}

/// What the server holds against a node whose checks pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It gets only probes.
    Quarantined(String),
    /// There was no work to probe it with. It takes work, and gets no task charged while another node could try it.
    Probation(String),
}

/// What an agent says of its machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub pool: String,
    pub capacity: Resources,
    pub labels: Labels,
    /// As many as `capacity` has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    /// Where other nodes reach it.
    pub address: Option<String>,
    /// Stands in for a loopback `address` in a gang that spans machines.
    #[serde(default)]
    pub host_name: String,
    /// The agent's release.
    pub version: String,
    /// What the agent cannot enforce there, one sentence each.
    pub caveats: Vec<String>,
    /// The keys that the agent honours, of those that an older one would skip without a word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knows: Vec<String>,
}

impl Offer {
    pub const USER: &str = "user";
    pub const SECRETS: &str = "secrets";

    pub fn knows(&self, key: &str) -> bool {
        self.knows.iter().any(|known| known == key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contact {
    Connected,
    Unreachable,
    Lost,
}

/// What is to become of a node. An operator's wish carries the operator's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Active,
    Draining(String),
    /// The autoscaler deletes its machine, for this reason, once its tasks have ended.
    Retiring(String),
    /// Its machine is about to be taken away.
    Noticed,
    Removing(String),
    Removed(String),
}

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
