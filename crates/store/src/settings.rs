//! What belongs to the cluster, and not to one server.

use crate::{Durability, Result, Store, View, sql::tables::SETTINGS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// The key and the certificate. Only PostgreSQL holds them.
    Authority,
    /// The prefix under which the cluster's files are.
    Storage,
    /// For how many milliseconds the cluster has had a server.
    Served,
    /// The limits of retention, in milliseconds and bytes.
    KeepJobsFor,
    KeepJobsSize,
}

impl Setting {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::Storage => "storage",
            Self::Served => "served",
            Self::KeepJobsFor => "keep_jobs_for",
            Self::KeepJobsSize => "keep_jobs_size",
        }
    }
}

impl Store {
    pub fn set(&self, setting: Setting, value: Option<&str>) -> Result<()> {
        self.write(Durability::Synced, |db| match value {
            Some(value) => db.put(&SETTINGS, [(setting.name(), value)]),
            None => db.run("DELETE FROM settings WHERE name = ?", [setting.name()]),
        })
    }
}

impl View<'_> {
    pub fn setting(&self, setting: Setting) -> Result<Option<String>> {
        self.0.first("SELECT value FROM settings WHERE name = ?", [setting.name()], |row| row.get(0))
    }
}
