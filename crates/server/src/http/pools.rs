//! Reading, applying and deleting pools.

use std::sync::Arc;

use axum::{Json, extract::Request as HttpRequest, http::StatusCode};
use muster_core::Request;
use muster_model::{
    limits,
    pool_file::{self, PoolDraft},
    scaling::ProviderKind,
};
use muster_protocol::api;

use super::{
    Problem, Result, State,
    access::{Admin, Viewer},
    body,
    query::{ByName, Path, Query},
    submit,
};
use crate::{
    Parts,
    blocking::blocking,
    files::{Claim, Files},
};

/// The pools that have a file or a node, by name, without `spec`
#[utoipa::path(get, path = "/v1/pools", responses((status = 200, body = Vec<api::Pool>)))]
pub async fn list(_: Viewer, parts: State, Query(query): Query<ByName>) -> Result<Json<Vec<api::Pool>>> {
    Ok(Json(query.page(parts.core.query(|core| core.pools()).await?, |pool| &pool.name)))
}

/// One pool
#[utoipa::path(get, path = "/v1/pools/{name}", responses((status = 200, body = api::Pool)))]
pub async fn show(_: Viewer, parts: State, Path(name): Path<String>) -> Result<Json<api::Pool>> {
    find(&parts, name).await
}

/// Creates a pool, or replaces its file
///
/// Safe to repeat. The provider is checked first, for up to its `timeout`.
#[utoipa::path(
    post,
    path = "/v1/pools",
    request_body = super::openapi::files::PoolFile,
    responses(
        (status = 200, body = api::AppliedPool),
        (status = 409, description = "The pool has machines of another provider"),
    )
)]
pub async fn apply(caller: Admin, parts: State, request: HttpRequest) -> Result<Json<api::AppliedPool>> {
    let bytes = body::whole(request, "the pool file", limits::JOB_FILE).await?;
    let files = parts.files.clone();
    let (PoolDraft { spec, mut warnings, .. }, claims) = blocking(move || read(&bytes, &files)).await?;
    let name = spec.name.clone();
    match parts.machines.check(&spec).await {
        Ok(doubts) => warnings.extend(doubts),
        Err(cause) => {
            blocking(move || drop(claims)).await;
            return Err(Problem::invalid(format!("pool {name:?} was not applied: {cause}")));
        }
    }
    submit::with_claims(&parts, &caller.name, Request::ApplyPool(spec), claims).await??;
    let Json(pool) = find(&parts, name).await?;
    Ok(Json(api::AppliedPool { pool, warnings }))
}

/// Drops a pool's file
///
/// Its machines are drained and deleted, and it is listed until then. Other nodes stay.
#[utoipa::path(delete, path = "/v1/pools/{name}", responses((status = 204)))]
pub async fn delete(caller: Admin, parts: State, Path(name): Path<String>) -> Result<StatusCode> {
    parts.core.request(&caller.name, Request::DeletePool(name)).await??;
    Ok(StatusCode::NO_CONTENT)
}

fn read(bytes: &[u8], files: &Arc<Files>) -> Result<(PoolDraft, Vec<Claim>)> {
    let draft =
        PoolDraft::parse("pool.json", bytes).map_err(|error| Problem::bad_file(&error, error.is_too_large()))?;
    if !draft.unsent.is_empty() || draft.unsent_agent.is_some() {
        return Err(Problem::invalid(
            r#"the server reads no path: POST a tar archive to /v1/uploads, and write {"folder": ID} or {"file": ID}"#,
        ));
    }
    let scaling = draft.spec.scaling.as_ref();
    if let Some(ProviderKind::Command { program }) = scaling.map(|scaling| &scaling.provider.kind)
        && program.find('/').is_some_and(|slash| slash > 0)
    {
        return Err(Problem::invalid(format!("the program {program:?} is a relative path; give an absolute one")));
    }
    let files_of_nodes = draft.spec.setup.files.iter().map(|file| &file.archive);
    let archives = files_of_nodes.chain(scaling.and_then(|scaling| scaling.agent.as_ref()));
    let claims = archives.map(|archive| submit::claim_upload(files, archive)).collect::<Result<_>>()?;
    Ok((draft, claims))
}

async fn find(parts: &Parts, name: String) -> Result<Json<api::Pool>> {
    let found = parts.core.query(move |core| core.pool(&name).ok_or_else(|| Problem::no_pool(&name))).await?;
    found.map(|(pool, spec)| Json(api::Pool { spec: spec.as_ref().map(pool_file::to_json), ..pool }))
}
