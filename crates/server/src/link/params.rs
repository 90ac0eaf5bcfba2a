//! The parameters of the tasks that go down one link. Tasks go out mostly in order, so rows are read ahead.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_model::{FileId, JobId, Params, TaskId};
use tokio::time::sleep;

use crate::{
    blocking::blocking,
    files::{Files, Kind, Rows, Table},
};

const PAUSE: Duration = Duration::from_secs(2);

pub struct Tables {
    files: Arc<Files>,
    jobs: HashMap<JobId, (FileId, Option<Rows>)>,
}

pub enum Lookup {
    Known(Result<Params, String>),
    /// Give the result to [`Tables::remember`].
    Reading(BoxFuture<'static, io::Result<Rows>>),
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
        Lookup::Reading(Box::pin(read(self.files.clone(), table.clone(), task)))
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

/// No task pays for a store that is down.
async fn read(files: Arc<Files>, table: FileId, task: TaskId) -> io::Result<Rows> {
    let mut has_warned = false;
    let path = loop {
        match files.fetch_in_turn(Kind::Table, table.clone()).await {
            Err(error) if files.may_mend(&error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("{task} waits, since its `each` file cannot be read for now: {error}");
                }
                sleep(PAUSE).await;
            }
            fetched => break fetched?,
        }
    };
    blocking(move || Table::open(&path)?.rows_from(task.index)).await
}

fn unreadable(error: io::Error) -> String {
    format!("the server cannot read its copy of the job's `each` file: {error}")
}
