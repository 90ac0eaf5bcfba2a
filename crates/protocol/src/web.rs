//! The JSON of the routes under `/v1/` that exist for the web pages: sessions, and summaries of bounded size.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_model::{Outcome, TaskCounts, TaskIndex};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::{Event, Job};

/// Opens one session, once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    pub ticket: String,
    pub expires: Timestamp,
    /// The server also speaks plain HTTP on its port, as the local cluster does.
    pub plain_http: bool,
}

/// What a browser holds in the place of a token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub session: String,
    pub expires: Timestamp,
}

/// The unfinished jobs that something is wrong with.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attention {
    pub held: SomeJobs,
    pub paused: SomeJobs,
    /// They have no node to run on, and no machine is starting for them.
    pub stuck: SomeJobs,
    /// They have failed tasks, and are neither held nor stuck.
    pub failing: SomeJobs,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SomeJobs {
    pub count: u64,
    /// Up to 20, newest first.
    pub newest: Vec<Job>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    pub now: Timestamp,
    pub step_seconds: u32,
    /// Oldest first. A step in which the server did not run has none.
    pub points: Vec<Point>,
}

/// One step of the history. `succeeded` and `failed` count attempts that ended in it, and the rest are means.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Point {
    pub time: Timestamp,
    /// How much of the step was watched.
    pub seconds: f64,
    pub succeeded: u64,
    /// Whoever's fault it was.
    pub failed: u64,
    pub pending: f64,
    pub running: f64,
    pub nodes_ready: f64,
    /// Quarantined, unreachable or lost.
    pub nodes_troubled: f64,
    pub nodes_other: f64,
}

/// What went wrong in a stretch of time, and what came of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Digest {
    /// How many events there were of each kind.
    pub events: BTreeMap<String, u64>,
    /// Attempts that a node spoiled or lost, and that no task was charged for.
    pub spoiled_attempts: u64,
    /// The gravest kind first.
    pub troubles: Vec<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Trouble {
    /// Of its events.
    pub kind: String,
    /// How many jobs, nodes or pools it struck.
    pub struck: u64,
    /// How many of those have a `sequel`.
    pub over: u64,
    /// A few of them: those that are not over first, and then the newest.
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Case {
    /// The last time that it happened.
    pub event: Event,
    pub times: u64,
    /// The event that put an end to it.
    pub sequel: Option<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskMap {
    /// The last bin may hold fewer.
    pub tasks_per_bin: u32,
    pub bins: Vec<Bin>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Bin {
    pub first: TaskIndex,
    pub last: TaskIndex,
    pub tasks: TaskCounts,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub now: Timestamp,
    /// The job has more attempts than these.
    pub sampled: bool,
    pub attempts: Vec<Stint>,
}

/// When and where an attempt ran.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stint {
    pub task: TaskIndex,
    pub number: u32,
    pub node: String,
    pub outcome: Outcome,
    pub started: Timestamp,
    /// 0 while it runs, and if its end was not seen.
    pub elapsed_seconds: f64,
}
