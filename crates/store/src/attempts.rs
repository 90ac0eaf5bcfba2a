//! Attempts: the ended ones are rows, and the running ones are assignments.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, NodeId, Outcome, Size, TaskId, WallTime,
    exit::{Output, Status, StreamSizes, Usage},
    records::{Assignment, AttemptRecord, Verdict},
};

use crate::{
    Result, View,
    sql::{Checked, Db, Row, Value, params, tables::ATTEMPTS},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub number: u32,
    /// The node's name.
    pub node: String,
    /// While it runs, its outcome is `running` and it has no `output`.
    pub record: AttemptRecord,
}

pub(crate) fn put(db: Db<'_>, attempts: &BTreeMap<(TaskId, u32), Option<AttemptRecord>>) -> Result<()> {
    for ((task, number), _) in attempts.iter().filter(|(_, attempt)| attempt.is_none()) {
        db.run("DELETE FROM attempts WHERE job = ? AND idx = ? AND number = ?", (task.job.0, task.index.0, *number))?;
    }
    let rows = attempts.iter().filter_map(|((task, number), attempt)| Some(to_row(*task, *number, attempt.as_ref()?)));
    db.put(&ATTEMPTS, rows)
}

fn to_row(task: TaskId, number: u32, attempt: &AttemptRecord) -> Vec<Value<'_>> {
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
    params![
        task.job.0,
        task.index.0,
        number,
        attempt.assignment.0,
        attempt.node.0,
        attempt.outcome.code(),
        attempt.charged,
        code,
        signal,
        attempt.reason.as_ref(),
        attempt.started.map(|time| time.0),
        attempt.usage.elapsed_us,
        attempt.usage.cpu_us,
        attempt.usage.peak_memory.0,
        sizes.map(|sizes| sizes.stdout),
        sizes.map(|sizes| sizes.stderr),
        sizes.map(|sizes| sizes.outputs),
        stdout,
        stderr,
    ]
}

pub(crate) fn judge(db: Db<'_>, verdicts: &BTreeMap<(TaskId, u32), Verdict>) -> Result<()> {
    for ((task, number), verdict) in verdicts {
        let (job, index, number) = (task.job.0, task.index.0, *number);
        match verdict.amendment() {
            None => db.run(
                "UPDATE attempts SET charged = TRUE WHERE job = ? AND idx = ? AND number = ?",
                (job, index, number),
            )?,
            Some((outcome, reason)) => db.run(
                "UPDATE attempts SET charged = FALSE, outcome = ?, reason = ? WHERE job = ? AND idx = ? AND number = ?",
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

fn from_row(row: &Row<'_>) -> Result<Attempt> {
    let output = match (row.get(13)?, row.get(16)?) {
        (Some(stdout), _) => {
            Some(Output::Spooled(StreamSizes { stdout, stderr: row.get(14)?, outputs: row.get(15)?, metrics: 0 }))
        }
        (None, Some(stdout)) => Some(Output::Inline { stdout, stderr: row.get(17)? }),
        (None, None) => None,
    };
    let signal = row.get::<Option<u8>>(7)?.map(Status::Signal);
    let record = AttemptRecord {
        assignment: AssignmentId(row.get(2)?),
        node: NodeId(row.get(3)?),
        outcome: row.get::<Checked<Outcome>>(4)?.0,
        charged: row.get(5)?,
        status: row.get::<Option<u8>>(6)?.map(Status::Code).or(signal),
        reason: row.get(8)?,
        started: row.get::<Option<i64>>(9)?.map(WallTime),
        usage: Usage { elapsed_us: row.get(10)?, cpu_us: row.get(11)?, peak_memory: Size(row.get(12)?) },
        output,
    };
    Ok(Attempt { number: row.get(0)?, node: row.get::<Option<String>>(1)?.unwrap_or_default(), record })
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
        for assignment in self.0.all(running, key, |row| row.json(0))? {
            attempts.push(self.running_attempt(&assignment)?);
        }
        attempts.sort_by_key(|attempt| attempt.number);
        Ok(attempts)
    }

    fn running_attempt(&self, assignment: &Assignment) -> Result<Attempt> {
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
        Ok(Attempt { number: assignment.number, node: self.node_name(assignment.node)?, record })
    }

    pub(crate) fn node_name(&self, node: NodeId) -> Result<String> {
        Ok(self.0.first("SELECT name FROM nodes WHERE id = ?", [node.0], |row| row.get(0))?.unwrap_or_default())
    }
}
