//! Reading tasks. A task is a row once it has been handed out, and until then only a position in its job's indexes.

use muster_model::{IndexSet, JobId, Outcome, TaskId, TaskIndex, TaskState, checkpoints::Checkpoint};

use crate::{
    Attempt, JobSummary, Result, View,
    sql::{Checked, Row},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub index: TaskIndex,
    pub state: TaskState,
    /// The number of the attempt whose result is the task's.
    pub result: Option<u32>,
    pub attempts: Vec<Attempt>,
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndedTask {
    pub sequence: u64,
    pub index: TaskIndex,
    pub state: TaskState,
    pub attempt: Option<Attempt>,
}

struct TaskRow {
    index: TaskIndex,
    ended: Option<TaskState>,
    result: Option<u32>,
}

fn task_row(row: &Row<'_>) -> Result<TaskRow> {
    let ended = row.get::<Option<Checked<TaskState>>>(1)?.map(|state| state.0);
    Ok(TaskRow { index: TaskIndex(row.get(0)?), ended, result: row.get(2)? })
}

/// Each takes the job, the index to start after, and a limit. The indexes are named, as the planner has no statistics.
fn select_rows(state: Option<TaskState>) -> &'static str {
    match state {
        None => "SELECT idx, state, result FROM tasks WHERE job = ?1 AND idx > ?2 ORDER BY idx LIMIT ?3",
        Some(TaskState::Pending) => {
            "SELECT idx, NULL, NULL FROM tasks INDEXED BY tasks_by_sequence
             WHERE job = ?1 AND sequence IS NULL AND idx > ?2
                 AND NOT EXISTS (SELECT 1 FROM assignments WHERE job = ?1 AND idx = tasks.idx AND running)
             ORDER BY idx LIMIT ?3"
        }
        Some(TaskState::Running) => {
            "SELECT DISTINCT idx, CAST(NULL AS BIGINT), CAST(NULL AS BIGINT) FROM assignments INDEXED BY assignments_running
             WHERE job = ?1 AND idx > ?2 AND running
                 AND (SELECT state IS NULL FROM tasks WHERE job = ?1 AND idx = assignments.idx)
             ORDER BY idx LIMIT ?3"
        }
        Some(TaskState::Succeeded) => {
            "SELECT idx, state, result FROM tasks WHERE job = ?1 AND idx > ?2 AND state = 2 ORDER BY idx LIMIT ?3"
        }
        Some(TaskState::Failed) => {
            "SELECT idx, state, result FROM tasks INDEXED BY tasks_unsuccessful
             WHERE job = ?1 AND state = 3 AND idx > ?2 ORDER BY idx LIMIT ?3"
        }
        Some(TaskState::Canceled) => {
            "SELECT idx, state, result FROM tasks INDEXED BY tasks_unsuccessful
             WHERE job = ?1 AND state = 4 AND idx > ?2 ORDER BY idx LIMIT ?3"
        }
    }
}

fn untouched(job: &JobSummary, index: TaskIndex) -> Task {
    Task { index, state: untouched_state(job), result: None, attempts: Vec::new(), checkpoint: None }
}

fn untouched_state(job: &JobSummary) -> TaskState {
    if job.progress.canceled.is_some() { TaskState::Canceled } else { TaskState::Pending }
}

