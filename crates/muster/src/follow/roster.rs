//! A job's tasks in the order of their indexes.

use muster_model::{JobId, TaskState};
use muster_protocol::api::{PAGE, Task};

use crate::{cluster::Cluster, failure::Result};

pub async fn each_page(
    cluster: &Cluster,
    job: JobId,
    state: Option<TaskState>,
    mut take: impl FnMut(Vec<Task>) -> Result<()>,
) -> Result<()> {
    let mut after = None;
    loop {
        let page = cluster.ask(async |client| client.tasks(job, state, after, PAGE).await).await?;
        after = page.get(PAGE - 1).map(|last| last.index);
        take(page)?;
        if after.is_none() {
            return Ok(());
        }
    }
}

pub async fn all(cluster: &Cluster, job: JobId, state: Option<TaskState>) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    each_page(cluster, job, state, |page| {
        tasks.extend(page);
        Ok(())
    })
    .await?;
    Ok(tasks)
}
