//! How a pool gets its machines, and what a provider can say of them.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Cpus, FileId, Labels, RefusalKind, Size, Span, WallTime,
    cloud::{Cloud, Settings},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scaling {
    pub provider: Arc<ProviderSpec>,
    /// In order of preference, and never empty.
    pub shapes: Vec<Arc<Shape>>,
    pub min: u32,
    pub max: u32,
    pub idle_timeout: Span,
    pub join_timeout: Span,
    /// An archive of the one program that machines run as their agent. `None` is the server's own.
    pub agent: Option<FileId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderSpec {
    pub kind: ProviderKind,
    /// The time between two listings.
    pub poll: Span,
    /// The deadline of one call.
    pub timeout: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    Local,
    Command {
        program: String,
    },
    /// Each host is a [`Shape`] of its own.
    Ssh {
        /// As they were written, with their ranges.
        hosts: Vec<String>,
        /// Arguments for `ssh`, before the host.
        options: Vec<String>,
        /// On the host; relative to the user's home.
        folder: String,
    },
    Docker {
        image: String,
        network: Option<String>,
        volumes: Vec<crate::Volume>,
    },
    Cloud(Cloud),
}

impl ProviderKind {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Command { .. } => "command",
            Self::Ssh { .. } => "ssh",
            Self::Docker { .. } => "docker",
            Self::Cloud(cloud) => cloud.platform.word(),
        }
    }
}

/// One kind of machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Unique in its pool. For `ssh` it is the host.
    pub name: String,
    /// What is given replaces what the agent detects. The rest is learnt from the first machine that joins.
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    #[serde(default)]
    pub gpus: Option<u32>,
    pub labels: Labels,
    pub spot: bool,
    /// For an hour.
    pub price: Option<Money>,
    /// The most machines of its family.
    pub max: Option<u32>,
    /// Passed to the provider as they are.
    pub options: BTreeMap<String, String>,
    /// The shape of the pool file that this is one machine type and zone of.
    #[serde(default)]
    pub family: Option<String>,
    /// Laid over those of a [`Cloud`].
    #[serde(default)]
    pub settings: Settings,
}

impl Shape {
    pub fn family(&self) -> &str {
        self.family.as_deref().unwrap_or(&self.name)
    }
}

/// Millionths of whatever currency the prices are in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Money(pub u64);

impl Money {
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

/// Stored before it is launched, and until its provider shows it gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// Its id with the provider, and its node's name. It ends in the cluster's tag.
    pub name: String,
    pub number: u64,
    pub pool: String,
    pub shape: Arc<Shape>,
    pub agent: Option<FileId>,
    pub launched: WallTime,
    pub phase: MachinePhase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachinePhase {
    /// It may or may not exist.
    Launching,
    Booting,
    Joined,
    /// With the cause.
    Deleting(String),
    /// Deleted all the same, since a refusal can leave a machine behind.
    Refused,
}

/// Marks what belongs to one cluster at a provider that several may share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterTag(pub u32);

impl ClusterTag {
    /// Lower-case letters, digits and `-`, from a letter, and at most 63: valid with every provider.
    pub fn machine_name(self, pool: &str, number: u64) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let stem: String = pool.chars().map(plain).take(30).collect();
        let lead = if stem.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "m" };
        format!("{lead}{stem}-{number}-{self}")
    }

    /// The machine's number, if the name is one that this cluster gives in this pool.
    pub fn number_in(self, pool: &str, name: &str) -> Option<u64> {
        let number = name.rsplit('-').nth(1)?.parse().ok()?;
        (self.machine_name(pool, number) == name).then_some(number)
    }
}

impl fmt::Display for ClusterTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// One line of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub name: String,
    pub state: MachineState,
    /// Why it has stopped, if the provider knows.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineState {
    Starting,
    Running,
    /// Nothing runs on it, and it is still to be deleted.
    Stopped,
    Gone,
    /// The provider could not ask, as for one host of many that does not answer.
    Unknown,
}

/// Sorted by what the autoscaler does next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("refused ({0}): {1}")]
    Refused(RefusalKind, String),
    /// It may have taken effect. The same call is repeated.
    #[error("{0}")]
    Unknown(String),
}

impl CallError {
    /// The autoscaler gets past any other by itself.
    pub fn needs_person(&self) -> bool {
        matches!(self, Self::Refused(RefusalKind::Auth | RefusalKind::Quota | RefusalKind::Invalid, _))
    }
}
