//! The cluster as a whole.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_model::{JobId, JobState, NodeState, TaskState};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    /// How many jobs are in each state.
    pub jobs: BTreeMap<JobState, u64>,
    /// Summed over the jobs that have not ended.
    pub tasks: BTreeMap<TaskState, u64>,
    pub nodes: BTreeMap<NodeState, u64>,
    /// Of the nodes that are ready.
    pub cpus: f64,
    pub cpus_in_use: f64,
    /// Without those that are withdrawn.
    #[serde(default)]
    pub gpus: f64,
    #[serde(default)]
    pub gpus_in_use: f64,
    /// On nodes in any state.
    #[serde(default)]
    pub gpus_withdrawn: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: u64,
    pub time: Timestamp,
    pub kind: String,
    pub message: String,
    pub job: Option<JobId>,
    pub node: Option<String>,
    pub pool: Option<String>,
    /// The name of the token that asked for it; `null` for what Muster did by itself.
    #[serde(default)]
    pub author: Option<String>,
}
