//! The cluster's files in PostgreSQL itself, where a standby finds them. A file never changes.

use std::{io::Read, ops::Range};

use crate::{Engine, Error, Result, Store, View};

const PART_BYTES: u64 = 1 << 20;

impl Store {
    /// It appears whole or not at all, and no commit waits for it.
    pub fn put_file(&self, name: &str, mut content: impl Read) -> Result<()> {
        let Engine::Postgres(leader) = &self.engine else {
            return Err(Error::Postgres("only PostgreSQL holds files".to_owned()));
        };
        leader.write_aside(|db| {
            let mut part = Vec::new();
            for start in (0_u64..).step_by(PART_BYTES as usize) {
                part.clear();
                let length = content.by_ref().take(PART_BYTES).read_to_end(&mut part)? as u64;
                db.run("INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (name, start, &part))?;
                if length < PART_BYTES {
                    break;
                }
                db.flush()?;
            }
            Ok(())
        })
    }

    pub fn remove_file(&self, name: &str) -> Result<()> {
        let Engine::Postgres(leader) = &self.engine else { return Ok(()) };
        leader.write_aside(|db| db.run("DELETE FROM files WHERE name = ?", [name]))
    }
}

impl View<'_> {
    /// As much of the range as the file has, or `None` if there is no such file.
    pub fn file_range(&self, name: &str, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let parts = self.0.all(
            "SELECT substring(bytes FROM greatest(?2 - start, 0)::int + 1 FOR (least(?3 - start, ?4) - greatest(?2 - start, 0))::int)
             FROM files WHERE name = ?1 AND start > ?2 - ?4 AND start <= ?3 ORDER BY start",
            (name, range.start, range.end, PART_BYTES),
            |row| row.get::<Vec<u8>>(0),
        )?;
        let exists = || self.0.first("SELECT 1 FROM files WHERE name = ? AND start = 0", [name], |_| Ok(()));
        Ok((!parts.is_empty() || exists()?.is_some()).then(|| parts.concat()))
    }

    /// Those whose names start so, by name and with their sizes.
    pub fn files(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        self.0.all(
            "SELECT name, sum(length(bytes))::bigint FROM files WHERE name >= ?1 AND name < ?1 || '~' GROUP BY name ORDER BY name",
            [prefix],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }
}
