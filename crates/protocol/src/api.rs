//! The JSON of the routes under `/v1/`, which is also what `--json` prints. Its comments go into `/openapi.json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_model::{
    FileId, JobId, JobState, Labels, NodeState, Outcome, Role, TaskCounts, TaskIndex, TaskState, metrics::Point,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// On a page of a log: the number of the attempt that the bytes belong to. Absent while the task has no attempt.
pub const ATTEMPT_HEADER: &str = "muster-attempt";
/// On a page of a log: `true` if no byte can follow this page.
pub const COMPLETE_HEADER: &str = "muster-complete";
/// On every answer of a server that does not lead. It has carried nothing out.
pub const STANDBY_HEADER: &str = "muster-standby";
/// The most entries that one page of a list holds, and the default.
pub const PAGE: usize = 1000;

/// The body of every answer that is not a success.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub error: ProblemKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// 400
    Invalid,
    /// 401
    Unauthenticated,
    /// 403
    Forbidden,
    /// 404
    NotFound,
    /// 409
    Conflict,
    /// 413
    TooLarge,
    /// 503: the same request may work later.
    Unavailable,
    /// 500
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Whoami {
    pub name: String,
    pub role: Role,
    pub version: String,
    pub upload_limit_bytes: u64,
}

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

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub index: TaskIndex,
    pub state: TaskState,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    /// The number of the attempt whose result is the task's.
    pub result: Option<u32>,
    pub attempts: Vec<Attempt>,
    /// What its next attempt would start from. A task that has succeeded has none.
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    /// The number of the attempt that saved it.
    pub attempt: u32,
    pub saved: Timestamp,
    pub files: u32,
    /// Of its tar archive.
    pub bytes: u64,
    /// The archive's, if the job has `checkpoint_to`.
    pub location: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub number: u32,
    pub node: String,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    /// Whether it used up one of the task's `retries`.
    pub charged: bool,
    pub reason: Option<String>,
    pub started: Option<Timestamp>,
    pub elapsed_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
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

/// The tasks that ended after a given `sequence`, in order, and the job as it stood when they were read.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub job: Job,
    pub ended: Vec<EndedTask>,
    /// More tasks had ended than this page holds.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndedTask {
    pub sequence: u64,
    pub index: TaskIndex,
    pub state: TaskState,
    /// The attempt whose result is the task's.
    pub attempt: Option<Attempt>,
    pub stdout: Captured,
    pub stderr: Captured,
    /// The size of the archive of its `outputs`; 0 if there is none.
    pub outputs_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Captured {
    pub bytes: u64,
    /// All of it, if it is small. Otherwise it is read from the task's log route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base64: Option<Base64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, format = Byte)]
pub struct Base64(pub Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text).map(Self)
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes.0)
    }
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

/// The answer of `muster why`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Why {
    pub summary: String,
    /// One sentence each.
    pub evidence: Vec<String>,
    /// What Muster does next, and what a person can do.
    pub next: Vec<String>,
    /// The most frequent first.
    pub failures: Vec<Failures>,
}

/// The attempts that went wrong for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failures {
    pub cause: String,
    pub outcome: Outcome,
    pub count: u64,
    pub example: Example,
    /// Then tasks are ranks, and the first group of a job is the member that failed first, alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_gang: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Example {
    pub task: TaskIndex,
    pub attempt: u32,
    pub node: String,
    pub last_lines: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"name": "vision", "role": "user"})))]
pub struct NewToken {
    #[schema(pattern = "^[A-Za-z0-9_][A-Za-z0-9_.@-]*$", max_length = 128)]
    pub name: String,
    pub role: Role,
    /// The weight of its jobs in the fair share. Only for a user or an admin.
    #[schema(minimum = 1)]
    pub share: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// The weight of its jobs in the fair share. `None` for a role that runs none.
    pub share: Option<u32>,
    pub created: Timestamp,
    /// Only in the answer that creates it: the server keeps a hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// A secret, without its value, which no route gives back.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub name: String,
    /// The name of the token that last set it.
    pub author: String,
    pub updated: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"value": "correct horse"})))]
pub struct NewSecret {
    /// Up to 64 KiB of text, with no NUL.
    #[schema(min_length = 1, max_length = 65536, write_only)]
    pub value: String,
}
