//! Nodes and their GPUs.

use jiff::Timestamp;
use muster_model::{Labels, NodeState};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: String,
    pub pool: String,
    pub state: NodeState,
    pub reason: Option<String>,
    /// When it was quarantined or its preparation failed. Absent once it works again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out_of_order_since: Option<Timestamp>,
    pub running: u32,
    /// Tasks that the node holds and has not started.
    pub queued: u32,
    pub cpus: f64,
    pub cpus_in_use: f64,
    pub memory_bytes: u64,
    pub memory_in_use_bytes: u64,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// What its pool launched it as: a host of an `ssh` pool, or a cloud's machine type and zone. Absent without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    pub address: Option<String>,
    pub version: String,
    /// What the agent cannot enforce on this node.
    pub caveats: Vec<String>,
    pub joined: Timestamp,
    pub removed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gpu {
    pub id: String,
    pub model: String,
    /// The part of it that tasks have been given, from 0 to 1.
    pub given: f64,
    pub busy_percent: Option<u8>,
    pub memory_bytes: u64,
    pub memory_used_bytes: Option<u64>,
    /// The hardware error for which it is withdrawn.
    pub fault: Option<String>,
}
