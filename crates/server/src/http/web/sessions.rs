//! Logging a browser in and out.

use std::sync::Arc;

use axum::{
    Json,
    extract::FromRequestParts,
    http::{HeaderMap, Method, StatusCode, header, request},
};
use muster_model::{Role, records::Digest};
use muster_protocol::web::{Session, Ticket};
use muster_store::TokenRecord;
use muster_trust::Token;

use crate::{
    Parts,
    blocking::blocking,
    http::{
        Problem, Result, State,
        access::{self, Viewer},
        openapi::Access,
    },
    news::Topic,
    sessions::{SESSION_PREFIX, TICKET_PREFIX},
};

const ACTIONS: [&str; 5] = ["cancel", "hold", "resume", "retry", "drain"];

/// The token behind a request that bears a session; `None` if it bears something else.
///
/// A session may do only what the pages do. So one that leaks starts no code of its own, and cannot prolong itself.
pub fn holder(request: &request::Parts, parts: &Parts) -> Result<Option<TokenRecord>> {
    let secret = access::bearer(&request.headers)?;
    if !secret.starts_with(SESSION_PREFIX) {
        return Ok(None);
    }
    let record = parts.sessions.token_of(secret).and_then(|token| parts.tokens.with_hash(token));
    let record = record.ok_or_else(|| Problem::unauthenticated("this session has ended, or its token was revoked"))?;
    let path: Vec<_> = request.uri.path().split('/').collect();
    let is_allowed = match request.method {
        // It holds the authority's key.
        _ if path == ["", "v1", "backup"] => false,
        Method::GET | Method::HEAD => !request.headers.contains_key(header::UPGRADE),
        Method::POST => matches!(path[..], ["", "v1", "jobs" | "nodes", _, action] if ACTIONS.contains(&action)),
        _ => path == ["", "v1", "sessions", "current"],
    };
    let refusal = || Problem::forbidden(format!("a session may only read, {}; use a token", ACTIONS.join(", ")));
    is_allowed.then_some(Some(record)).ok_or_else(refusal)
}

/// The bearer of a token or of a ticket, which is then spent, by the token's hash.
pub struct Entrant(Digest);

impl Access for Entrant {
    const ROLE: Option<Role> = Some(Role::Viewer);
}

impl FromRequestParts<Arc<Parts>> for Entrant {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut request::Parts, parts: &Arc<Parts>) -> Result<Self> {
        if !access::bearer(&request.headers)?.starts_with(TICKET_PREFIX) {
            Viewer::from_request_parts(request, parts).await?;
            return hash_of(access::bearer(&request.headers)?).map(Self);
        }
        let token = parts.sessions.spend_ticket(access::bearer(&request.headers)?);
        let token = token.filter(|token| parts.tokens.with_hash(*token).is_some());
        token
            .map(Self)
            .ok_or_else(|| Problem::unauthenticated("this link has been used, or has expired; run muster ui again"))
    }
}

/// Makes a ticket, with which a browser can open one session
#[utoipa::path(post, path = "/v1/tickets", responses((status = 201, body = Ticket)))]
pub async fn ticket(_: Viewer, parts: State, headers: HeaderMap) -> Result<(StatusCode, Json<Ticket>)> {
    let (ticket, expires) = parts.sessions.issue_ticket(hash_of(access::bearer(&headers)?)?);
    Ok((StatusCode::CREATED, Json(Ticket { ticket, expires: expires.into(), plain_http: parts.plain_http })))
}

/// Opens a session, for the token or the ticket that is the bearer
#[utoipa::path(post, path = "/v1/sessions", responses((status = 201, body = Session)))]
pub async fn begin(Entrant(token): Entrant, parts: State) -> Result<(StatusCode, Json<Session>)> {
    let (session, expires) = blocking(move || parts.sessions.begin(token)).await?;
    Ok((StatusCode::CREATED, Json(Session { session, expires: expires.into() })))
}

/// Ends the session that is the bearer
#[utoipa::path(delete, path = "/v1/sessions/current", responses((status = 204)))]
pub async fn end(_: Viewer, parts: State, headers: HeaderMap) -> Result<StatusCode> {
    let secret = access::bearer(&headers)?.to_owned();
    if !secret.starts_with(SESSION_PREFIX) {
        return Err(Problem::conflict("the bearer is a token, and not a session"));
    }
    blocking(move || parts.sessions.end(&secret).inspect(|()| parts.news.publish([Topic::Access]))).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn hash_of(token: &str) -> Result<Digest> {
    Ok(Digest(token.parse::<Token>().map_err(Problem::unauthenticated)?.hash()))
}
