//! One handing of a task to a node: an assignment while it is out, and an attempt's record once it has ended.

use serde::{Deserialize, Serialize};

use crate::{
    AssignmentId, NodeId, Outcome, Place, Resources, TaskId, WallTime,
    early_stopping::Shortfall,
    exit::{Output, Status, Usage},
};

/// A task in a node's hands. It is removed when its result is in, or when it is certain that none will come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AssignmentId,
    pub task: TaskId,
    /// The number that the attempt has, if it starts.
    pub number: u32,
    pub node: NodeId,
    pub place: Place,
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// It was sent to wait for a slot, not to start at once.
    pub ahead: bool,
    pub started: Option<WallTime>,
    pub stop: Option<StopCause>,
    pub standing: Standing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right: Option<Right>,
}

impl Assignment {
    /// Whether users see it as a running attempt. Such an assignment has no [`AttemptRecord`] yet.
    pub fn is_running(&self) -> bool {
        self.started.is_some() && self.standing != Standing::Lost
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// With the agent that holds the node's name.
    Held,
    /// With an agent that another has taken the name from. It may still run.
    Stranded,
    /// Given up, and recorded as `lost`. It is kept so that the node can come back with it.
    Lost,
}

/// The right to write a task's outputs to its `output_to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Held,
    /// It has passed to another assignment, which may have written over what this one wrote.
    Forfeited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    Canceled,
    /// Another copy of the task is older, or has succeeded.
    Superseded,
    NodeRemoved,
    /// Its machine is about to be taken away.
    Notice,
    /// A job of a higher priority needs its room.
    Preempted,
    /// Its gang is ending.
    Gang,
    /// It is a trial that did poorly.
    Early(Shortfall),
}

/// An attempt that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptRecord {
    /// Its spooled output is stored under this id.
    pub assignment: AssignmentId,
    pub node: NodeId,
    pub outcome: Outcome,
    pub charged: bool,
    pub status: Option<Status>,
    /// `None` for a success.
    pub reason: Option<String>,
    pub started: Option<WallTime>,
    pub usage: Usage,
    /// `None` if the node never reported: whatever had been shipped by then is all that there is.
    pub output: Option<Output>,
}

impl AttemptRecord {
    pub fn accept(&mut self, verdict: Verdict) {
        self.charged = verdict == Verdict::Charged;
        if let Some((outcome, reason)) = verdict.amendment() {
            (self.outcome, self.reason) = (outcome, Some(reason.to_owned()));
        }
    }
}

/// Whose fault a failed attempt was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Charged,
    /// The attempt becomes a `node_fault`, with this reason.
    Refunded(String),
    /// The attempt becomes `superseded`, with this reason: what counts is how its gang fared.
    Voided(String),
}

impl Verdict {
    /// The outcome and the reason that it gives the attempt.
    pub fn amendment(&self) -> Option<(Outcome, &str)> {
        match self {
            Self::Charged => None,
            Self::Refunded(reason) => Some((Outcome::NodeFault, reason)),
            Self::Voided(reason) => Some((Outcome::Superseded, reason)),
        }
    }
}
