//! A task's record, which lasts through all its attempts.

use serde::{Deserialize, Serialize};

use crate::{NodeId, TaskId, TaskState, checkpoints::Checkpoint};

/// A task that has been handed to a node at least once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRecord {
    pub id: TaskId,
    /// The highest attempt number that is used up.
    pub attempts: u32,
    /// Of this round, and emptied when the task ends.
    pub history: TaskHistory,
    /// Until then it is running if it has an [`super::Assignment::is_running`], and otherwise pending.
    pub end: Option<TaskEnd>,
    /// It outlasts a failure, for `job retry`. With a success the store gives it up.
    pub checkpoint: Option<Box<Checkpoint>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskHistory {
    /// Failures of its own.
    pub charged: u32,
    /// Where the last attempt went wrong.
    pub avoid: Option<NodeId>,
    /// The node of each death or fault that it ran into.
    pub deaths: Vec<NodeId>,
    pub keeper_deaths: u32,
    /// The attempt whose failure ends the task, as soon as no other copy of it can still succeed.
    pub last_chance: Option<u32>,
    pub suspicion: Option<Suspicion>,
    /// Early stopping does not judge it at these again.
    pub rungs_passed: u32,
}

/// A failure of which it is not yet known whose fault it was. The task waits for the verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicion {
    pub node: NodeId,
    /// The attempts that await the verdict, newest last.
    pub attempts: Vec<u32>,
    pub reason: String,
    /// It is one of a streak, so it takes a second opinion to charge it.
    pub contested: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskEnd {
    pub state: TaskState,
    /// Rises by one for each task of the job that ends, so that a client can follow them in order.
    pub sequence: u64,
    /// The attempt whose result is the task's, if any was made.
    pub attempt: Option<u32>,
}
