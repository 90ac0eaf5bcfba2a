//! Creating, listing and revoking tokens.

use axum::{Json, extract::Request, http::StatusCode};
use muster_model::{Role, Size, limits, names};
use muster_protocol::api;
use muster_store::TokenRecord;

use super::{
    Problem, Result, State,
    access::Admin,
    body,
    query::{ByName, Path, Query},
};
use crate::{blocking::blocking, news::Topic};

/// Tokens, by name, without their secrets
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, body = Vec<api::Token>)))]
pub async fn list(_: Admin, parts: State, Query(query): Query<ByName>) -> Json<Vec<api::Token>> {
    Json(query.page(parts.tokens.list().into_iter().map(present), |token| &token.name))
}

/// Makes a token
#[utoipa::path(post, path = "/v1/tokens", request_body = api::NewToken, responses((status = 201, body = api::Token)))]
pub async fn create(caller: Admin, parts: State, request: Request) -> Result<(StatusCode, Json<api::Token>)> {
    let bytes = body::whole(request, "the request", Size(4096)).await?;
    let api::NewToken { name, role, share } = serde_json::from_slice(&bytes)
        .map_err(|error| Problem::invalid(format!(r#"{error}; send {{"name": NAME, "role": ROLE}}"#)))?;
    names::check("token", &name).map_err(Problem::invalid)?;
    let share = share.map_or(Ok(1), |share| checked(share, role))?;
    let (token, record) = blocking(move || {
        parts.tokens.create(name, role, share, &caller.name).inspect(|_| parts.news.publish([Topic::Events]))
    })
    .await?;
    Ok((StatusCode::CREATED, Json(api::Token { token: Some(token.reveal()), ..present(record) })))
}

/// Revokes a token at once, unless it is the last of an admin
#[utoipa::path(delete, path = "/v1/tokens/{name}", responses((status = 204)))]
pub async fn revoke(caller: Admin, parts: State, Path(name): Path<String>) -> Result<StatusCode> {
    blocking(move || {
        parts.tokens.revoke(name, &caller.name).inspect(|()| parts.news.publish([Topic::Access, Topic::Events]))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn runs_jobs(role: Role) -> bool {
    matches!(role, Role::User | Role::Admin)
}

fn checked(share: u32, role: Role) -> Result<u32> {
    if !runs_jobs(role) {
        return Err(Problem::invalid(format!("a {role} token runs no jobs, so it has no share; leave that out")));
    }
    if !(1..=limits::SHARE).contains(&share) {
        return Err(Problem::invalid(format!("a share is from 1 to {}, and not {share}", limits::SHARE)));
    }
    Ok(share)
}

fn present(record: TokenRecord) -> api::Token {
    let share = runs_jobs(record.role).then_some(record.share);
    api::Token { name: record.name, role: record.role, share, created: record.created.into(), token: None }
}
