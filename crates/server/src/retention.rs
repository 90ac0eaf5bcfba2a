//! Deletes ended jobs that are too old, or that hold too much together.
//!
//! Age counts only while the cluster has a server. So a wall clock that jumps ahead wipes nothing, and neither does the
//! first start on an old backup.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_core::{Request, RetentionLimits, RetentionTally};
use muster_model::{JobId, Size, Span};
use muster_store::{Setting, Store};
use tokio::time::{Instant, sleep};

use crate::{Parts, blocking::blocking, files::Kind};

/// The author of its deletes. No token can have this name.
const AUTHOR: &str = "the server's retention";
const MEASURED_AT_ONCE: usize = 200;
const DELETED_AT_ONCE: usize = 64;
/// The removed nodes whose logs stay.
const NODE_LOGS: usize = 2000;
/// A round reads a row for each job, so a cluster with millions has fewer rounds.
const REST_PER_WORK: u32 = 50;

const DEFAULT_AGE: Span = Span::minutes(90 * 24 * 60);
const DEFAULT_SIZE: Size = Size::gib(20);
/// As the database holds it.
const UNLIMITED: u64 = u64::MAX;

/// What a server was told. The cluster keeps a limit until it is told another, so that a flag which is forgotten on a
/// standby or after a restore deletes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub age: Option<Limit<Span>>,
    pub size: Option<Limit<Size>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Limit<T> {
    Of(T),
    Unlimited,
}

impl<T> Limit<T> {
    fn number(self, of: impl Fn(T) -> u64) -> u64 {
        if let Self::Of(limit) = self { of(limit) } else { UNLIMITED }
    }
}

impl Retention {
    /// Blocks.
    pub(crate) fn settle(self, store: &Store) -> Result<RetentionLimits> {
        let settle = |setting, told: Option<u64>, default| match told {
            Some(number) => Ok(store.set(setting, Some(&number.to_string())).map(|()| number)?),
            None => store
                .read(|view| view.setting(setting))?
                .map_or(Ok(default), |it| it.parse().context("a limit of retention is damaged")),
        };
        let limit = |number| Some(number).filter(|number| *number != UNLIMITED);
        let age = settle(Setting::KeepJobsFor, self.age.map(|age| age.number(|age| age.0)), DEFAULT_AGE.0)?;
        let size = settle(Setting::KeepJobsSize, self.size.map(|size| size.number(|size| size.0)), DEFAULT_SIZE.0)?;
        let limits = RetentionLimits { age: limit(age).map(Span), size: limit(size).map(Size) };
        tracing::info!("ended jobs are kept {limits}");
        Ok(limits)
    }
}

/// Its timers follow `lost_after`, like the server's others.
pub async fn run(parts: Arc<Parts>, limits: RetentionLimits, lost_after: Span) {
    let interval = (Duration::from(lost_after) / 2).min(Duration::from_secs(60));
    let (mut rest, mut counted_to, mut last_failure) = (interval, Instant::now(), String::new());
    loop {
        sleep(rest).await;
        let began = Instant::now();
        let round = round(&parts, limits, interval * 10, &mut counted_to).await;
        let failure = round.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !failure.is_empty() && failure != last_failure {
            tracing::warn!("cannot expire old jobs for now: {failure}");
        }
        last_failure = failure;
        rest = (began.elapsed() * REST_PER_WORK).clamp(interval, interval * 10);
    }
}

async fn round(parts: &Parts, limits: RetentionLimits, grace: Duration, counted_to: &mut Instant) -> Result<()> {
    let served = parts.records.read(|view| view.setting(Setting::Served)).await?;
    let passed = std::mem::replace(counted_to, Instant::now()).elapsed();
    let now_ms = served.and_then(|served| served.parse().ok()).unwrap_or(0) + passed.as_millis() as u64;
    parts.records.write(move |store| store.set(Setting::Served, Some(&now_ms.to_string()))).await?;

    // Also with no limit, so that a job's age is known when one is given.
    let mut after = JobId(0);
    loop {
        let sizes = parts.records.read(move |view| view.measure_jobs(after, MEASURED_AT_ONCE)).await?;
        let Some(last) = sizes.last() else { break };
        after = last.job;
        parts.records.write(move |store| store.note_job_sizes(&sizes, now_ms)).await?;
    }

    let expired = expired(parts, limits, grace.into(), now_ms).await?;
    // A job that has been retried or deleted meanwhile is refused.
    let deletes = expired.into_iter().rev().map(|job| parts.core.request(AUTHOR, Request::Delete(job)));
    stream::iter(deletes).buffered(DELETED_AT_ONCE).try_for_each(async |_| Ok(())).await?;

    for node in parts.records.read(|view| view.old_node_logs(NODE_LOGS)).await? {
        parts.records.write(move |store| store.forget_node_log(&node)).await?;
    }
    Ok(())
}

async fn expired(parts: &Parts, limits: RetentionLimits, grace: Span, now_ms: u64) -> Result<Vec<JobId>> {
    let sizes = match limits {
        RetentionLimits { age: None, size: None } => return Ok(Vec::new()),
        RetentionLimits { size: None, .. } => HashMap::new(),
        _ => sizes_of_files(parts).await?,
    };
    let sized = move |name: String| sizes.get(&name).map(|bytes| (name, *bytes));
    let expired = parts.records.read(move |view| {
        let (mut tally, mut expired) = (RetentionTally::new(limits, grace), Vec::new());
        view.kept_jobs(|job| {
            let files = [(Kind::Table, job.table), (Kind::Upload, job.upload)];
            let files = files.into_iter().filter_map(|(kind, id)| sized(kind.name(&id?)));
            if tally.expires(Span::millis(now_ms.saturating_sub(job.noticed_ms)), job.bytes, files) {
                expired.push(job.job);
            }
        })?;
        Ok(expired)
    });
    expired.await
}

async fn sizes_of_files(parts: &Parts) -> io::Result<HashMap<String, u64>> {
    let vault = parts.vault.clone();
    let [tables, uploads] = blocking(move || [Kind::Table, Kind::Upload].map(|kind| vault.list(kind.shelf()))).await;
    Ok(tables?.into_iter().chain(uploads?).collect())
}
