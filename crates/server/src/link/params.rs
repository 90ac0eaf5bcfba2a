//! The parameters of the tasks that go down one link. Tasks go out mostly in order, so rows are read ahead.

use std::{collections::HashMap, io, sync::Arc};

use muster_model::{FileId, JobId, Params, TaskId};
use tokio::task::JoinHandle;

use crate::files::{Files, Rows};

pub struct Tables {
    files: Arc<Files>,
    jobs: HashMap<JobId, (FileId, Option<Rows>)>,
}

pub enum Lookup {
    Known(Result<Params, String>),
    /// Give the result to [`Tables::remember`].
    Reading(JoinHandle<io::Result<Rows>>),
}

impl Tables {
    pub fn new(files: Arc<Files>) -> Self {
        Self { files, jobs: HashMap::new() }
    }

    pub fn begin(&mut self, job: JobId, table: Option<FileId>) {
        self.jobs.extend(table.map(|table| (job, (table, None))));
    }

    pub fn end(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    pub fn look_up(&self, task: TaskId) -> Lookup {
        let Some((table, rows)) = self.jobs.get(&task.job) else { return Lookup::Known(Ok(Params::new())) };
        if let Some(rows) = rows.as_ref().filter(|rows| rows.holds(task.index)) {
            return Lookup::Known(rows.params(task.index).map_err(unreadable));
        }
        let (files, table) = (self.files.clone(), table.clone());
        Lookup::Reading(tokio::task::spawn_blocking(move || files.table(&table)?.rows_from(task.index)))
    }

    pub fn remember(&mut self, task: TaskId, rows: io::Result<Rows>) -> Result<Params, String> {
        let rows = rows.map_err(unreadable)?;
        let params = rows.params(task.index).map_err(unreadable);
        if let Some((_, kept)) = self.jobs.get_mut(&task.job) {
            *kept = Some(rows);
        }
        params
    }
}

fn unreadable(error: io::Error) -> String {
    format!("the server cannot read its copy of the job's `each` file: {error}")
}
