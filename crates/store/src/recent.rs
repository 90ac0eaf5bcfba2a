//! Reading backwards from the present.

use muster_model::{JobId, WallTime, records::Event};

use crate::{Result, View, columns::Cached};

/// More than this are not counted.
const MOST_SPOILED: u32 = 1_000_000;

impl View<'_> {
    /// Shows `see` each event and its id, newest first, up to the first that is older than `since`.
    pub fn events_since(&self, since: WallTime, mut see: impl FnMut(u64, Event)) -> Result<()> {
        let sql = "SELECT id, time, kind, message, job, node, pool FROM events ORDER BY id DESC";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()?
            && row.get::<_, i64>(1)? >= since.0
        {
            let event = Event {
                time: WallTime(row.get(1)?),
                kind: row.get(2)?,
                message: row.get(3)?,
                job: row.get::<_, Option<u64>>(4)?.map(JobId),
                node: row.get(5)?,
                pool: row.get(6)?,
            };
            see(row.get(0)?, event);
        }
        Ok(())
    }

    /// How many attempts that started after `since` ended as a `node_fault` (6) or as `lost` (7).
    pub fn spoiled_attempts(&self, since: WallTime) -> Result<u64> {
        let sql = "SELECT count(*) FROM (
                       SELECT 1 FROM progress CROSS JOIN attempts INDEXED BY attempts_gone_wrong USING (job)
                       WHERE outcome IN (6, 7) AND outcome NOT IN (1, 5, 9, 10) AND started >= ? LIMIT ?)";
        Ok(self.0.first(sql, (since.0, MOST_SPOILED), |row| row.get(0))?.unwrap_or(0))
    }
}
