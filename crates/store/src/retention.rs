//! What ended jobs hold, and since when.

use muster_model::{FileId, JobId, JobState, checkpoints::Checkpoint};

use crate::{
    Durability, Result, Store, View,
    sql::{Checked, tables::JOB_SIZES},
};

/// About what the rows of a job, and of one attempt with its task, take besides their text and output.
const JOB_BYTES: u64 = 1000;
const ATTEMPT_BYTES: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobSize {
    pub job: JobId,
    /// A retry begins another, after which the job is measured again.
    pub round: u32,
    /// Its records, output and checkpoints, without the files that it may share with other jobs.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptJob {
    pub job: JobId,
    /// The time of service at which it was found to have ended.
    pub noticed_ms: u64,
    pub bytes: u64,
    pub table: Option<FileId>,
    pub upload: Option<FileId>,
}

fn ended_states() -> String {
    let ended = JobState::ALL.iter().filter(|state| state.has_ended());
    ended.map(|state| state.code().to_string()).collect::<Vec<_>>().join(", ")
}

impl View<'_> {
    /// The next ended jobs whose sizes are not stored yet.
    pub fn measure_jobs(&self, after: JobId, limit: usize) -> Result<Vec<JobSize>> {
        let sql = format!(
            "SELECT job, round FROM progress WHERE job > ? AND state IN ({}) AND NOT EXISTS
                 (SELECT 1 FROM job_sizes WHERE job = progress.job AND round = progress.round)
             ORDER BY job LIMIT ?",
            ended_states()
        );
        let jobs = self.0.all(&sql, (after.0, limit), |row| Ok((JobId(row.get(0)?), row.get(1)?)))?;
        jobs.into_iter().map(|(job, round)| Ok(JobSize { job, round, bytes: self.bytes_of(job)? })).collect()
    }

    fn bytes_of(&self, job: JobId) -> Result<u64> {
        let rows = self.0.first(
            "SELECT CAST(
                 (SELECT length(spec) FROM jobs WHERE id = ?1)
                 + (SELECT coalesce(sum(length), 0) FROM chunks WHERE job = ?1)
                 + (SELECT coalesce(sum(?2 + coalesce(length(reason), 0) + coalesce(length(stdout) + length(stderr), 0)), 0)
                    FROM attempts WHERE job = ?1)
             AS BIGINT)",
            (job.0, ATTEMPT_BYTES),
            |row| row.get::<u64>(0),
        )?;
        let mut bytes = JOB_BYTES + rows.unwrap_or(0);
        let sql =
            "SELECT checkpoint FROM tasks INDEXED BY tasks_with_checkpoint WHERE job = ? AND checkpoint IS NOT NULL";
        self.0.each(sql, [job.0], |row| {
            let checkpoint: Checkpoint = row.json(0)?;
            bytes += if checkpoint.prefix.is_none() { checkpoint.archive.bytes } else { 0 };
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Shows `see` the ended jobs that have been measured, the last to end first.
    pub fn kept_jobs(&self, mut see: impl FnMut(KeptJob)) -> Result<()> {
        let sql = format!(
            "SELECT id, noticed, bytes, table_file, upload_file
             FROM job_sizes JOIN progress USING (job, round) JOIN jobs ON id = job
             WHERE state IN ({}) ORDER BY noticed DESC, id DESC",
            ended_states()
        );
        self.0.each(&sql, (), |row| {
            let file = |column| row.get::<Option<Checked<FileId>>>(column).map(|file| file.map(|file| file.0));
            let (job, table, upload) = (JobId(row.get(0)?), file(3)?, file(4)?);
            see(KeptJob { job, noticed_ms: row.get(1)?, bytes: row.get(2)?, table, upload });
            Ok(())
        })
    }
}

impl Store {
    pub fn note_job_sizes(&self, sizes: &[JobSize], noticed_ms: u64) -> Result<()> {
        self.write(Durability::Unsynced, |db| {
            db.put(&JOB_SIZES, sizes.iter().map(|size| (size.job.0, size.round, noticed_ms, size.bytes)))
        })
    }
}
