//! Jobs, their progress and usage, and the files that they name.

use jiff::Timestamp;
use muster_model::{FileId, JobId, JobState, TaskCounts};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::EndedTask;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    pub owner: String,
    pub state: JobState,
    pub reason: Option<String>,
    pub tasks: TaskCounts,
    /// How many of the tasks that count as succeeded were stopped early.
    #[serde(default)]
    pub stopped_early: u32,
    pub submitted: Timestamp,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// Its share so far of the machines that have a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Absent until an attempt has succeeded. Lists and [`Progress`] leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<JobUsage>,
    /// The job as a job file. Lists and `Progress` leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub spec: Option<serde_json::Value>,
}

/// The tasks that ended after a given `sequence`, in order, and the job as it stood when they were read.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub job: Job,
    pub ended: Vec<EndedTask>,
    /// More tasks had ended than this page holds.
    pub more: bool,
}

/// What a job's successful attempts used. All but the wall time are `null` if none was measured.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobUsage {
    pub attempts: u64,
    pub elapsed_seconds: Spread,
    pub cpu_seconds: Option<Spread>,
    /// CPU time over wall time.
    pub cpus: Option<Spread>,
    pub peak_memory_bytes: Option<ByteSpread>,
}

/// The ends are exact, and the rest within about 3%.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub p95: f64,
    pub max: f64,
}

/// A spread in whole bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct ByteSpread {
    pub min: u64,
    pub median: u64,
    pub p95: u64,
    pub max: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Table {
    pub id: FileId,
    pub rows: u32,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Upload {
    pub id: FileId,
    pub bytes: u64,
}
