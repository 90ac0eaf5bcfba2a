//! Pools and their scaling.

use std::collections::BTreeMap;

use muster_model::NodeState;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: String,
    /// How many nodes are in each state.
    pub nodes: BTreeMap<NodeState, u64>,
    /// The nodes that have yet to get the latest pool file.
    pub outdated: u64,
    /// What needs attention, if anything.
    pub reason: Option<String>,
    /// Absent for a pool without a provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaling: Option<PoolScaling>,
    /// Of its machines that have a price, so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The pool as a pool file; `None` for one that exists only because agents name it. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub spec: Option<serde_json::Value>,
}

/// The answer to a pool file.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppliedPool {
    #[serde(flatten)]
    pub pool: Pool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolScaling {
    pub provider: String,
    pub min: u32,
    pub max: u32,
    /// How many machines it would have if nothing stood in the way.
    pub wanted: u32,
    /// Those that have joined, and are to stay.
    pub joined: u32,
    pub starting: u32,
    pub leaving: u32,
    /// What it wants, waits for and was refused, in one sentence.
    pub summary: String,
    /// The gravest trouble with its provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// That trouble is a refusal for `auth`, `quota` or `invalid`.
    #[serde(default)]
    pub needs_person: bool,
}
