//! Storing one batch of the core's records.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, FileId, JobId, TaskId, TaskState,
    records::{Assignment, Batch, JobHeader, TaskHistory, TaskRecord},
};

use crate::{
    Durability, Error, Result, Store, attempts, checkpoints, events, metrics, pools,
    sql::{
        Db, Json, Value, params,
        tables::{ASSIGNMENTS, JOBS, NODES, PROGRESS, TASKS},
    },
};

#[derive(Debug)]
pub struct Committed {
    /// Why the batch was stored without its events, if it was.
    pub events_lost: Option<Error>,
}

impl Store {
    /// All of the batch is on the disk when this returns.
    pub fn commit(&self, batch: &Batch) -> Result<Committed> {
        self.write(Durability::Synced, |db| {
            if let Some(last) = batch.counters {
                let counters = (last.job.0, last.node.0, last.assignment.0, last.machine);
                db.run("UPDATE counters SET job = ?, node = ?, assignment = ?, machine = ?", counters)?;
            }
            db.put(&JOBS, batch.submitted.iter().map(header_row))?;
            let progress = batch.progress.iter();
            db.put(&PROGRESS, progress.map(|(job, it)| (job.0, it.state.code(), it.round, Json(it))))?;
            put_tasks(db, &batch.tasks)?;
            put_assignments(db, &batch.assignments)?;
            attempts::put(db, &batch.attempts)?;
            attempts::judge(db, &batch.verdicts)?;
            metrics::put_scores(db, &batch.scores)?;
            crate::usage::add(db, &batch.attempts)?;
            db.put(&NODES, batch.nodes.iter().map(|(id, node)| (id.0, &node.name, Json(node))))?;
            pools::put(db, &batch.pools)?;
            pools::put_machines(db, &batch.machines)?;
            crate::notifications::put(db, &batch.notifications)?;
            let events_lost = events::put_if_possible(db, &batch.events)?;
            for &job in &batch.deleted {
                hide(db, job)?;
            }
            Ok(Committed { events_lost })
        })
    }
}

fn header_row(header: &JobHeader) -> Vec<Value<'_>> {
    let spec = &header.spec;
    params![
        header.id.0,
        &spec.name,
        &header.owner,
        header.submitted.0,
        header.request_key.map(|key| key.0),
        spec.table.as_ref().map(FileId::as_str),
        spec.run.upload.as_ref().map(FileId::as_str),
        Json(spec),
    ]
}

fn put_tasks(db: Db<'_>, tasks: &BTreeMap<TaskId, TaskRecord>) -> Result<()> {
    let has_succeeded = |task: &TaskRecord| task.end.is_some_and(|end| end.state == TaskState::Succeeded);
    for (id, task) in tasks {
        if let Some(spent) = task.checkpoint.as_deref().filter(|_| has_succeeded(task)) {
            checkpoints::spend(db, *id, spent)?;
        }
    }
    let rows = tasks.iter().map(|(id, task)| {
        params![
            id.job.0,
            id.index.0,
            task.attempts,
            (task.history != TaskHistory::default()).then_some(Json(&task.history)),
            task.end.map(|end| end.state.code()),
            task.end.map(|end| end.sequence),
            task.end.and_then(|end| end.attempt),
            task.checkpoint.as_deref().filter(|_| !has_succeeded(task)).map(Json),
        ]
    });
    db.put(&TASKS, rows)
}

fn put_assignments(db: Db<'_>, assignments: &BTreeMap<AssignmentId, Option<Assignment>>) -> Result<()> {
    db.remove(&ASSIGNMENTS, assignments.iter().filter(|(_, held)| held.is_none()).map(|(id, _)| id.0))?;
    let held = assignments.values().flatten();
    db.put(&ASSIGNMENTS, held.map(|it| (it.id.0, it.task.job.0, it.task.index.0, it.is_running(), Json(it))))
}

/// Its tasks may be millions, so they are left for [`Store::purge_some`].
fn hide(db: Db<'_>, job: JobId) -> Result<()> {
    let sql =
        "INSERT INTO deleted_jobs SELECT id, table_file, upload_file FROM jobs WHERE id = ? ON CONFLICT DO NOTHING";
    db.run(sql, [job.0])?;
    checkpoints::spend_all_of(db, job)?;
    db.run("DELETE FROM jobs WHERE id = ?", [job.0])?;
    db.run("DELETE FROM progress WHERE job = ?", [job.0])?;
    Ok(())
}
