//! A gang is a job whose tasks, its members, start together and end together. These are its stored records.

use serde::{Deserialize, Serialize};

use crate::{AssignmentId, NodeId, TaskIndex};

/// What only a member sees: the gang's size, its rank, all addresses, and the secret.
pub const VARIABLES: [&str; 4] = ["MUSTER_NODES", "MUSTER_NODE_RANK", "MUSTER_NODE_ADDRS", "MUSTER_GANG_SECRET"];
/// Set for a member too. Given only the first two, each node's `torchrun` silently trains alone.
pub const TORCH_VARIABLES: [&str; 6] =
    ["MASTER_ADDR", "MASTER_PORT", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NNODES", "PET_NODE_RANK"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GangProgress {
    /// Until every member's fate is known.
    pub start: Option<GangStart>,
    /// The starts that failed by a member's own fault.
    pub charged: u32,
    /// The node whose death ended each start since the gang last made headway.
    pub deaths: Vec<NodeId>,
    /// How many starts a node's fault has ended since then.
    pub faults: u32,
    /// Where starts went wrong, newest last.
    pub avoid: Vec<NodeId>,
    /// What ended the last start, in one sentence.
    pub last_setback: Option<String>,
    /// The member and the attempt that the sentence names.
    pub failed_first: Option<(TaskIndex, u32)>,
}

impl GangProgress {
    /// The member and the attempt with which the newest start that went wrong began to.
    pub fn first_failure(&self) -> Option<(TaskIndex, u32)> {
        let under_way = self.start.as_ref().and_then(|start| {
            let rank = start.excuse.as_ref().map(|excuse| excuse.rank).or(start.first_to_fail)?;
            Some((TaskIndex(rank), start.number))
        });
        under_way.or(self.failed_first)
    }
}

/// One start of all members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GangStart {
    /// Of each member's attempt.
    pub number: u32,
    /// By rank.
    pub members: Vec<Member>,
    pub port: u16,
    /// The rank of the first member that was heard to fail.
    pub first_to_fail: Option<u32>,
    /// The first thing that went wrong and was no member's fault. It clears every member.
    pub excuse: Option<Excuse>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub assignment: AssignmentId,
    pub node: NodeId,
    pub address: String,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// In its node's hands.
    Out,
    Succeeded,
    /// Its attempt is on record as a failure of its own, for this reason, and is not yet charged.
    Failed(String),
    /// It was stopped, lost or spoiled.
    Cut,
    NeverStarted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excuse {
    pub rank: u32,
    pub kind: ExcuseKind,
    pub reason: String,
}

/// A later kind outweighs an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExcuseKind {
    /// It says nothing against the gang, however often it happens.
    Innocent,
    /// The node could not run it, and lives.
    Fault,
    /// The node, or a GPU or the keeper, died under it.
    Death,
}

/// What a member is told of its gang. Its rank is its task's index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// By rank.
    pub addresses: Vec<String>,
    /// For rank 0 to listen on.
    pub port: u16,
    /// The same for all members of one start. The core leaves it empty, and the server's shell derives it.
    pub secret: String,
}
