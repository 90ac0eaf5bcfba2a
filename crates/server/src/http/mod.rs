//! The routes of `docs/api.md`, and those that agents use.

mod access;
mod agents;
mod backup;
mod body;
mod bounds;
mod checkpoints;
mod cluster;
mod exec;
mod files;
mod jobs;
mod logs;
mod machines;
mod monitoring;
mod openapi;
mod pools;
mod problem;
mod query;
mod results;
mod revocation;
mod secrets;
mod shipments;
mod source;
mod submit;
mod tasks;
mod tokens;
mod usage;
mod web;
mod why;

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
    middleware,
    routing::{get, post},
};
use muster_protocol::wire;

use self::{
    problem::Problem,
    web::{attention, digest, sessions, summaries},
};
use crate::Parts;

type State = axum::extract::State<Arc<Parts>>;
type Result<T> = std::result::Result<T, Problem>;

/// What `/openapi.json` describes. Each handler has a `#[utoipa::path]`, and names the least role that it takes by its
/// first argument.
fn api() -> Router<Arc<Parts>> {
    openapi::described! {
        submit: submit;
        jobs: list, show, delete, cancel, hold, resume, retry;
        tasks: progress, list, show;
        logs: page, outputs;
        exec: open;
        results: list, series;
        files: add_table, add_upload;
        why: cluster, job, task, node, pool;
        cluster: whoami, status, events, nodes, node, node_log, drain, resume, remove;
        pools: list, apply, show, delete;
        tokens: list, create, revoke;
        secrets: list, set, delete;
        backup: backup;
        monitoring: metrics;
        sessions: ticket, begin, end;
        summaries: history, map, timeline;
        digest: digest;
        attention: attention;
    }
}

pub fn routes(parts: Arc<Parts>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok"))
        .route(wire::LINK_PATH, get(agents::link))
        .route(wire::AGENT_LOG_PATH, post(agents::log))
        .route("/agent/v1/output/{assignment}/{stream}", post(shipments::output))
        .route("/agent/v1/exec/{key}", post(exec::answer))
        .route("/agent/v1/uploads/{id}", get(agents::upload))
        .route("/agent/v1/checkpoints/{assignment}", get(checkpoints::terms).post(checkpoints::propose))
        .route("/agent/v1/checkpoints/{assignment}/draft", post(checkpoints::draft))
        .route("/agent/v1/checkpoints/{assignment}/trouble", post(checkpoints::trouble))
        .route("/agent/v1/checkpoints/{assignment}/parts", get(checkpoints::list))
        .route("/agent/v1/checkpoints/{assignment}/parts/{index}/{archive}", get(checkpoints::part))
        .route("/agent/v1/machines/{name}/agent", get(machines::agent))
        .route("/agent/v1/machines/{name}/sha256", get(machines::sha256))
        .route("/agent/v1/machines/{name}/failure", post(machines::failure))
        .merge(web::pages::routes())
        .route_layer(middleware::from_fn(openapi::refuse_undescribed))
        .merge(api().route_layer(middleware::from_fn_with_state(parts.clone(), revocation::watch)))
        .fallback(async |uri: Uri| {
            Problem::not_found(format!("there is no route {:?} in Muster {}", uri.path(), crate::VERSION))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Problem::invalid(format!("{:?} does not take {method}", uri.path())).with(StatusCode::METHOD_NOT_ALLOWED)
        })
        .layer(middleware::from_fn(web::guard::other_sites))
        .layer(middleware::from_fn_with_state(parts.clone(), bounds::guard))
        .layer(middleware::map_response_with_state(parts.clone(), monitoring::count_answer))
        .with_state(parts)
}

/// The same routes, for connections without TLS.
pub fn in_plain(routes: Router) -> Router {
    routes.layer(middleware::from_fn(web::guard::plain_http))
}
