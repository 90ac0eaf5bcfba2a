//! The latest value of each metric of an attempt, whose whole series is a stream; and the scores of early stopping.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, JobId, TaskId, TaskIndex,
    early_stopping::Score,
    metrics::{self, Point},
    records::{Assignment, StopCause},
};

use crate::{
    Durability, Result, Store, View,
    sql::{Db, Json, tables::SCORES},
};

pub(crate) fn put_scores(db: Db<'_>, scores: &BTreeMap<(TaskId, u32), Score>) -> Result<()> {
    db.put(&SCORES, scores.iter().map(|((task, rung), score)| (task.job.0, task.index.0, *rung, score.0)))
}

fn latest(db: Db<'_>, job: JobId, id: AssignmentId) -> Result<(u64, Point)> {
    let sql = "SELECT reach, latest FROM metrics WHERE job = ? AND assignment = ?";
    Ok(db.first(sql, (job.0, id.0), |row| Ok((row.get(0)?, row.json(1)?)))?.unwrap_or_default())
}

impl Store {
    /// `newer` is from the lines that end at byte `reach` of the stream. Store those next, which makes this durable too.
    pub fn update_metrics(&self, job: JobId, id: AssignmentId, reach: u64, newer: Point) -> Result<()> {
        self.write(Durability::Unsynced, |db| {
            let (known, mut point) = latest(db, job, id)?;
            if reach > known {
                metrics::merge(&mut point, newer);
                let sql = "INSERT INTO metrics SELECT id, ?2, ?3, ?4 FROM jobs WHERE id = ?1
                           ON CONFLICT (job, assignment) DO UPDATE SET reach = ?3, latest = ?4";
                db.run(sql, (job.0, id.0, reach, Json(&point)))?;
            }
            Ok(())
        })
    }
}

impl View<'_> {
    pub fn latest_metrics(&self, job: JobId, id: AssignmentId) -> Result<Point> {
        Ok(latest(self.0, job, id)?.1)
    }

    /// Why an attempt that still runs is being stopped, if it is.
    pub fn stop_cause(&self, id: AssignmentId) -> Result<Option<StopCause>> {
        let record = self.0.first("SELECT record FROM assignments WHERE id = ?", [id.0], |row| row.json(0))?;
        Ok(record.and_then(|record: Assignment| record.stop))
    }

    pub(crate) fn scores(&self, job: JobId) -> Result<Vec<(TaskIndex, u32, Score)>> {
        let sql = "SELECT idx, rung, score FROM scores WHERE job = ?";
        self.0.all(sql, [job.0], |row| Ok((TaskIndex(row.get(0)?), row.get(1)?, Score(row.get(2)?))))
    }
}
