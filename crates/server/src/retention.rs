//! Deletes ended jobs that are too old, or that hold too much together.
//!
//! Age counts only while the cluster has a server. So a wall clock that jumps ahead wipes nothing, and neither does the
//! first start on an old backup.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_core::Request;
use muster_model::{JobId, Size, Span};
use muster_store::{KeptJob, Setting};
use tokio::time::{Instant, sleep};

use crate::{Parts, files::Kind, records::blocking};

/// The author of its deletes. No token can have this name.
const AUTHOR: &str = "the server's retention";
const MEASURED_AT_ONCE: usize = 200;
const DELETED_AT_ONCE: usize = 64;
/// The removed nodes whose logs stay.
const NODE_LOGS: usize = 2000;
/// A round reads a row for each job, so a cluster with millions has fewer rounds.
const REST_PER_WORK: u32 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Option<Span>,
    pub size: Option<Size>,
}

impl Retention {
    pub const DEFAULT_AGE: Span = Span::minutes(90 * 24 * 60);
    pub const DEFAULT_SIZE: Size = Size::mib(20 << 10);
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Some(Self::DEFAULT_AGE), size: Some(Self::DEFAULT_SIZE) }
    }
}

/// Its timers follow `lost_after`, like the server's others.
pub async fn run(parts: Arc<Parts>, retention: Retention, lost_after: Span) {
    let interval = (Duration::from(lost_after) / 2).min(Duration::from_secs(60));
    let (mut rest, mut counted_to, mut last_failure) = (interval, Instant::now(), String::new());
    loop {
        sleep(rest).await;
        let began = Instant::now();
        let round = round(&parts, retention, interval * 10, &mut counted_to).await;
        let failure = round.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !failure.is_empty() && failure != last_failure {
            tracing::warn!("cannot expire old jobs for now: {failure}");
        }
        last_failure = failure;
        rest = (began.elapsed() * REST_PER_WORK).clamp(interval, interval * 10);
    }
}

async fn round(parts: &Parts, retention: Retention, grace: Duration, counted_to: &mut Instant) -> Result<()> {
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
    let mut tally = Tally::new(retention, now_ms, grace.as_millis() as u64);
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
    retention: Retention,
    now_ms: u64,
    /// For so long a job stays whatever its size, so that whoever waits for it can read its output.
    grace_ms: u64,
    sizes: HashMap<String, u64>,
    counted: HashSet<String>,
    bytes: u64,
    expired: Vec<JobId>,
}

impl Tally {
    fn new(retention: Retention, now_ms: u64, grace_ms: u64) -> Self {
        let (sizes, counted, expired) = Default::default();
        Self { retention, now_ms, grace_ms, sizes, counted, bytes: 0, expired }
    }

    /// A job that does not fit goes alone, so one huge job does not take all older ones with it.
    fn add(&mut self, job: &KeptJob) {
        let files = [(Kind::Table, &job.table), (Kind::Upload, &job.upload)];
        let names = files.into_iter().filter_map(|(kind, id)| Some(kind.name(id.as_ref()?)));
        let new: Vec<_> = names.filter(|name| !self.counted.contains(name)).collect();
        let bytes = self.bytes + job.bytes + new.iter().filter_map(|name| self.sizes.get(name)).sum::<u64>();

        let age_ms = self.now_ms.saturating_sub(job.noticed_ms);
        let is_old = self.retention.age.is_some_and(|age| u128::from(age_ms) >= Duration::from(age).as_millis());
        let is_over = self.retention.size.is_some_and(|size| bytes > size.0);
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

    fn expired(retention: Retention, jobs: &[(u64, u64, bool)]) -> Vec<u64> {
        let upload = FileId::try_from("a".repeat(64)).unwrap();
        let mut tally = Tally::new(retention, 1000, 10);
        tally.sizes.insert(Kind::Upload.name(&upload), 50);
        for (id, &(age, bytes, has_upload)) in (1..).zip(jobs) {
            let upload = has_upload.then(|| upload.clone());
            tally.add(&KeptJob { job: JobId(id), noticed_ms: 1000 - age, bytes, table: None, upload });
        }
        tally.expired.iter().map(|job| job.0).collect()
    }

    #[test]
    fn the_newest_jobs_that_fit_stay() {
        let by_size = Retention { age: None, size: Some(Size(100)) };
        assert_eq!(expired(by_size, &[(20, 40, false), (30, 40, false), (40, 40, false), (50, 40, false)]), [3, 4]);
        assert_eq!(expired(by_size, &[(20, 999, false), (30, 40, false)]), [1]);
        assert!(expired(by_size, &[(9, 999, false), (30, 40, false)]).is_empty());
    }

    #[test]
    fn a_shared_upload_counts_once() {
        let by_size = Retention { age: None, size: Some(Size(100)) };
        assert_eq!(expired(by_size, &[(20, 20, true), (30, 20, true), (40, 20, true)]), [3]);
    }

    #[test]
    fn age_needs_no_grace() {
        let by_age = Retention { age: Some(Span::millis(5)), size: None };
        assert_eq!(expired(by_age, &[(4, 999, false), (5, 1, false)]), [2]);
    }
}
