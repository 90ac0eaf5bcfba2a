//! Deletes ended jobs that are too old, or that hold too much together.
//!
//! Age counts only while the cluster has a server. So a wall clock that jumps ahead wipes nothing, and neither does the
//! first start on an old backup.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_core::Request;
use muster_model::{JobId, Size, Span};
use muster_store::{KeptJob, Setting, Store};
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

const DEFAULT: Limits = Limits { age_ms: 90 * 24 * 3600 * 1000, bytes: 20 << 30 };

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

/// Those in force. `u64::MAX` is none.
#[derive(Clone, Copy)]
pub struct Limits {
    age_ms: u64,
    bytes: u64,
}

impl<T> Limit<T> {
    fn number(self, of: impl Fn(T) -> u64) -> u64 {
        if let Self::Of(limit) = self { of(limit) } else { u64::MAX }
    }
}

impl Retention {
    /// Blocks.
    pub(crate) fn settle(self, store: &Store) -> Result<Limits> {
        let settle = |setting, told: Option<u64>, default| match told {
            Some(number) => Ok(store.set(setting, Some(&number.to_string())).map(|()| number)?),
            None => store
                .read(|view| view.setting(setting))?
                .map_or(Ok(default), |it| it.parse().context("a limit of retention is damaged")),
        };
        let age_ms = self.age.map(|age| age.number(|age| Duration::from(age).as_millis() as u64));
        let age_ms = settle(Setting::KeepJobsFor, age_ms, DEFAULT.age_ms)?;
        let bytes = settle(Setting::KeepJobsSize, self.size.map(|size| size.number(|size| size.0)), DEFAULT.bytes)?;
        let age = if age_ms == u64::MAX { "any time".to_owned() } else { Span::millis(age_ms).to_string() };
        let size = if bytes == u64::MAX { "any size".to_owned() } else { Size(bytes).to_string() };
        tracing::info!("ended jobs are kept for {age}, and up to {size} in all");
        Ok(Limits { age_ms, bytes })
    }
}

/// Its timers follow `lost_after`, like the server's others.
pub async fn run(parts: Arc<Parts>, limits: Limits, lost_after: Span) {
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

async fn round(parts: &Parts, limits: Limits, grace: Duration, counted_to: &mut Instant) -> Result<()> {
    let served = parts.records.read(|view| view.setting(Setting::Served)).await?;
    let passed = std::mem::replace(counted_to, Instant::now()).elapsed();
    let now_ms = served.and_then(|served| served.parse().ok()).unwrap_or(0) + passed.as_millis() as u64;
    parts.records.write(move |store| store.set(Setting::Served, Some(&now_ms.to_string()))).await?;

    let mut after = JobId(0);
    loop {
        let sizes = parts.records.read(move |view| view.measure_jobs(after, MEASURED_AT_ONCE)).await?;
        let Some(last) = sizes.last() else { break };
        after = last.job;
        parts.records.write(move |store| store.note_job_sizes(&sizes, now_ms)).await?;
    }

    let vault = parts.vault.clone();
    let listed = blocking(move || [Kind::Table, Kind::Upload].map(|kind| vault.list(kind.shelf()))).await;
    let mut tally = Tally::new(limits, now_ms, grace.as_millis() as u64);
    for files in listed {
        tally.sizes.extend(files?);
    }
    let expired = parts.records.read(move |view| view.kept_jobs(|job| tally.add(&job)).map(|()| tally.expired)).await?;
    // A job that has been retried or deleted meanwhile is refused.
    let deletes = expired.into_iter().rev().map(|job| parts.core.request(AUTHOR, Request::Delete(job)));
    stream::iter(deletes).buffered(DELETED_AT_ONCE).try_for_each(async |_| Ok(())).await?;

    for node in parts.records.read(|view| view.old_node_logs(NODE_LOGS)).await? {
        parts.records.write(move |store| store.forget_node_log(&node)).await?;
    }
    Ok(())
}

/// Goes through the jobs from the last to end.
struct Tally {
    limits: Limits,
    now_ms: u64,
    /// For so long a job stays whatever its size, so that whoever waits for it can read its output.
    grace_ms: u64,
    sizes: HashMap<String, u64>,
    counted: HashSet<String>,
    bytes: u64,
    expired: Vec<JobId>,
}

impl Tally {
    fn new(limits: Limits, now_ms: u64, grace_ms: u64) -> Self {
        let (sizes, counted, expired) = Default::default();
        Self { limits, now_ms, grace_ms, sizes, counted, bytes: 0, expired }
    }

    /// A job that does not fit goes alone, so one huge job does not take all older ones with it.
    fn add(&mut self, job: &KeptJob) {
        let files = [(Kind::Table, &job.table), (Kind::Upload, &job.upload)];
        let names = files.into_iter().filter_map(|(kind, id)| Some(kind.name(id.as_ref()?)));
        let new: Vec<_> = names.filter(|name| !self.counted.contains(name)).collect();
        let bytes = self.bytes + job.bytes + new.iter().filter_map(|name| self.sizes.get(name)).sum::<u64>();

        let age_ms = self.now_ms.saturating_sub(job.noticed_ms);
        let is_old = age_ms >= self.limits.age_ms;
        let is_over = bytes > self.limits.bytes;
        if is_old || (is_over && age_ms >= self.grace_ms) {
            self.expired.push(job.job);
        } else if !is_over {
            self.bytes = bytes;
            self.counted.extend(new);
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_model::FileId;

    use super::*;

    fn expired(limits: Limits, jobs: &[(u64, u64, bool)]) -> Vec<u64> {
        let upload = FileId::try_from("a".repeat(64)).unwrap();
        let mut tally = Tally::new(limits, 1000, 10);
        tally.sizes.insert(Kind::Upload.name(&upload), 50);
        for (id, &(age, bytes, has_upload)) in (1..).zip(jobs) {
            let upload = has_upload.then(|| upload.clone());
            tally.add(&KeptJob { job: JobId(id), noticed_ms: 1000 - age, bytes, table: None, upload });
        }
        tally.expired.iter().map(|job| job.0).collect()
    }

    #[test]
    fn the_newest_jobs_that_fit_stay() {
        let by_size = Limits { age_ms: u64::MAX, bytes: 100 };
        assert_eq!(expired(by_size, &[(20, 40, false), (30, 40, false), (40, 40, false), (50, 40, false)]), [3, 4]);
        assert_eq!(expired(by_size, &[(20, 999, false), (30, 40, false)]), [1]);
        assert!(expired(by_size, &[(9, 999, false), (30, 40, false)]).is_empty());
    }

    #[test]
    fn a_shared_upload_counts_once() {
        let by_size = Limits { age_ms: u64::MAX, bytes: 100 };
        assert_eq!(expired(by_size, &[(20, 20, true), (30, 20, true), (40, 20, true)]), [3]);
    }

    #[test]
    fn age_needs_no_grace() {
        let by_age = Limits { age_ms: 5, bytes: u64::MAX };
        assert_eq!(expired(by_age, &[(4, 999, false), (5, 1, false)]), [2]);
    }
}
