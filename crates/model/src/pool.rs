//! A pool as it is stored, after its file has been read and checked.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    FileId, Labels, Span,
    scaling::{Money, Scaling},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolSpec {
    pub name: String,
    /// Given to each node, unless its agent has a label of that name.
    pub labels: Labels,
    pub setup: Arc<Setup>,
    /// `None` for a pool whose agents are started by hand.
    pub scaling: Option<Scaling>,
    /// Kept by the server, and not part of the file.
    pub account: Account,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// On the machines that are gone.
    pub spent: Money,
    /// The pool was deleted, and stays only until its machines are gone.
    pub closing: bool,
}

/// The part of a pool that its nodes need.
///
/// A field that is added must be left out of the JSON while it is empty. Otherwise an upgrade would change every
/// [`Revision`], and prepare every node again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub files: Vec<PoolFile>,
    pub prepare: Vec<Step>,
    pub checks: Vec<Check>,
    pub images: Vec<String>,
    pub mirrors: Vec<String>,
    /// Who runs the tasks. `None` is the agent's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolFile {
    /// An absolute path on the node.
    pub target: String,
    /// A tar archive: of the folder's content, or of the one file.
    pub archive: FileId,
    pub is_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    /// Run by `sh -c`.
    pub run: String,
    pub timeout: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub step: Step,
    pub every: Span,
}

/// Tells one content from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(pub u64);

impl Setup {
    pub fn revision(&self) -> Revision {
        Revision::of(self)
    }

    /// Of only what changes a machine, so that a new check prepares nothing again.
    pub fn preparation(&self) -> Revision {
        Revision::of(&(&self.files, &self.prepare, &self.images))
    }

    pub fn has_preparation(&self) -> bool {
        !(self.files.is_empty() && self.prepare.is_empty() && self.images.is_empty())
    }
}

impl Revision {
    /// FNV-1a, which unlike the standard library's hash is the same in every release.
    fn of(content: &impl Serialize) -> Self {
        let json = serde_json::to_vec(content).expect("a setup has only text keys");
        Self(
            json.iter()
                .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)),
        )
    }
}
