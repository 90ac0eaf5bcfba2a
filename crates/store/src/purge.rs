//! Removing a deleted job's rows and giving their space back, in slices so short that no commit notices.

use muster_model::{FileId, JobId};

use crate::{Durability, Engine, Result, Store, View, sql::Checked};

const SLICE_ROWS: usize = 1000;
/// With the rest of each one's key.
const TABLES: [(&str, &str); 5] = [
    ("metrics", "assignment"),
    ("scores", "idx, rung"),
    ("attempts", "idx, number"),
    ("tasks", "idx"),
    ("chunks", "assignment, stream, start"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeletedJob {
    pub id: JobId,
    pub table: Option<FileId>,
    pub upload: Option<FileId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remaining {
    More,
    Nothing,
}

impl View<'_> {
    /// A job that is still to be purged.
    pub fn deleted_job(&self) -> Result<Option<DeletedJob>> {
        self.0.first("SELECT id, table_file, upload_file FROM deleted_jobs LIMIT 1", (), |row| {
            let file = |column| row.get::<Option<Checked<FileId>>>(column).map(|file| file.map(|file| file.0));
            Ok(DeletedJob { id: JobId(row.get(0)?), table: file(1)?, upload: file(2)? })
        })
    }
}

impl Store {
    /// With the last slice the job is forgotten, so remove its files first.
    pub fn purge_some(&self, job: &DeletedJob) -> Result<Remaining> {
        self.write(Durability::Unsynced, |db| {
            for (table, key) in TABLES {
                let slice = |columns| format!("SELECT {columns} FROM {table} WHERE job = ?1 ORDER BY {key} LIMIT ?2");
                let rows = db.either(
                    format!("job = ?1 AND ({key}) IN ({})", slice(key)),
                    format!("ctid = ANY(ARRAY({}))", slice("ctid")),
                );
                let delete = format!("DELETE FROM {table} WHERE {rows} RETURNING 1");
                if db.all(&delete, (job.id.0, SLICE_ROWS), |_| Ok(()))?.len() == SLICE_ROWS {
                    return Ok(Remaining::More);
                }
            }
            db.run("DELETE FROM job_sizes WHERE job = ?", [job.id.0])?;
            db.run("DELETE FROM usage WHERE job = ?", [job.id.0])?;
            db.run("DELETE FROM deleted_jobs WHERE id = ?", [job.id.0])?;
            Ok(Remaining::Nothing)
        })
    }

    /// Gives some free pages back to the file system. PostgreSQL's own vacuum does that for it.
    pub fn shrink_some(&self) -> Result<Remaining> {
        if let Engine::Sqlite(sqlite) = &self.engine { sqlite.shrink_some() } else { Ok(Remaining::Nothing) }
    }
}
