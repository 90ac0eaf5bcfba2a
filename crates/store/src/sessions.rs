//! Browsers' sessions, known only by their hashes.

use muster_model::{WallTime, records::Digest};

use crate::{Durability, Result, Store, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionRecord {
    pub hash: Digest,
    /// The hash of the token that it stands for.
    pub token: Digest,
    pub expires: WallTime,
}

impl Store {
    pub fn change_sessions(&self, ended: &[Digest], added: Option<SessionRecord>) -> Result<()> {
        self.write(Durability::Synced, |db| {
            for hash in ended {
                db.run("DELETE FROM sessions WHERE hash = ?", [hash.0])?;
            }
            if let Some(SessionRecord { hash, token, expires }) = added {
                db.run("INSERT INTO sessions VALUES (?, ?, ?)", (hash.0, token.0, expires.0))?;
            }
            Ok(())
        })
    }
}

impl View<'_> {
    pub fn sessions(&self) -> Result<Vec<SessionRecord>> {
        self.0.all("SELECT hash, token, expires FROM sessions", (), |row| {
            Ok(SessionRecord { hash: Digest(row.get(0)?), token: Digest(row.get(1)?), expires: WallTime(row.get(2)?) })
        })
    }
}
