//! Explanations.

use muster_model::{Outcome, TaskIndex};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
