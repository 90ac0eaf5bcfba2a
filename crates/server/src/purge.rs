//! Gives back the space of deleted jobs, and of files that no job or pool uses.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use muster_protocol::api;
use muster_store::{Remaining, Store};
use tokio::time::{Instant, sleep};

use crate::{
    Parts,
    blocking::blocking,
    files::Kind,
    news::{self, Topic},
};

/// Soon enough for a local cluster, which may live for only a few minutes.
const FIRST_SWEEP: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// Between two slices, so that a waiting commit gets its turn.
const PAUSE: Duration = Duration::from_millis(2);

/// What fails is tried again with the next delete or sweep.
pub async fn run(parts: Arc<Parts>) {
    let mut deletes = parts.news.subscribe(Topic::JobDeleted);
    let mut next_sweep = Instant::now() + FIRST_SWEEP;
    loop {
        let mut purged = purge_jobs(&parts).await;
        if Instant::now() >= next_sweep {
            next_sweep = Instant::now() + SWEEP_INTERVAL;
            purged = purged.and(sweep(&parts).await);
        }
        if let Err(error) = purged {
            tracing::warn!("cannot free the space of deleted jobs and unused files for now: {error:#}");
        }
        news::wait([&mut deletes], next_sweep).await;
    }
}

async fn purge_jobs(parts: &Arc<Parts>) -> Result<()> {
    let mut any = false;
    while let Some(job) = parts.records.read(|view| view.deleted_job()).await? {
        let (packs, files, store) = (parts.packs.clone(), parts.files.clone(), parts.records.store());
        let (id, used) = (job.id, [(Kind::Table, job.table.clone()), (Kind::Upload, job.upload.clone())]);
        let turn = parts.vault.turn_to_remove().await;
        blocking(move || {
            packs.remove(id)?;
            used.into_iter().try_for_each(|(kind, id)| id.map_or(Ok(()), |id| files.remove_if_unused(&store, kind, id)))
        })
        .await?;
        parts.checkpoints.with(move |shelves| shelves.remove_job(id)).await?;
        drop(turn);
        in_slices(parts, move |store| store.purge_some(&job)).await?;
        any = true;
    }
    if any { in_slices(parts, Store::shrink_some).await } else { Ok(()) }
}

/// The files are read before the pools, so a change that comes between the two releases nothing.
async fn release_former_files(parts: &Parts) -> Result<()> {
    let former = parts.records.read(|view| view.former_files()).await?;
    let pools = parts.core.query(|core| core.pools()).await?;
    // A machine that is starting may have been launched with the former `agent`.
    let lags = |pool: &api::Pool| pool.outdated > 0 || pool.scaling.as_ref().is_some_and(|it| it.starting > 0);
    for file in former {
        if !pools.iter().any(|pool| pool.name == file.pool && lags(pool)) {
            parts.records.write(move |store| store.release_former_file(&file)).await?;
        }
    }
    Ok(())
}

async fn sweep(parts: &Parts) -> Result<()> {
    release_former_files(parts).await?;
    if !parts.core.query(|core| core.has_machines()).await? {
        parts.machines.programs.remove_old().await?;
    }
    let (files, store) = (parts.files.clone(), parts.records.store());
    let turn = parts.vault.turn_to_remove().await;
    blocking(move || files.remove_forgotten(&store)).await?;
    drop(turn);
    in_slices(parts, Store::shrink_some).await
}

async fn in_slices<F>(parts: &Parts, slice: F) -> Result<()>
where
    F: Fn(&Store) -> muster_store::Result<Remaining> + Clone + Send + 'static,
{
    while parts.records.write(slice.clone()).await? == Remaining::More {
        sleep(PAUSE).await;
    }
    Ok(())
}
