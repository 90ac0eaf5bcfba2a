//! Secrets, which arrive here sealed.

use muster_model::{WallTime, records::Event};

use crate::{Committed, Durability, Result, Store, View, events, sql::tables::SECRETS};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretRecord {
    pub name: String,
    pub sealed: Vec<u8>,
    pub author: String,
    pub updated: WallTime,
}

impl Store {
    pub fn put_secret(&self, secret: &SecretRecord, events: &[Event]) -> Result<Committed> {
        self.write(Durability::Synced, |db| {
            db.put(&SECRETS, [(&secret.name, &secret.sealed, &secret.author, secret.updated.0)])?;
            Ok(Committed { events_lost: events::put_if_possible(db, events)? })
        })
    }

    pub fn delete_secret(&self, name: &str, events: &[Event]) -> Result<Committed> {
        self.write(Durability::Synced, |db| {
            db.run("DELETE FROM secrets WHERE name = ?", [name])?;
            Ok(Committed { events_lost: events::put_if_possible(db, events)? })
        })
    }
}

impl View<'_> {
    /// By name.
    pub fn secrets(&self) -> Result<Vec<SecretRecord>> {
        self.0.all("SELECT name, sealed, author, updated FROM secrets ORDER BY name", (), |row| {
            Ok(SecretRecord {
                name: row.get(0)?,
                sealed: row.get(1)?,
                author: row.get(2)?,
                updated: WallTime(row.get(3)?),
            })
        })
    }
}
