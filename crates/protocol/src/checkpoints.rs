//! How an agent saves and restores checkpoints. Every route answers `410` to an assignment that has no say any more.

use muster_model::{
    AssignmentId, Size, TaskId, TaskIndex,
    checkpoints::{Archive, Checkpoint},
    data::Location,
};
use serde::{Deserialize, Serialize};

/// `GET` the [`Terms`]. `POST` a [`muster_model::checkpoints::Proposal`]: `204` says that it is durable, and `409` that
/// the archive must be sent again, on new terms.
pub fn path(assignment: AssignmentId) -> String {
    format!("/agent/v1/checkpoints/{assignment}")
}

/// `POST` at most [`crate::wire::MAX_CHUNK_BYTES`] of an archive that the server is to keep. Offset 0 begins a new one.
pub fn draft_path(assignment: AssignmentId, offset: u64) -> String {
    format!("{}/draft?offset={offset}", path(assignment))
}

/// `POST` one sentence on why nothing is being saved.
pub fn trouble_path(assignment: AssignmentId) -> String {
    format!("{}/trouble", path(assignment))
}

/// `GET` the [`Part`]s that the attempt starts from.
pub fn parts_path(assignment: AssignmentId) -> String {
    format!("{}/parts", path(assignment))
}

/// `GET` the next chunk of one that the server keeps. It is `404` once another has replaced it.
pub fn part_path(assignment: AssignmentId, part: &Part, offset: u64) -> String {
    format!("{}/{}/{}?offset={offset}", parts_path(assignment), part.index, part.checkpoint.archive.id)
}

/// What an attempt must know to save a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub task: TaskId,
    pub attempt: u32,
    /// `None` is the server.
    pub prefix: Option<Location>,
    pub limit: Option<Size>,
    pub current: Option<Archive>,
}

/// The task's own checkpoint, or that of any member of its gang.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub index: TaskIndex,
    pub checkpoint: Checkpoint,
}
