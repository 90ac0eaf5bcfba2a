//! The place of the files belongs to the cluster: `--storage` chooses it while nothing is stored, and must agree
//! afterwards.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use muster_storage::Location;
use muster_store::{Setting, Store};
use muster_trust::Fingerprint;

use super::{Objects, Vault};
use crate::folder::DataFolder;

const TO_MOVE: &str = "to move them, use `muster backup` and `muster restore --storage`";

pub enum Choice {
    /// Without a prefix, the files are in the data folder or in PostgreSQL.
    Made(Option<Location>),
    /// Only a leader can grant it.
    Wanted(Location),
}

impl Choice {
    /// `noted` is the database's [`Setting::Storage`].
    pub fn of(noted: Option<String>, given: Option<&Location>) -> Result<Self> {
        let Some(noted) = noted else { return Ok(given.cloned().map_or(Self::Made(None), Self::Wanted)) };
        let prefix: Location = noted.parse().map_err(anyhow::Error::msg).context("the noted storage is damaged")?;
        ensure!(
            given.is_none_or(|given| *given == prefix),
            "--storage: the cluster has its files under {prefix}; {TO_MOVE}"
        );
        Ok(Self::Made(Some(prefix)))
    }

    /// For whoever is not the cluster's leader.
    pub fn follow(self, folder: &DataFolder) -> Result<Option<Objects>> {
        match self {
            Self::Made(prefix) => prefix.map(|prefix| Objects::new(prefix, folder)).transpose(),
            Self::Wanted(_) => bail!("--storage: the server that leads keeps the cluster's files in the database"),
        }
    }

    /// Blocks.
    pub fn make(self, folder: &DataFolder, store: &Arc<Store>, authority: Fingerprint) -> Result<Option<Objects>> {
        let Self::Wanted(prefix) = self else { return self.follow(folder) };
        let stored = Vault::new(folder, store.clone(), None).list_all()?;
        ensure!(stored.is_empty(), "--storage: the cluster has files elsewhere; {TO_MOVE}");
        let objects = Objects::new(prefix.clone(), folder)?;
        objects.claim(authority).with_context(|| format!("cannot use the storage {prefix}"))?;
        store.set(Setting::Storage, Some(&prefix.to_string()))?;
        Ok(Some(objects))
    }
}
