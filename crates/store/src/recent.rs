//! Reading backwards from the present.

use muster_model::{WallTime, records::Event};

use crate::{Result, View, events};

/// More than this are not counted.
const MOST_SPOILED: u32 = 1_000_000;

impl View<'_> {
    /// Shows `see` each event and its id, newest first, up to the first that is older than `since`.
    pub fn events_since(&self, since: WallTime, mut see: impl FnMut(u64, Event)) -> Result<()> {
        let older = "coalesce((SELECT id FROM events WHERE time < ? ORDER BY id DESC LIMIT 1), 0)";
        let sql = format!("{} WHERE id > {older} ORDER BY id DESC", events::SELECT);
        self.0.each(&sql, [since.0], |row| events::from_row(row).map(|(id, event)| see(id, event)))
    }

    /// How many attempts that started after `since` ended as a `node_fault` (6) or as `lost` (7).
    pub fn spoiled_attempts(&self, since: WallTime) -> Result<u64> {
        let sql = "SELECT count(*) FROM (
                       SELECT 1 FROM progress CROSS JOIN attempts INDEXED BY attempts_gone_wrong
                       WHERE attempts.job = progress.job AND outcome IN (6, 7) AND outcome NOT IN (1, 5, 9, 10)
                           AND started >= ? LIMIT ?) AS spoiled";
        Ok(self.0.first(sql, (since.0, MOST_SPOILED), |row| row.get(0))?.unwrap_or(0))
    }
}
