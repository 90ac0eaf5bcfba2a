//! A job's tasks, counted by state in bins. It reads no row of a task that succeeded, or was never handed out.

use std::ops::Range;

use muster_model::{IndexSet, TaskCounts, TaskIndex};

use crate::{JobSummary, Result, View};

const FAILED: &str =
    "SELECT count(*) FROM tasks INDEXED BY tasks_unsuccessful WHERE job = ?1 AND state = 3 AND idx BETWEEN ?2 AND ?3";
const CANCELED: &str =
    "SELECT count(*) FROM tasks INDEXED BY tasks_unsuccessful WHERE job = ?1 AND state = 4 AND idx BETWEEN ?2 AND ?3";
const OPEN: &str = "SELECT count(*) FROM tasks INDEXED BY tasks_by_sequence
    WHERE job = ?1 AND sequence IS NULL AND idx BETWEEN ?2 AND ?3";
const FIRST_OPEN: &str = "SELECT idx FROM tasks INDEXED BY tasks_by_sequence
    WHERE job = ?1 AND sequence IS NULL AND idx BETWEEN ?2 AND ?3 ORDER BY idx LIMIT 1";
const RUNNING: &str = "SELECT count(DISTINCT idx) FROM assignments INDEXED BY assignments_running
    WHERE job = ?1 AND idx BETWEEN ?2 AND ?3 AND running
        AND (SELECT state IS NULL FROM tasks WHERE job = ?1 AND idx = assignments.idx)";

impl View<'_> {
    /// Each bin's first and last index, and its counts. `positions` are among `indexes`, which are the job's.
    pub fn task_map(
        &self,
        job: &JobSummary,
        indexes: &IndexSet,
        positions: Range<u32>,
        per_bin: u32,
    ) -> Result<Vec<(TaskIndex, TaskIndex, TaskCounts)>> {
        let (progress, mut bins) = (&job.progress, Vec::new());
        // The bins before it, which are most of a running job's, need no look for open tasks.
        let first_open: Option<u32> = self.0.first(FIRST_OPEN, (job.id.0, 0, u32::MAX), |row| row.get(0))?;
        for start in positions.clone().step_by(per_bin as usize) {
            let end = positions.end.min(start.saturating_add(per_bin));
            let (Some(first), Some(last)) = (indexes.at(start), indexes.at(end - 1)) else { break };
            let cursor = progress.handed_out.clamp(start, end);
            let rows = cursor - start + progress.picked.range(cursor..end).count() as u32;
            let count = |sql, may_have_any: bool| -> Result<u32> {
                if rows == 0 || !may_have_any {
                    return Ok(0);
                }
                Ok(self.0.first(sql, (job.id.0, first.0, last.0), |row| row.get(0))?.unwrap_or(0))
            };
            let all = progress.counts;
            let (failed, canceled) = (count(FAILED, all.failed > 0)?, count(CANCELED, all.canceled > 0)?);
            let open = count(OPEN, first_open.is_some_and(|open| open <= last.0))?;
            let running = count(RUNNING, open > 0)?;
            let succeeded = rows.saturating_sub(failed + canceled + open);
            let mut counts = TaskCounts { pending: open.saturating_sub(running), running, succeeded, failed, canceled };
            let untouched = if progress.canceled.is_some() { &mut counts.canceled } else { &mut counts.pending };
            *untouched += end - start - rows;
            bins.push((first, last, counts));
        }
        Ok(bins)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn every_count_seeks_to_its_bin() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("muster.db")).unwrap();
        for sql in [FAILED, CANCELED, OPEN, FIRST_OPEN, RUNNING] {
            let explain = format!("EXPLAIN QUERY PLAN {sql}");
            let plan = store.read(|view| view.0.all(&explain, [1, 1, 1], |row| row.get::<String>(3))).unwrap();
            assert!(plan.concat().contains("idx>? AND idx<?"), "{plan:?}");
        }
    }
}
