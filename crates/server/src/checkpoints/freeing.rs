//! Removes the checkpoints of tasks that have succeeded or were deleted, and drafts that nobody will finish.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use muster_model::{JobId, TaskId, TaskIndex, checkpoints::Checkpoint, data::Location};
use muster_storage::{Error, Settings, Storage};
use muster_store::SpentCheckpoint;
use tokio::time::Instant;

use crate::{
    Parts,
    news::{self, Topic},
};

const INTERVAL: Duration = Duration::from_secs(60);
/// Besides its checkpoint, a task's prefix holds only what nodes failed to remove.
const MOST_ARCHIVES: usize = 100_000;

/// What fails is tried again in the next round.
pub async fn run(parts: Arc<Parts>) {
    let storage = Storage::new(Settings::from_environment());
    let [mut spent, mut deletes] = [Topic::CheckpointSpent, Topic::JobDeleted].map(|it| parts.news.subscribe(it));
    loop {
        if let Err(error) = free_spent(&parts, &storage).await.and(free_drafts(&parts).await) {
            tracing::warn!("cannot free the space of checkpoints for now: {error:#}");
        }
        news::wait([&mut spent, &mut deletes], Instant::now() + INTERVAL).await;
    }
}

async fn free_spent(parts: &Parts, storage: &Storage) -> Result<()> {
    let first_of = |job| TaskId { job: JobId(job), index: TaskIndex(0) };
    let mut from = first_of(0);
    while let Some(SpentCheckpoint { task, checkpoint }) =
        parts.records.read(move |view| view.spent_checkpoint(from)).await?
    {
        match &checkpoint.prefix {
            None => {
                let _turn = parts.vault.turn_to_remove().await;
                parts.checkpoints.with(move |shelves| shelves.remove_task(task)).await?;
            }
            Some(prefix) => match empty(storage, prefix, spent_folders(parts, task.job).await).await {
                Ok(()) | Err(Error::Missing(_)) => {}
                // Other jobs may use other stores.
                Err(Error::Down(_)) => {
                    from = first_of(task.job.0 + 1);
                    continue;
                }
                Err(error) => {
                    tracing::warn!("the checkpoint of {task} is no longer needed, but stays in {prefix}: {error}")
                }
            },
        }
        parts.records.write(move |store| store.forget_spent_checkpoint(task)).await?;
    }
    Ok(())
}

/// Removes only these archives, since their tasks may have saved again. It is tried once.
pub async fn discard(parts: Arc<Parts>, checkpoints: Vec<(TaskId, Checkpoint)>) {
    let mut storage = None;
    for (task, Checkpoint { archive, prefix, .. }) in checkpoints {
        let removed = match prefix.and_then(|prefix| prefix.join(&archive.file_name()).ok()) {
            None => {
                let _turn = parts.vault.turn_to_remove().await;
                parts.checkpoints.with(move |it| it.remove(task, archive)).await.map_err(|it| it.to_string())
            }
            Some(location) => {
                let storage = storage.get_or_insert_with(|| Storage::new(Settings::from_environment()));
                let folders = spent_folders(&parts, task.job).await;
                storage.delete_and_prune(&location, folders).await.map_err(|error| format!("{location}: {error}"))
            }
        };
        if let Err(cause) = removed {
            tracing::warn!("the checkpoint of {task} is discarded, but its archive stays: {cause}");
        }
    }
}

/// Under `checkpoint_to`, a task's folder is in its job's. That one stays while another task may make a folder in it,
/// since an agent of an earlier release would lose that checkpoint.
async fn spent_folders(parts: &Parts, job: JobId) -> usize {
    if parts.core.query(move |core| core.is_job_open(job)).await.unwrap_or(true) { 1 } else { 2 }
}

async fn empty(storage: &Storage, prefix: &Location, folders: usize) -> muster_storage::Result<()> {
    for object in storage.list(prefix, MOST_ARCHIVES).await? {
        storage.delete_and_prune(&object.location, folders).await?;
    }
    Ok(())
}

async fn free_drafts(parts: &Parts) -> Result<()> {
    let mut drafts = parts.checkpoints.with(|shelves| shelves.drafts()).await?;
    if drafts.is_empty() {
        return Ok(());
    }
    let abandoned = parts.core.query(move |core| {
        drafts.retain(|id| !core.is_assignment_open(*id));
        drafts
    });
    let abandoned = abandoned.await?;
    Ok(parts.checkpoints.with(|shelves| abandoned.into_iter().try_for_each(|id| shelves.remove_draft(id))).await?)
}
