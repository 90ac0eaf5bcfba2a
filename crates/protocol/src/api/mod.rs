//! The JSON of the routes under `/v1/`, which is also what `--json` prints. Its comments go into `/openapi.json`.

mod access;
mod cluster;
mod jobs;
mod nodes;
mod pools;
mod results;
mod tasks;
mod why;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    access::{NewSecret, NewToken, Secret, Token, Whoami},
    cluster::{Event, Status},
    jobs::{ByteSpread, Job, JobUsage, Progress, Spread, Table, Upload},
    nodes::{Gpu, Node},
    pools::{AppliedPool, Pool, PoolScaling},
    results::{ResultRow, Results, Series},
    tasks::{Attempt, Base64, Captured, Checkpoint, EndedTask, Task},
    why::{Example, Failures, Why},
};

/// On a page of a log: the number of the attempt that the bytes belong to. Absent while the task has no attempt.
pub const ATTEMPT_HEADER: &str = "muster-attempt";
/// On a page of a log: `true` if no byte can follow this page.
pub const COMPLETE_HEADER: &str = "muster-complete";
/// On a page of a log: how many bytes the log has so far.
pub const LENGTH_HEADER: &str = "muster-length";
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
