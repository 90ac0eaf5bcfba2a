//! The keys of a pool file that mean the same on every platform, and the tags that Muster adds to the user's.

use std::collections::BTreeMap;

use muster_model::{BadValue, Size};
use serde::Deserialize;

use crate::Site;

pub const CLUSTER_TAG: &str = "muster-cluster";
pub const MACHINE_TAG: &str = "muster-machine";
const POOL_TAG: &str = "muster-pool";

/// Google and Kubernetes call them labels.
pub type Tags = BTreeMap<String, String>;

/// `pool` is the pool's name as the platform takes it.
pub fn with_own_tags(given: &Tags, site: &Site, pool: &str, machine: &str) -> Result<Tags, String> {
    if let Some(key) = given.keys().find(|key| key.to_lowercase().starts_with("muster-")) {
        return Err(format!("`tags`: names that start with `muster-`, as {key:?} does, are Muster's own"));
    }
    let own = [(CLUSTER_TAG, site.tag.to_string()), (POOL_TAG, pool.to_owned()), (MACHINE_TAG, machine.to_owned())];
    Ok(given.clone().into_iter().chain(own.map(|(key, value)| (key.to_owned(), value))).collect())
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Disk(pub Size);

impl Disk {
    /// Rounded up.
    pub fn gib(self) -> u64 {
        self.0.0.div_ceil(Size::gib(1).0)
    }
}

impl TryFrom<String> for Disk {
    type Error = BadValue;

    fn try_from(text: String) -> Result<Self, BadValue> {
        text.parse().map(Self)
    }
}
