//! Storing one batch of the core's records.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, FileId, JobId, TaskId, TaskState,
    records::{Assignment, Batch, JobHeader, TaskHistory, TaskRecord},
};
use rusqlite::{Connection, params};

use crate::{
    Durability, Error, Result, Store, attempts, checkpoints,
    columns::{Cached, Json},
    events, metrics, pools,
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
            for header in &batch.submitted {
                put_header(db, header)?;
            }
            for (job, progress) in &batch.progress {
                db.run(
                    "INSERT INTO progress VALUES (?1, ?2, ?3, ?4)
                     ON CONFLICT DO UPDATE SET state = ?2, round = ?3, record = ?4",
                    (job.0, progress.state.code(), progress.round, Json(progress)),
                )?;
            }
            put_tasks(db, &batch.tasks)?;
            put_assignments(db, &batch.assignments)?;
            attempts::put(db, &batch.attempts)?;
            attempts::judge(db, &batch.verdicts)?;
            metrics::put_scores(db, &batch.scores)?;
            crate::usage::add(db, &batch.attempts)?;
            for (id, node) in &batch.nodes {
                db.run("INSERT OR REPLACE INTO nodes VALUES (?, ?, ?)", (id.0, &node.name, Json(node)))?;
            }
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

fn put_header(db: &Connection, header: &JobHeader) -> Result<usize> {
    let spec = &header.spec;
    db.run(
        "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            header.id.0,
            spec.name,
            header.owner,
            header.submitted.0,
            header.request_key.map(|key| key.0),
            spec.table.as_ref().map(FileId::as_str),
            spec.run.upload.as_ref().map(FileId::as_str),
            Json(spec),
        ],
    )
}

fn put_tasks(db: &Connection, tasks: &BTreeMap<TaskId, TaskRecord>) -> Result<()> {
    let mut put = db.prepare_cached(
        "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT DO UPDATE SET attempts = ?3, history = ?4, state = ?5, sequence = ?6, result = ?7, checkpoint = ?8",
    )?;
    for (id, task) in tasks {
        let mut checkpoint = task.checkpoint.as_deref();
        if let Some(spent) = checkpoint.take_if(|_| task.end.is_some_and(|end| end.state == TaskState::Succeeded)) {
            checkpoints::spend(db, *id, spent)?;
        }
        put.execute(params![
            id.job.0,
            id.index.0,
            task.attempts,
            (task.history != TaskHistory::default()).then_some(Json(&task.history)),
            task.end.map(|end| end.state.code()),
            task.end.map(|end| end.sequence),
            task.end.and_then(|end| end.attempt),
            checkpoint.map(Json),
        ])?;
    }
    Ok(())
}

fn put_assignments(db: &Connection, assignments: &BTreeMap<AssignmentId, Option<Assignment>>) -> Result<()> {
    let mut put = db.prepare_cached("INSERT OR REPLACE INTO assignments VALUES (?, ?, ?, ?, ?)")?;
    let mut remove = db.prepare_cached("DELETE FROM assignments WHERE id = ?")?;
    for (id, assignment) in assignments {
        match assignment {
            Some(held) => put.execute((id.0, held.task.job.0, held.task.index.0, held.is_running(), Json(held)))?,
            None => remove.execute([id.0])?,
        };
    }
    Ok(())
}

/// Its tasks may be millions, so they are left for [`Store::purge_some`].
fn hide(db: &Connection, job: JobId) -> Result<()> {
    db.run("INSERT OR IGNORE INTO deleted_jobs SELECT id, table_file, upload_file FROM jobs WHERE id = ?", [job.0])?;
    checkpoints::spend_all_of(db, job)?;
    db.run("DELETE FROM jobs WHERE id = ?", [job.0])?;
    db.run("DELETE FROM progress WHERE job = ?", [job.0])?;
    Ok(())
}
