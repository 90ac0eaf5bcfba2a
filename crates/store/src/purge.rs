//! Removing a deleted job's rows and giving their space back, in slices so short that no commit notices.

use std::time::Duration;

use muster_model::{FileId, JobId};

use crate::{
    Durability, Result, Store, View,
    columns::{Cached, Checked},
    lock,
    open::BUSY_DEADLINE,
};

const SLICE_ROWS: usize = 1000;
const SLICE_OF_EACH_TABLE: [&str; 5] = [
    "DELETE FROM metrics WHERE rowid IN (SELECT rowid FROM metrics WHERE job = ?1 LIMIT ?2)",
    "DELETE FROM scores WHERE job = ?1 AND (idx, rung) IN (SELECT idx, rung FROM scores WHERE job = ?1 LIMIT ?2)",
    "DELETE FROM attempts WHERE rowid IN (SELECT rowid FROM attempts WHERE job = ?1 LIMIT ?2)",
    "DELETE FROM tasks WHERE job = ?1 AND idx IN (SELECT idx FROM tasks WHERE job = ?1 ORDER BY idx LIMIT ?2)",
    "DELETE FROM chunks WHERE job = ?1 AND (assignment, stream, start) IN
         (SELECT assignment, stream, start FROM chunks WHERE job = ?1 LIMIT ?2)",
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
        self.0.first("SELECT id, table_file, upload_file FROM deleted_jobs LIMIT 1", [], |row| {
            let file = |column| row.get::<_, Option<Checked<FileId>>>(column).map(|file| file.map(|file| file.0));
            Ok(DeletedJob { id: JobId(row.get(0)?), table: file(1)?, upload: file(2)? })
        })
    }
}

impl Store {
    /// With the last slice the job is forgotten, so remove its files first.
    pub fn purge_some(&self, job: &DeletedJob) -> Result<Remaining> {
        self.write(Durability::Unsynced, |db| {
            for slice in SLICE_OF_EACH_TABLE {
                if db.run(slice, (job.id.0, SLICE_ROWS))? == SLICE_ROWS {
                    return Ok(Remaining::More);
                }
            }
            db.run("DELETE FROM usage WHERE job = ?", [job.id.0])?;
            db.run("DELETE FROM deleted_jobs WHERE id = ?", [job.id.0])?;
            Ok(Remaining::Nothing)
        })
    }

    /// Gives some free pages back to the file system.
    pub fn shrink_some(&self) -> Result<Remaining> {
        // Each page that is freed is a row of the answer.
        let freed = self.write(Durability::Unsynced, |db| db.all("PRAGMA incremental_vacuum(128)", [], |_| Ok(())))?;
        if !freed.is_empty() {
            return Ok(Remaining::More);
        }
        // The file shrinks when the log is folded into it. If a reader is in the way, a later checkpoint does that.
        let db = &lock(&self.writer).connection;
        db.busy_timeout(Duration::from_millis(20))?;
        let folded = db.all("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        db.busy_timeout(BUSY_DEADLINE)?;
        folded.map(|_| Remaining::Nothing)
    }
}
