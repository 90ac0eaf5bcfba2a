//! The cluster as a whole: its counts, nodes and events.

use axum::Json;
use muster_core::Request;
use muster_model::{JobId, records::Event};
use muster_protocol::api;
use muster_store::EventFilter;
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::{
    Problem, Result, State,
    access::{Admin, Caller, Viewer},
    query::{ByName, Limit, Path, Query, WaitMs},
};
use crate::{
    Parts,
    news::{self, Topic},
};

/// The token's name and role, and the server's version
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, body = api::Whoami)))]
pub async fn whoami(caller: Caller, parts: State) -> Json<api::Whoami> {
    let version = crate::VERSION.into();
    Json(api::Whoami { name: caller.name, role: caller.role, version, upload_limit_bytes: parts.upload_limit.0 })
}

/// Counts of jobs, tasks, nodes, CPUs and GPUs
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = api::Status)))]
pub async fn status(_: Viewer, parts: State) -> Result<Json<api::Status>> {
    Ok(Json(parts.core.query(|core| core.status()).await?))
}

/// The nodes that have not been removed, by name
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, body = Vec<api::Node>)))]
pub async fn nodes(_: Viewer, parts: State, Query(query): Query<ByName>) -> Result<Json<Vec<api::Node>>> {
    Ok(Json(query.page(parts.core.query(|core| core.nodes()).await?, |node| &node.name)))
}

/// One node, removed or not
#[utoipa::path(get, path = "/v1/nodes/{name}", responses((status = 200, body = api::Node)))]
pub async fn node(_: Viewer, parts: State, Path(name): Path<String>) -> Result<Json<api::Node>> {
    find(&parts, name).await
}

/// The last 256 KiB of the agent's own log
#[utoipa::path(get, path = "/v1/nodes/{name}/logs", responses((status = 200, body = String)))]
pub async fn node_log(_: Viewer, parts: State, Path(name): Path<String>) -> Result<String> {
    let Json(node) = find(&parts, name).await?;
    Ok(parts.records.read(move |view| view.node_log(&node.name)).await?)
}

/// Lets a node finish its tasks, and gives it no more
#[utoipa::path(post, path = "/v1/nodes/{name}/drain", responses((status = 200, body = api::Node)))]
pub async fn drain(caller: Admin, parts: State, Path(name): Path<String>) -> Result<Json<api::Node>> {
    change(&caller, &parts, name, Request::DrainNode).await
}

/// Gives a node work again
#[utoipa::path(post, path = "/v1/nodes/{name}/resume", responses((status = 200, body = api::Node)))]
pub async fn resume(caller: Admin, parts: State, Path(name): Path<String>) -> Result<Json<api::Node>> {
    change(&caller, &parts, name, Request::ResumeNode).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct RemoveQuery {
    /// Does not wait for the agent to stop its tasks, and takes nothing more from it.
    now: bool,
}

/// Takes a node out of the cluster
#[utoipa::path(post, path = "/v1/nodes/{name}/remove", responses((status = 200, body = api::Node)))]
pub async fn remove(
    caller: Admin,
    parts: State,
    Path(name): Path<String>,
    Query(query): Query<RemoveQuery>,
) -> Result<Json<api::Node>> {
    change(&caller, &parts, name, if query.now { Request::ExpelNode } else { Request::RemoveNode }).await
}

async fn change(by: &Admin, parts: &Parts, name: String, request: fn(String) -> Request) -> Result<Json<api::Node>> {
    parts.core.request(&by.name, request(name.clone())).await??;
    find(parts, name).await
}

async fn find(parts: &Parts, name: String) -> Result<Json<api::Node>> {
    let node = parts.core.query(move |core| core.node(&name).ok_or(name)).await?;
    node.map(Json).map_err(|name| Problem::no_node(&name))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct EventsQuery {
    job: Option<JobId>,
    node: Option<String>,
    pool: Option<String>,
    after: Option<u64>,
    #[param(inline)]
    limit: Limit,
    #[param(inline)]
    wait_ms: WaitMs,
}

/// Events, oldest first
///
/// Without `after`, the newest `limit`. The last 100,000 are kept. `wait_ms` waits until there is one.
#[utoipa::path(get, path = "/v1/events", responses((status = 200, body = Vec<api::Event>)))]
pub async fn events(_: Viewer, parts: State, Query(query): Query<EventsQuery>) -> Result<Json<Vec<api::Event>>> {
    let EventsQuery { job, node, pool, after, limit, wait_ms } = query;
    let (filter, deadline) = (EventFilter { job, node, pool }, wait_ms.deadline());
    let mut news = parts.news.subscribe(Topic::Events);
    loop {
        let filter = filter.clone();
        let events = parts.records.read(move |view| view.events(&filter, after, limit.0)).await?;
        if !events.is_empty() || Instant::now() >= deadline {
            return Ok(Json(events.into_iter().map(present).collect()));
        }
        news::wait([&mut news], deadline).await;
    }
}

pub fn present((id, event): (u64, Event)) -> api::Event {
    let Event { time, kind, message, job, node, pool, author } = event;
    api::Event { id, time: time.into(), kind, message, job, node, pool, author }
}
