//! A node's record: what its agent says, and what the server makes of it.

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::{Gpu, Labels, NodeId, Place, Resources, Revision, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    pub name: String,
    pub credential: Digest,
    pub place: Place,
    pub offer: Offer,
    pub contact: Contact,
    pub intent: Intent,
    pub joined: WallTime,
    /// Places whose agents have been alive under this name at the same time as another, newest last.
    #[serde(default)]
    pub twins: Vec<Place>,
    /// The labels of `offer` that came from the agent, not from its pool.
    pub own_labels: Labels,
    pub health: Health,
    pub doubt: Option<Doubt>,
    /// When it was quarantined or failed its upkeep, if it has not worked since.
    #[serde(default)]
    pub out_of_order_since: Option<WallTime>,
}

/// What an agent says of its machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub pool: String,
    pub capacity: Resources,
    pub labels: Labels,
    /// As many as `capacity` has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    /// Where other nodes reach it.
    pub address: Option<String>,
    /// Stands in for a loopback `address` in a gang that spans machines.
    #[serde(default)]
    pub host_name: String,
    /// The agent's release.
    pub version: String,
    /// What the agent cannot enforce there, one sentence each.
    pub caveats: Vec<String>,
    /// The keys that the agent honours, of those that an older one would skip without a word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knows: Vec<String>,
}

impl Offer {
    pub const USER: &str = "user";
    pub const SECRETS: &str = "secrets";

    pub fn knows(&self, key: &str) -> bool {
        self.knows.iter().any(|known| known == key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contact {
    Connected,
    Unreachable,
    Lost,
}

/// What an agent says of its preparation and its checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Of the setup that the agent follows.
    pub revision: Option<Revision>,
    pub fitness: Fitness,
    /// The `user` of that setup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fitness {
    Preparing {
        /// Such as `step "mount"`.
        doing: String,
        /// Why the last try failed.
        failure: Option<String>,
    },
    Fit,
    /// A check has failed, and the agent repairs the node until all pass.
    Failing(String),
}

impl Default for Fitness {
    fn default() -> Self {
        Self::Preparing { doing: "its first checks".to_owned(), failure: None }
    }
}

/// What the server holds against a node whose checks pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It gets only probes.
    Quarantined(String),
    /// There was no work to probe it with. It takes work, and gets no task charged while another node could try it.
    Probation(String),
}

/// What is to become of a node. An operator's wish carries the operator's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Active,
    Draining(String),
    /// The autoscaler deletes its machine, for this reason, once its tasks have ended.
    Retiring(String),
    /// Its machine is about to be taken away.
    Noticed,
    Removing(String),
    Removed(String),
}
