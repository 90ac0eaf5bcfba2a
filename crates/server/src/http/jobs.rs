//! Reading and changing jobs.

use axum::{Json, http::StatusCode};
use muster_core::{Rejection, Request};
use muster_model::{JobId, JobSpec, JobState, job_file, scaling::Money};
use muster_protocol::api;
use muster_store::{JobSummary, View};
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::{
    Problem, Result, State,
    access::{Caller, User, Viewer},
    query::{Limit, Path, Query, WaitMs},
};
use crate::{
    Parts,
    checkpoints::freeing,
    news::{self, Topic},
};

const RETRY_READS: usize = 5;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuery {
    state: Option<JobState>,
    after: JobId,
    /// Only the jobs with a lower id, and the newest first.
    before: Option<JobId>,
    #[param(inline)]
    limit: Limit,
}

/// Jobs, oldest first, without `spec`
#[utoipa::path(get, path = "/v1/jobs", responses((status = 200, body = Vec<api::Job>)))]
pub async fn list(_: Viewer, parts: State, Query(query): Query<ListQuery>) -> Result<Json<Vec<api::Job>>> {
    let jobs = parts.records.read(move |view| match query.before {
        Some(before) => view.newest_jobs(query.state, [query.after, before], query.limit.0),
        None => view.jobs(query.state, query.after, query.limit.0),
    });
    let jobs = jobs.await?;
    Ok(Json(parts.core.query(|core| jobs.into_iter().map(|job| present(job, core)).collect()).await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct ShowQuery {
    #[param(inline)]
    wait_ms: WaitMs,
}

/// One job
///
/// `wait_ms` waits until it has ended or is held.
#[utoipa::path(get, path = "/v1/jobs/{job}", responses((status = 200, body = api::Job)))]
pub async fn show(
    _: Viewer,
    parts: State,
    Path(id): Path<JobId>,
    Query(query): Query<ShowQuery>,
) -> Result<Json<api::Job>> {
    let deadline = query.wait_ms.deadline();
    let mut settled = parts.news.subscribe(Topic::Settled(id));
    loop {
        let (job, spec) = read(&parts, id).await?;
        if news::is_settled(job.progress.state) || Instant::now() >= deadline {
            return in_full(&parts, job, spec).await;
        }
        news::wait([&mut settled], deadline).await;
    }
}

/// Stops a job's running tasks, and starts no more
#[utoipa::path(post, path = "/v1/jobs/{job}/cancel", responses((status = 200, body = api::Job)))]
pub async fn cancel(caller: User, parts: State, Path(id): Path<JobId>) -> Result<Json<api::Job>> {
    change(&caller, &parts, id, Request::Cancel(id)).await?;
    afterwards(&parts, id).await
}

/// Lets a job's running tasks go on, and starts no more
#[utoipa::path(post, path = "/v1/jobs/{job}/hold", responses((status = 200, body = api::Job)))]
pub async fn hold(caller: User, parts: State, Path(id): Path<JobId>) -> Result<Json<api::Job>> {
    change(&caller, &parts, id, Request::Hold(id)).await?;
    afterwards(&parts, id).await
}

/// Lets a held job go on
#[utoipa::path(post, path = "/v1/jobs/{job}/resume", responses((status = 200, body = api::Job)))]
pub async fn resume(caller: User, parts: State, Path(id): Path<JobId>) -> Result<Json<api::Job>> {
    check_can_go_on(&caller, &parts, id).await?;
    parts.core.request(&caller.name, Request::Resume(id)).await??;
    afterwards(&parts, id).await
}

/// Deletes a job that has ended, with its output
#[utoipa::path(delete, path = "/v1/jobs/{job}", responses((status = 204)))]
pub async fn delete(caller: User, parts: State, Path(id): Path<JobId>) -> Result<StatusCode> {
    change(&caller, &parts, id, Request::Delete(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct RetryQuery {
    /// Discards the checkpoints of those tasks, so that they start from nothing.
    fresh: bool,
}

/// Queues a job's failed and canceled tasks again
#[utoipa::path(post, path = "/v1/jobs/{job}/retry", responses((status = 200, body = api::Job)))]
pub async fn retry(
    caller: User,
    parts: State,
    Path(id): Path<JobId>,
    Query(query): Query<RetryQuery>,
) -> Result<Json<api::Job>> {
    check_can_go_on(&caller, &parts, id).await?;
    for _ in 0..RETRY_READS {
        let mut job =
            parts.records.read(move |view| view.job_to_retry(id)).await?.ok_or_else(|| Problem::no_job(id))?;
        let fresh = job.tasks.iter_mut().filter(|_| query.fresh);
        let discarded: Vec<_> = fresh.filter_map(|task| Some((task.id, *task.checkpoint.take()?))).collect();
        match parts.core.request(&caller.name, Request::Retry(Box::new(job))).await? {
            Ok(_) => {
                tokio::spawn(freeing::discard(parts.0.clone(), discarded));
                return afterwards(&parts, id).await;
            }
            Err(Rejection::Stale) => {}
            Err(rejection) => return Err(rejection.into()),
        }
    }
    Err(Rejection::Stale.into())
}

async fn change(caller: &Caller, parts: &Parts, id: JobId, request: Request) -> Result<()> {
    caller.may("change", &parts.records.read(move |view| summary(view, id)).await?)?;
    parts.core.request(&caller.name, request).await??;
    Ok(())
}

async fn check_can_go_on(caller: &Caller, parts: &Parts, id: JobId) -> Result<()> {
    let (job, spec) = read(parts, id).await?;
    caller.may("change", &job)?;
    let secrets = parts.secrets.values(&spec.run.secrets);
    secrets.map(drop).map_err(|error| Problem::conflict(format!("job {id} cannot go on: {error}")))
}

async fn afterwards(parts: &Parts, id: JobId) -> Result<Json<api::Job>> {
    let (job, spec) = read(parts, id).await?;
    in_full(parts, job, spec).await
}

pub fn summary(view: &View<'_>, id: JobId) -> Result<JobSummary> {
    view.job(id)?.ok_or_else(|| Problem::no_job(id))
}

pub fn spec(view: &View<'_>, id: JobId) -> Result<JobSpec> {
    view.spec(id)?.ok_or_else(|| Problem::no_job(id))
}

pub async fn read(parts: &Parts, id: JobId) -> Result<(JobSummary, JobSpec)> {
    parts.records.read(move |view| Ok((summary(view, id)?, spec(view, id)?))).await
}

pub async fn in_full(parts: &Parts, job: JobSummary, spec: JobSpec) -> Result<Json<api::Job>> {
    let (id, has_begun) = (job.id, job.progress.started.is_some());
    let usage = if has_begun { parts.records.read(move |view| super::usage::of(view, id)).await? } else { None };
    let job = parts.core.query(|core| present(job, core)).await?;
    Ok(Json(api::Job { usage, spec: Some(job_file::shown(&spec)), ..job }))
}

pub fn present(job: JobSummary, core: &muster_core::Core) -> api::Job {
    let JobSummary { id, name, owner, submitted, progress } = job;
    let costs = progress.cost.into_iter().chain(core.running_cost(id));
    api::Job {
        id,
        name,
        owner,
        state: progress.state,
        reason: if progress.state.has_ended() { muster_core::ended_reason(&progress) } else { core.job_reason(id) },
        tasks: progress.counts,
        stopped_early: progress.stopped_early,
        submitted: submitted.into(),
        started: progress.started.map(Into::into),
        ended: progress.ended.map(Into::into),
        cost: costs.reduce(|ended, running| Money(ended.0.saturating_add(running.0))).map(Money::as_f64),
        usage: None,
        spec: None,
    }
}
