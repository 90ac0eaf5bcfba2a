//! The cluster's figures over time: fine for the last hours, and coarse for the last week.

use muster_model::WallTime;

use crate::{Durability, Result, Store, View, sql::params};

/// The length of a row, and for how long it is kept, in seconds. The finest is first.
const TIERS: [(u32, u32); 2] = [(5, 2 * 3600), (120, HISTORY_SECONDS + 3600)];
pub const HISTORY_SECONDS: u32 = 7 * 24 * 3600;

/// Sums over `samples` looks at the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub samples: u64,
    pub watched_ms: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub pending: u64,
    pub running: u64,
    pub nodes_ready: u64,
    pub nodes_troubled: u64,
    pub nodes_other: u64,
}

/// The attempts that were stored after a mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NewAttempts {
    pub succeeded: u64,
    pub failed: u64,
    pub mark: i64,
}

impl Store {
    pub fn add_figures(&self, time: WallTime, figures: &Figures) -> Result<()> {
        let (now, Figures { samples, watched_ms, succeeded, failed, pending, running, .. }) = (time.0 / 1000, *figures);
        let Figures { nodes_ready: ready, nodes_troubled: troubled, nodes_other: other, .. } = *figures;
        self.write(Durability::Unsynced, |db| {
            for (step, kept) in TIERS {
                let second = now - now % i64::from(step);
                db.run(
                    "INSERT INTO history AS h VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
                     ON CONFLICT (step, second) DO UPDATE SET
                         samples = h.samples + ?3, watched_ms = h.watched_ms + ?4, succeeded = h.succeeded + ?5,
                         failed = h.failed + ?6, pending = h.pending + ?7, running = h.running + ?8,
                         nodes_ready = h.nodes_ready + ?9, nodes_troubled = h.nodes_troubled + ?10,
                         nodes_other = h.nodes_other + ?11",
                    params![step, second, samples, watched_ms, succeeded, failed, pending, running, ready, troubled, other],
                )?;
                // By count and not by age, so that a clock that jumps ahead wipes nothing.
                db.run(
                    "DELETE FROM history WHERE step = ?1
                         AND second <= (SELECT second FROM history WHERE step = ?1 ORDER BY second DESC LIMIT 1 OFFSET ?2)",
                    (step, kept / step),
                )?;
            }
            Ok(())
        })
    }
}

impl View<'_> {
    /// The last `seconds`, in about `points` steps at most. Gives the step in seconds, and each step's start.
    ///
    /// A history that begins later than that is given in finer steps.
    pub fn history(&self, now: WallTime, seconds: u32, points: u32) -> Result<(u32, Vec<(WallTime, Figures)>)> {
        let (now, (coarse, _)) = (now.0 / 1000, TIERS[1]);
        let sql = "SELECT second FROM history WHERE step = ?1 AND second > ?2 - ?1 ORDER BY second LIMIT 1";
        let first = self.0.first(sql, (coarse, now - i64::from(seconds)), |row| row.get::<i64>(0))?;
        let seconds = first.and_then(|first| u32::try_from(now - first).ok()).map_or(seconds, |age| age.min(seconds));
        let (tier, _) = TIERS.into_iter().find(|(_, kept)| seconds <= *kept).unwrap_or(TIERS[1]);
        let step = seconds.div_ceil(points).div_ceil(tier).max(1) * tier;
        let steps = self.0.all(
            "SELECT second / ?1 * ?1 AS start, CAST(sum(samples) AS BIGINT), CAST(sum(watched_ms) AS BIGINT),
                 CAST(sum(succeeded) AS BIGINT), CAST(sum(failed) AS BIGINT), CAST(sum(pending) AS BIGINT),
                 CAST(sum(running) AS BIGINT), CAST(sum(nodes_ready) AS BIGINT), CAST(sum(nodes_troubled) AS BIGINT),
                 CAST(sum(nodes_other) AS BIGINT)
             FROM history WHERE step = ?2 AND second BETWEEN ?3 / ?1 * ?1 AND ?4 GROUP BY start ORDER BY start",
            (step, tier, now - i64::from(seconds), now),
            |row| {
                let figures = Figures {
                    samples: row.get(1)?,
                    watched_ms: row.get(2)?,
                    succeeded: row.get(3)?,
                    failed: row.get(4)?,
                    pending: row.get(5)?,
                    running: row.get(6)?,
                    nodes_ready: row.get(7)?,
                    nodes_troubled: row.get(8)?,
                    nodes_other: row.get(9)?,
                };
                Ok((WallTime(row.get::<i64>(0)? * 1000), figures))
            },
        )?;
        Ok((step, steps))
    }

    /// Without a mark it counts nothing, and gives the first. Canceled, preempted and superseded attempts are neither.
    pub fn attempts_after(&self, mark: Option<i64>) -> Result<NewAttempts> {
        let sql =
            "SELECT count(*) FILTER (WHERE outcome IN (1, 10)), count(*) FILTER (WHERE outcome IN (2, 3, 4, 6, 7)),
                       (SELECT coalesce(max(rowid), 0) FROM attempts)
                   FROM attempts WHERE rowid > ?";
        let counted = self.0.first(sql, [mark.unwrap_or(i64::MAX)], |row| {
            Ok(NewAttempts { succeeded: row.get(0)?, failed: row.get(1)?, mark: row.get(2)? })
        });
        Ok(counted?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_figures_grow_coarse_and_then_go() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("muster.db")).unwrap();
        let one = Figures { samples: 1, succeeded: 3, ..Figures::default() };
        let at = |seconds: i64| WallTime(1_800_000_000_000 + seconds * 1000);
        (0..1500).for_each(|sample| store.add_figures(at(sample * 5), &one).unwrap());
        let read = |seconds| store.read(|view| view.history(at(7495), seconds, 120)).unwrap();
        let succeeded = |steps: Vec<(_, Figures)>| steps.iter().map(|(_, figures)| figures.succeeded).sum::<u64>();

        let (step, minute) = read(60);
        assert_eq!((step, minute.len()), (5, 13));
        let (step, night) = read(12 * 3600);
        assert_eq!((step, succeeded(night)), (120, 4500));
        let fine = "SELECT count(*) FROM history WHERE step = 5";
        assert_eq!(store.read(|view| view.0.first(fine, (), |row| row.get(0))).unwrap(), Some(1440));
    }
}
