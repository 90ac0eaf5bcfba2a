//! `why`. The core explains what is under way. What has ended, and what went wrong before, is in the store.

mod failures;
mod stored;

use axum::Json;
use muster_model::{JobId, TaskId, TaskIndex};
use muster_protocol::api::Why;

use self::failures::CAUSES;
use super::{Problem, Result, State, access::Viewer, jobs, query::Path, tasks};

/// Explains the cluster
#[utoipa::path(get, path = "/v1/why", responses((status = 200, body = Why)))]
pub async fn cluster(_: Viewer, parts: State) -> Result<Json<Why>> {
    Ok(Json(parts.core.query(|core| core.why_cluster()).await?))
}

/// Explains a node
#[utoipa::path(get, path = "/v1/nodes/{name}/why", responses((status = 200, body = Why)))]
pub async fn node(_: Viewer, parts: State, Path(name): Path<String>) -> Result<Json<Why>> {
    parts.core.query(move |core| core.why_node(&name).map(Json).ok_or_else(|| Problem::no_node(&name))).await?
}

/// Explains a pool
#[utoipa::path(get, path = "/v1/pools/{name}/why", responses((status = 200, body = Why)))]
pub async fn pool(_: Viewer, parts: State, Path(name): Path<String>) -> Result<Json<Why>> {
    parts.core.query(move |core| core.why_pool(&name).map(Json).ok_or_else(|| Problem::no_pool(&name))).await?
}

/// Explains a job, ended or not
#[utoipa::path(get, path = "/v1/jobs/{job}/why", responses((status = 200, body = Why)))]
pub async fn job(_: Viewer, parts: State, Path(id): Path<JobId>) -> Result<Json<Why>> {
    let (under_way, packs) = (parts.core.query(move |core| core.why_job(id)).await?, parts.packs.clone());
    let why = parts.records.read_output(move |view| {
        let (job, spec) = (jobs::summary(view, id)?, jobs::spec(view, id)?);
        let (why, groups) = match spec.gang {
            Some(_) => (under_way.unwrap_or_else(|| stored::gang(&job)), failures::of_gang(view, &job, &spec)?),
            None => (under_way.unwrap_or_else(|| stored::job(&job)), view.failures(id, None, CAUSES)?),
        };
        Ok(Json(Why { failures: failures::present(view, &packs, id, groups, spec.gang.is_some()), ..why }))
    });
    why.await
}

/// Explains a task, ended or not
#[utoipa::path(get, path = "/v1/jobs/{job}/tasks/{index}/why", responses((status = 200, body = Why)))]
pub async fn task(_: Viewer, parts: State, Path((job, index)): Path<(JobId, TaskIndex)>) -> Result<Json<Why>> {
    let id = TaskId { job, index };
    let (under_way, packs) = (parts.core.query(move |core| core.why_task(id)).await?, parts.packs.clone());
    let why = parts.records.read_output(move |view| {
        let (summary, task) = (jobs::summary(view, job)?, tasks::find(view, job, index)?);
        let why = under_way.unwrap_or_else(|| stored::task(&summary, &task));
        let groups = view.failures(job, Some(index), CAUSES)?;
        Ok(Json(Why { failures: failures::present(view, &packs, job, groups, summary.progress.gang.is_some()), ..why }))
    });
    why.await
}
