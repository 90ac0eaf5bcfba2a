//! Tokens, known only by their hashes.

use muster_model::{
    Role, WallTime,
    records::{Digest, Event},
};

use crate::{
    Committed, Durability, Result, Store, View, events,
    sql::{Checked, tables::TOKENS},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenRecord {
    pub name: String,
    pub role: Role,
    pub hash: Digest,
    pub created: WallTime,
    /// The server made it, for `admin.token` or `join.token`.
    pub in_data_folder: bool,
    pub share: u32,
}

impl Store {
    /// Revokes by name, then adds, in one commit.
    pub fn change_tokens(&self, revoked: &[String], added: &[TokenRecord], events: &[Event]) -> Result<Committed> {
        self.write(Durability::Synced, |db| {
            for name in revoked {
                db.run("DELETE FROM tokens WHERE name = ?", [name])?;
            }
            let rows =
                added.iter().map(|it| (&it.name, it.role.code(), it.hash.0, it.created.0, it.in_data_folder, it.share));
            db.put(&TOKENS, rows)?;
            Ok(Committed { events_lost: events::put_if_possible(db, events)? })
        })
    }
}

impl View<'_> {
    /// By name.
    pub fn tokens(&self) -> Result<Vec<TokenRecord>> {
        self.0.all("SELECT name, role, hash, created, in_data_folder, share FROM tokens ORDER BY name", (), |row| {
            Ok(TokenRecord {
                name: row.get(0)?,
                role: row.get::<Checked<Role>>(1)?.0,
                hash: Digest(row.get(2)?),
                created: WallTime(row.get(3)?),
                in_data_folder: row.get(4)?,
                share: row.get(5)?,
            })
        })
    }
}
