//! The parameters and metrics of tasks.

use std::collections::BTreeMap;

use muster_model::{TaskIndex, TaskState, metrics::Point};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One page of a job's tasks, by index.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Results {
    /// Their names, in order.
    pub parameters: Vec<String>,
    pub rows: Vec<ResultRow>,
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResultRow {
    pub index: TaskIndex,
    pub state: TaskState,
    /// The one whose result is the task's, or else the newest.
    pub attempt: Option<u32>,
    /// The reason, from the moment of the decision.
    pub stopped_early: Option<String>,
    pub params: BTreeMap<String, String>,
    /// The latest value of each in that attempt.
    #[schema(value_type = Object)]
    pub metrics: Point,
}

/// One page of what an attempt has reported, in order.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Series {
    pub attempt: Option<u32>,
    /// Each has the values of one line, by name.
    #[schema(value_type = Vec<Object>)]
    pub points: Vec<Box<serde_json::value::RawValue>>,
    /// The `offset` of what follows, now or later.
    pub next: u64,
    pub more: bool,
}
