//! Reading jobs.

use muster_model::{FileId, JobId, JobSpec, JobState, WallTime, records::JobProgress};

use crate::{Result, View, sql::Row};

/// A job without its spec, which may be large.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSummary {
    pub id: JobId,
    pub name: String,
    pub owner: String,
    pub submitted: WallTime,
    pub progress: JobProgress,
}

fn summary(row: &Row<'_>) -> Result<JobSummary> {
    Ok(JobSummary {
        id: JobId(row.get(0)?),
        name: row.get(1)?,
        owner: row.get(2)?,
        submitted: WallTime(row.get(3)?),
        progress: row.json(4)?,
    })
}

impl View<'_> {
    pub fn job(&self, job: JobId) -> Result<Option<JobSummary>> {
        let sql = "SELECT id, name, owner, submitted, record FROM jobs JOIN progress ON job = id WHERE id = ?";
        self.0.first(sql, [job.0], summary)
    }

    /// Oldest first.
    pub fn jobs(&self, state: Option<JobState>, after: JobId, limit: usize) -> Result<Vec<JobSummary>> {
        self.0.all(
            "SELECT id, name, owner, submitted, record FROM progress CROSS JOIN jobs
             WHERE id = job AND job > ?1 AND (?2 IS NULL OR state = ?2) ORDER BY job LIMIT ?3",
            (after.0, state.map(JobState::code), limit),
            summary,
        )
    }

    /// Newest first, of those between the two ids.
    pub fn newest_jobs(&self, state: Option<JobState>, between: [JobId; 2], limit: usize) -> Result<Vec<JobSummary>> {
        self.0.all(
            "SELECT id, name, owner, submitted, record FROM progress CROSS JOIN jobs
             WHERE id = job AND job > ?1 AND job < ?2 AND (?3 IS NULL OR state = ?3) ORDER BY job DESC LIMIT ?4",
            (between[0].0, between[1].0, state.map(JobState::code), limit),
            summary,
        )
    }

    pub fn spec(&self, job: JobId) -> Result<Option<JobSpec>> {
        self.0.first("SELECT spec FROM jobs WHERE id = ?", [job.0], |row| row.json(0))
    }

    /// Whether a job names it, as its table or as its upload, or a pool keeps it.
    pub fn is_file_used(&self, file: &FileId) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs WHERE table_file = ?1 UNION ALL SELECT 1 FROM jobs WHERE upload_file = ?1
                   UNION ALL SELECT 1 FROM pool_files WHERE file = ?1 LIMIT 1";
        Ok(self.0.first(sql, [file.as_str()], |_| Ok(()))?.is_some())
    }
}
