//! What a task has saved for its next attempt.

use serde::{Deserialize, Serialize};

use crate::{WallTime, data::Location};

pub const VARIABLE: &str = "MUSTER_CHECKPOINT_DIR";

/// One copy of a checkpoint folder, as a tar file that never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    /// Random, so that no attempt can write over another's.
    pub id: u64,
    pub bytes: u64,
    pub files: u32,
    /// A CRC-32.
    pub checksum: u32,
}

impl Archive {
    pub fn file_name(&self) -> String {
        format!("{:016x}.tar", self.id)
    }
}

/// An archive that has been stored whole, and that the server has accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub archive: Archive,
    pub attempt: u32,
    pub saved: WallTime,
    /// Holds the archives of this task and no other. `None` is the server.
    pub prefix: Option<Location>,
}

/// Asks that a stored archive become its task's checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub archive: Archive,
    /// The id of the present one. So a proposal that was held up cannot undo a later one.
    pub replaces: Option<u64>,
}

/// What an attempt that may have a successor left in its checkpoint folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leftover {
    Whole,
    /// It failed by itself, which is also how a launcher ends whose worker was killed.
    Failed,
    /// It may have been killed while it wrote. Only what was copied before counts.
    Doubtful,
}
