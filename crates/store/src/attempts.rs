//! Attempts: the ended ones are rows, and the running ones are assignments.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, NodeId, Outcome, Size, TaskId, WallTime,
    exit::{Output, Status, StreamSizes, Usage},
    records::{Assignment, AttemptRecord, Verdict},
};
use rusqlite::{Connection, Row, params};

use crate::{
    Result, View,
    columns::{Cached, Checked, capped, json},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub number: u32,
    /// The node's name.
    pub node: String,
    /// While it runs, its outcome is `running` and it has no `output`.
    pub record: AttemptRecord,
}

pub(crate) fn put(db: &Connection, attempts: &BTreeMap<(TaskId, u32), Option<AttemptRecord>>) -> Result<()> {
    let mut put = db.prepare_cached(
        "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    for ((task, number), attempt) in attempts {
        let Some(attempt) = attempt else {
            db.run(
                "DELETE FROM attempts WHERE job = ? AND idx = ? AND number = ?",
                (task.job.0, task.index.0, number),
            )?;
            continue;
        };
        let (code, signal) = match attempt.status {
            Some(Status::Code(code)) => (Some(code), None),
            Some(Status::Signal(signal)) => (None, Some(signal)),
            None => (None, None),
        };
        let (sizes, stdout, stderr) = match &attempt.output {
            Some(Output::Inline { stdout, stderr }) => (None, Some(stdout), Some(stderr)),
            Some(Output::Spooled(sizes)) => (Some(sizes), None, None),
            None => (None, None, None),
        };
        put.execute(params![
            task.job.0,
            task.index.0,
            number,
            attempt.assignment.0,
            attempt.node.0,
            attempt.outcome.code(),
            attempt.charged,
            code,
            signal,
            attempt.reason,
            attempt.started.map(|time| time.0),
            capped(attempt.usage.elapsed_us),
            capped(attempt.usage.cpu_us),
            capped(attempt.usage.peak_memory.0),
            sizes.map(|sizes| capped(sizes.stdout)),
            sizes.map(|sizes| capped(sizes.stderr)),
            sizes.map(|sizes| capped(sizes.outputs)),
            stdout,
            stderr,
        ])?;
    }
    Ok(())
}

pub(crate) fn judge(db: &Connection, verdicts: &BTreeMap<(TaskId, u32), Verdict>) -> Result<()> {
    for ((task, number), verdict) in verdicts {
        let (job, index) = (task.job.0, task.index.0);
        match verdict.amendment() {
            None => db.run(
                "UPDATE attempts SET charged = 1 WHERE job = ? AND idx = ? AND number = ?",
                (job, index, number),
            )?,
            Some((outcome, reason)) => db.run(
                "UPDATE attempts SET charged = 0, outcome = ?, reason = ? WHERE job = ? AND idx = ? AND number = ?",
                (outcome.code(), reason, job, index, number),
            )?,
        };
    }
    Ok(())
}

/// What [`from_row`] reads.
macro_rules! select_attempts {
    ($rest:literal) => {
        concat!(
            "SELECT number, (SELECT name FROM nodes WHERE id = node), assignment, node, outcome, charged, exit_code,
                 signal, reason, started, elapsed_us, cpu_us, peak_memory,
                 stdout_bytes, stderr_bytes, outputs_bytes, stdout, stderr
             FROM attempts WHERE job = ? AND idx = ? ",
            $rest
        )
    };
}

fn from_row(row: &Row<'_>) -> rusqlite::Result<Attempt> {
    let output = match (row.get(13)?, row.get(16)?) {
        (Some(stdout), _) => {
            Some(Output::Spooled(StreamSizes { stdout, stderr: row.get(14)?, outputs: row.get(15)?, metrics: 0 }))
        }
        (None, Some(stdout)) => Some(Output::Inline { stdout, stderr: row.get(17)? }),
        (None, None) => None,
    };
    let signal = row.get::<_, Option<u8>>(7)?.map(Status::Signal);
    let record = AttemptRecord {
        assignment: AssignmentId(row.get(2)?),
        node: NodeId(row.get(3)?),
        outcome: row.get::<_, Checked<Outcome>>(4)?.0,
        charged: row.get(5)?,
        status: row.get::<_, Option<u8>>(6)?.map(Status::Code).or(signal),
        reason: row.get(8)?,
        started: row.get::<_, Option<i64>>(9)?.map(WallTime),
        usage: Usage { elapsed_us: row.get(10)?, cpu_us: row.get(11)?, peak_memory: Size(row.get(12)?) },
        output,
    };
    Ok(Attempt { number: row.get(0)?, node: row.get::<_, Option<String>>(1)?.unwrap_or_default(), record })
}

impl View<'_> {
    pub(crate) fn ended_attempt(&self, task: TaskId, number: u32) -> Result<Option<Attempt>> {
        self.0.first(select_attempts!("AND number = ?"), (task.job.0, task.index.0, number), from_row)
    }

    /// By number.
    pub(crate) fn attempts(&self, task: TaskId) -> Result<Vec<Attempt>> {
        let key = (task.job.0, task.index.0);
        let mut attempts = self.0.all(select_attempts!(""), key, from_row)?;
        let running = "SELECT record FROM assignments WHERE job = ? AND idx = ? AND running";
        for assignment in self.0.all(running, key, |row| json(row, 0))? {
            attempts.push(self.running_attempt(&assignment)?);
        }
        attempts.sort_by_key(|attempt| attempt.number);
        Ok(attempts)
    }

    fn running_attempt(&self, assignment: &Assignment) -> Result<Attempt> {
        let node = self.0.first("SELECT name FROM nodes WHERE id = ?", [assignment.node.0], |row| row.get(0))?;
        let record = AttemptRecord {
            assignment: assignment.id,
            node: assignment.node,
            outcome: Outcome::Running,
            charged: false,
            status: None,
            reason: None,
            started: assignment.started,
            usage: Usage::default(),
            output: None,
        };
        Ok(Attempt { number: assignment.number, node: node.unwrap_or_default(), record })
    }
}
