//! Reading back what the core goes on from.

use std::sync::Arc;

use muster_model::{
    AssignmentId, JobId, JobState, NodeId, TaskId, TaskIndex, TaskState, WallTime,
    records::{Counters, Digest, EndedJob, JobHeader, Snapshot, StoredJob, TaskEnd, TaskHistory, TaskRecord},
};

use crate::{
    Error, Result, Store, View,
    sql::{Checked, Json, Row},
};

const OPEN_TASKS: &str = "SELECT job, idx, attempts, history, state, sequence, result, checkpoint
    FROM tasks INDEXED BY tasks_by_sequence WHERE job = ? AND sequence IS NULL";
const UNSUCCESSFUL_TASKS: &str = "SELECT job, idx, attempts, history, state, sequence, result, checkpoint
    FROM tasks INDEXED BY tasks_unsuccessful WHERE job = ? AND (state = 3 OR state = 4)";

impl Store {
    /// It reads no ended task and no attempt.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.read(|view| {
            let db = view.0;
            let counters = db.first("SELECT job, node, assignment, machine FROM counters", (), |row| {
                Ok(Counters {
                    job: JobId(row.get(0)?),
                    node: NodeId(row.get(1)?),
                    assignment: AssignmentId(row.get(2)?),
                    machine: row.get(3)?,
                })
            })?;
            let counters = counters.ok_or_else(|| Error::Unreadable("the counters are missing".to_owned()))?;
            let every_job = "SELECT id, state, round, request_key FROM jobs JOIN progress ON job = id ORDER BY id";
            let every_job = db.all(every_job, (), |row| {
                Ok(EndedJob {
                    id: JobId(row.get(0)?),
                    state: row.get::<Checked<JobState>>(1)?.0,
                    round: row.get(2)?,
                    request_key: row.get::<Option<_>>(3)?.map(Digest),
                })
            })?;
            let (ended_jobs, open): (Vec<_>, Vec<_>) = every_job.into_iter().partition(|job| job.state.has_ended());
            let jobs = open.iter().filter_map(|job| view.stored_job(job.id, OPEN_TASKS).transpose());
            Ok(Snapshot {
                counters,
                jobs: jobs.collect::<Result<_>>()?,
                ended_jobs,
                assignments: db.all("SELECT record FROM assignments ORDER BY id", (), |row| row.json(0))?,
                nodes: db.all("SELECT record FROM nodes ORDER BY id", (), |row| row.json(0))?,
                pools: db.all("SELECT record FROM pools ORDER BY name", (), |row| row.json(0))?,
                machines: db.all("SELECT record FROM machines ORDER BY name", (), |row| row.json(0))?,
            })
        })
    }
}

impl View<'_> {
    /// The job with its failed and canceled tasks.
    pub fn job_to_retry(&self, job: JobId) -> Result<Option<StoredJob>> {
        self.stored_job(job, UNSUCCESSFUL_TASKS)
    }

    fn stored_job(&self, id: JobId, select_tasks: &str) -> Result<Option<StoredJob>> {
        let sql = "SELECT owner, submitted, request_key, spec, record FROM jobs JOIN progress ON job = id WHERE id = ?";
        let found = self.0.first(sql, [id.0], |row| {
            let header = JobHeader {
                id,
                owner: row.get(0)?,
                submitted: WallTime(row.get(1)?),
                request_key: row.get::<Option<_>>(2)?.map(Digest),
                spec: Arc::new(row.json(3)?),
            };
            Ok((header, row.json(4)?))
        })?;
        let Some((header, progress)) = found else { return Ok(None) };
        let mut tasks = self.0.all(select_tasks, [id.0], task_record)?;
        tasks.sort_by_key(|task| task.id);
        Ok(Some(StoredJob { header, progress, tasks, scores: self.scores(id)? }))
    }
}

fn task_record(row: &Row<'_>) -> Result<TaskRecord> {
    let end = match row.get::<Option<Checked<TaskState>>>(4)? {
        Some(state) => Some(TaskEnd { state: state.0, sequence: row.get(5)?, attempt: row.get(6)? }),
        None => None,
    };
    Ok(TaskRecord {
        id: TaskId { job: JobId(row.get(0)?), index: TaskIndex(row.get(1)?) },
        attempts: row.get(2)?,
        history: row.get::<Option<Json<TaskHistory>>>(3)?.map(|history| history.0).unwrap_or_default(),
        end,
        checkpoint: row.get::<Option<Json<_>>>(7)?.map(|checkpoint| checkpoint.0),
    })
}
