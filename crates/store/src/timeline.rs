//! When and where a job's attempts ran: all of them, or a sample of bounded size that favours those that went wrong.

use std::collections::BTreeMap;

use muster_model::{JobId, Outcome, TaskIndex, WallTime, records::Assignment};

use crate::{
    Result, View,
    sql::{Checked, Params, Row},
};

/// Of those that have ended, spread evenly over the order of their ends.
const TASKS: u64 = 500;
const ATTEMPTS_OF_A_TASK: usize = 3;
const RUNNING: usize = 500;
const OF_EACH_WRONG_OUTCOME: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stint {
    pub node: String,
    pub outcome: Outcome,
    pub started: WallTime,
    pub elapsed_us: u64,
}

#[derive(Debug, Default)]
pub struct Timeline {
    /// By task and attempt number.
    pub attempts: BTreeMap<(TaskIndex, u32), Stint>,
    pub sampled: bool,
}

macro_rules! select_stints {
    ($rest:literal) => {
        concat!("SELECT idx, number, (SELECT name FROM nodes WHERE id = node), outcome, started, elapsed_us ", $rest)
    };
}

/// `None` for an attempt that was never seen to start.
fn stint(row: &Row<'_>) -> Result<Option<((TaskIndex, u32), Stint)>> {
    let Some(started) = row.get::<Option<i64>>(4)?.map(WallTime) else { return Ok(None) };
    let (node, outcome) = (row.get::<Option<String>>(2)?.unwrap_or_default(), row.get::<Checked<_>>(3)?.0);
    Ok(Some(((TaskIndex(row.get(0)?), row.get(1)?), Stint { node, outcome, started, elapsed_us: row.get(5)? })))
}

impl View<'_> {
    pub fn timeline(&self, job: JobId) -> Result<Timeline> {
        let ends = self.last_sequence(job)?;
        let (job, mut timeline) = (job.0, Timeline { sampled: ends > TASKS, ..Timeline::default() });
        for sequence in (1..=ends).step_by(ends.div_ceil(TASKS).max(1) as usize) {
            let sql = select_stints!(
                "FROM attempts WHERE job = ?1
                     AND idx = (SELECT idx FROM tasks INDEXED BY tasks_by_sequence WHERE job = ?1 AND sequence = ?2)
                 ORDER BY number DESC LIMIT ?3"
            );
            self.add_stints(&mut timeline, sql, (job, sequence, ATTEMPTS_OF_A_TASK))?;
        }
        let rest =
            [Outcome::Running, Outcome::Succeeded, Outcome::Canceled, Outcome::Superseded, Outcome::StoppedEarly];
        for outcome in Outcome::ALL.iter().filter(|outcome| !rest.contains(outcome)) {
            // Each in the order of its index.
            let sql = self.0.either(
                select_stints!(
                    "FROM attempts INDEXED BY attempts_gone_wrong WHERE job = ? AND outcome = ?
                         AND outcome NOT IN (1, 5, 9, 10) ORDER BY reason DESC, rowid DESC LIMIT ?"
                ),
                select_stints!(
                    "FROM attempts WHERE job = ? AND outcome = ? AND outcome NOT IN (1, 5, 9, 10) ORDER BY rowid DESC LIMIT ?"
                ),
            );
            let found = self.add_stints(&mut timeline, sql, (job, outcome.code(), OF_EACH_WRONG_OUTCOME))?;
            timeline.sampled |= found == OF_EACH_WRONG_OUTCOME;
        }
        let sql = "SELECT record FROM assignments INDEXED BY assignments_running WHERE job = ? AND running LIMIT ?";
        let running: Vec<Assignment> = self.0.all(sql, (job, RUNNING), |row| row.json(0))?;
        timeline.sampled |= running.len() == RUNNING;
        for held in running {
            let Some(started) = held.started else { continue };
            let stint = Stint { node: self.node_name(held.node)?, outcome: Outcome::Running, started, elapsed_us: 0 };
            timeline.attempts.insert((held.task.index, held.number), stint);
        }
        Ok(timeline)
    }

    fn add_stints(&self, timeline: &mut Timeline, sql: &str, params: impl Params<'static>) -> Result<usize> {
        let stints = self.0.all(sql, params, stint)?;
        let found = stints.len();
        timeline.attempts.extend(stints.into_iter().flatten());
        Ok(found)
    }
}
