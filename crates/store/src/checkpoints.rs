//! The checkpoints that no attempt will need again, until their files are gone.

use muster_model::{JobId, TaskId, TaskIndex, checkpoints::Checkpoint};

use crate::{
    Durability, Result, Store, View,
    sql::{Db, Json, tables::SPENT_CHECKPOINTS},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpentCheckpoint {
    pub task: TaskId,
    pub checkpoint: Checkpoint,
}

pub(crate) fn spend(db: Db<'_>, task: TaskId, checkpoint: &Checkpoint) -> Result<()> {
    db.put(&SPENT_CHECKPOINTS, [(task.job.0, task.index.0, Json(checkpoint))])
}

pub(crate) fn spend_all_of(db: Db<'_>, job: JobId) -> Result<()> {
    db.run(
        "INSERT INTO spent_checkpoints SELECT job, idx, checkpoint
         FROM tasks INDEXED BY tasks_with_checkpoint WHERE job = ? AND checkpoint IS NOT NULL
         ON CONFLICT (job, idx) DO UPDATE SET record = excluded.record",
        [job.0],
    )
}

impl View<'_> {
    /// The first in the order of tasks, from this one on.
    pub fn spent_checkpoint(&self, from: TaskId) -> Result<Option<SpentCheckpoint>> {
        let sql = "SELECT job, idx, record FROM spent_checkpoints WHERE (job, idx) >= (?, ?) ORDER BY job, idx LIMIT 1";
        self.0.first(sql, (from.job.0, from.index.0), |row| {
            let task = TaskId { job: JobId(row.get(0)?), index: TaskIndex(row.get(1)?) };
            Ok(SpentCheckpoint { task, checkpoint: row.json(2)? })
        })
    }
}

impl Store {
    pub fn forget_spent_checkpoint(&self, task: TaskId) -> Result<()> {
        self.write(Durability::Unsynced, |db| {
            db.run("DELETE FROM spent_checkpoints WHERE job = ? AND idx = ?", (task.job.0, task.index.0))
        })
    }
}
