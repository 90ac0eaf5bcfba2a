//! The attempts that went wrong, grouped by cause. One that was canceled, superseded or stopped early did not go wrong.

use muster_model::{JobId, TaskId, TaskIndex};

use crate::{Attempt, Result, View, sql::Row};

/// The attempts with one outcome and one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failures {
    pub count: u64,
    /// Of the example.
    pub task: TaskIndex,
    /// The one that was stored last.
    pub example: Attempt,
}

const OF_A_JOB: &str = "SELECT count(*) AS size, max(rowid) AS last FROM attempts INDEXED BY attempts_gone_wrong
    WHERE job = ? AND outcome NOT IN (1, 5, 9, 10) GROUP BY outcome, reason ORDER BY size DESC, last LIMIT ?";
const OF_A_TASK: &str = "SELECT count(*) AS size, max(rowid) AS last FROM attempts INDEXED BY attempts_by_task
    WHERE job = ? AND idx = ? AND outcome NOT IN (1, 5, 9, 10)
    GROUP BY outcome, reason ORDER BY size DESC, last LIMIT ?";

impl View<'_> {
    /// The most frequent first. It reads nothing of the successes.
    pub fn failures(&self, job: JobId, task: Option<TaskIndex>, limit: usize) -> Result<Vec<Failures>> {
        let group = |row: &Row<'_>| Ok((row.get::<u64>(0)?, row.get::<i64>(1)?));
        let groups = match task {
            None => self.0.all(OF_A_JOB, (job.0, limit), group)?,
            Some(index) => self.0.all(OF_A_TASK, (job.0, index.0, limit), group)?,
        };
        let mut failures = Vec::new();
        for (count, last) in groups {
            let sql = "SELECT idx, number FROM attempts WHERE rowid = ?";
            let found = self.0.first(sql, [last], |row| Ok((TaskIndex(row.get(0)?), row.get(1)?)))?;
            let Some((task, number)) = found else { continue };
            let example = self.ended_attempt(TaskId { job, index: task }, number)?;
            failures.extend(example.map(|example| Failures { count, task, example }));
        }
        Ok(failures)
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Outcome;

    use super::*;
    use crate::Store;

    #[test]
    fn a_jobs_failures_are_counted_from_their_own_index_alone() {
        assert_eq!(
            [Outcome::Succeeded, Outcome::Canceled, Outcome::Superseded, Outcome::StoppedEarly].map(Outcome::code),
            [1, 5, 9, 10]
        );
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("muster.db")).unwrap();
        let explain = format!("EXPLAIN QUERY PLAN {OF_A_JOB}");
        let plan = store.read(|view| view.0.all(&explain, [1, 1], |row| row.get::<String>(3))).unwrap().concat();
        assert!(plan.contains("COVERING INDEX attempts_gone_wrong (job=?)") && !plan.contains("GROUP BY"), "{plan}");
    }
}