impl View<'_> {
    /// By index. `indexes` are those of the job's spec.
    pub fn tasks(
        &self,
        job: &JobSummary,
        indexes: &IndexSet,
        state: Option<TaskState>,
        after: Option<TaskIndex>,
        limit: usize,
    ) -> Result<Vec<Task>> {
        // The one filter that no index serves, since it would cost every task a second entry.
        if state == Some(TaskState::Succeeded) && job.progress.counts.succeeded == 0 {
            return Ok(Vec::new());
        }
        let floor = after.map_or(-1, |index| i64::from(index.0));
        let rows = self.0.all(select_rows(state), (job.id.0, floor, limit), task_row)?;
        let mut page: Vec<_> = rows.iter().map(|row| (row.index, Some(row))).collect();

        let progress = &job.progress;
        if progress.untouched() > 0 && state.is_none_or(|state| state == untouched_state(job)) {
            let first = u32::try_from(floor + 1).map_or(indexes.count(), |next| indexes.position_from(TaskIndex(next)));
            let rest = (first.max(progress.handed_out)..indexes.count()).filter(|at| !progress.picked.contains(at));
            page.extend(rest.map_while(|position| indexes.at(position)).take(limit).map(|index| (index, None)));
            // The rows of picked tasks lie among the untouched.
            page.sort_by_key(|(index, _)| *index);
            page.truncate(limit);
        }
        let whole = |(index, row)| match row {
            Some(row) => self.with_attempts(job.id, row),
            None => Ok(untouched(job, index)),
        };
        page.into_iter().map(whole).collect()
    }

    pub fn task(&self, job: &JobSummary, index: TaskIndex) -> Result<Option<Task>> {
        let sql = "SELECT idx, state, result FROM tasks WHERE job = ? AND idx = ?";
        if let Some(row) = self.0.first(sql, (job.id.0, index.0), task_row)? {
            return self.with_attempts(job.id, &row).map(Some);
        }
        let position = self.spec(job.id)?.and_then(|spec| spec.indexes.position_of(index));
        Ok(position.map(|_| untouched(job, index)))
    }

    /// In the order in which they ended.
    pub fn ended_tasks(&self, job: JobId, after_sequence: u64, limit: usize) -> Result<Vec<EndedTask>> {
        let rows = self.0.all(
            "SELECT sequence, idx, state, result FROM tasks INDEXED BY tasks_by_sequence
             WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?",
            (job.0, after_sequence, limit),
            |row| {
                let state = row.get::<Checked<TaskState>>(2)?.0;
                Ok((row.get(0)?, TaskIndex(row.get(1)?), state, row.get::<Option<u32>>(3)?))
            },
        )?;
        let tasks = rows.into_iter().map(|(sequence, index, state, result)| {
            let attempt = result.map(|number| self.ended_attempt(TaskId { job, index }, number));
            Ok(EndedTask { sequence, index, state, attempt: attempt.transpose()?.flatten() })
        });
        tasks.collect()
    }

    /// The highest sequence that [`Self::ended_tasks`] would give, or 0.
    pub fn last_sequence(&self, job: JobId) -> Result<u64> {
        let sql = "SELECT sequence FROM tasks INDEXED BY tasks_by_sequence
                   WHERE job = ? AND sequence > 0 ORDER BY sequence DESC LIMIT 1";
        Ok(self.0.first(sql, [job.0], |row| row.get(0))?.unwrap_or(0))
    }

    fn with_attempts(&self, job: JobId, row: &TaskRow) -> Result<Task> {
        let attempts = self.attempts(TaskId { job, index: row.index })?;
        let runs = attempts.iter().any(|attempt| attempt.record.outcome == Outcome::Running);
        let state = row.ended.unwrap_or(if runs { TaskState::Running } else { TaskState::Pending });
        let sql = "SELECT checkpoint FROM tasks WHERE job = ? AND idx = ? AND checkpoint IS NOT NULL";
        let checkpoint = self.0.first(sql, (job.0, row.index.0), |row| row.json(0))?;
        Ok(Task { index: row.index, state, result: row.result, attempts, checkpoint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn every_filter_seeks_to_its_page_and_sorts_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("muster.db")).unwrap();
        for state in TaskState::ALL.iter().copied().map(Some).chain([None]) {
            let explain = format!("EXPLAIN QUERY PLAN {}", select_rows(state));
            let plan = store.read(|view| view.0.all(&explain, [1, 1, 1], |row| row.get::<String>(3))).unwrap();
            assert!(plan[0].contains("idx>?") && !plan.concat().contains("ORDER BY"), "{state:?}: {plan:?}");
        }
    }
}
