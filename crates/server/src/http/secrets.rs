//! Setting, listing and deleting secrets. No answer holds a value, nor any part of a request that might be one.

use axum::{Json, extract::Request, http::StatusCode};
use muster_model::{
    Size,
    secrets::{self, Value},
};
use muster_protocol::api;

use super::{
    Problem, Result, State,
    access::{Admin, Viewer},
    body,
    query::{ByName, Path, Query},
};
use crate::{blocking::blocking, news::Topic, secrets::SecretError};

/// JSON may spell a byte in six.
const REQUEST: Size = Size(7 * secrets::LONGEST_VALUE.0);

/// Secrets, by name, without their values
#[utoipa::path(get, path = "/v1/secrets", responses((status = 200, body = Vec<api::Secret>)))]
pub async fn list(_: Viewer, parts: State, Query(query): Query<ByName>) -> Json<Vec<api::Secret>> {
    Json(query.page(parts.secrets.list(), |secret| &secret.name))
}

/// Sets a secret, or replaces its value
///
/// Tasks that are handed to a node from then on get the new value.
#[utoipa::path(
    put,
    path = "/v1/secrets/{name}",
    params(("name" = String, Path, pattern = "^[A-Za-z_][A-Za-z0-9_.-]*$", max_length = 128)),
    request_body = api::NewSecret,
    responses((status = 200, body = api::Secret))
)]
pub async fn set(caller: Admin, parts: State, Path(name): Path<String>, request: Request) -> Result<Json<api::Secret>> {
    secrets::check_name(&name).map_err(Problem::invalid)?;
    let api::NewSecret { value } = serde_json::from_slice(&body::whole(request, "the request", REQUEST).await?)
        .map_err(|_| Problem::invalid(r#"the request cannot be read; send {"value": TEXT}"#))?;
    let value = Value::new(value.into()).map_err(Problem::invalid)?;
    let set = move || parts.secrets.set(name, value, &caller.name).inspect(|_| parts.news.publish([Topic::Events]));
    Ok(Json(blocking(set).await?))
}

/// Deletes a secret, and holds the unfinished jobs that name it
#[utoipa::path(delete, path = "/v1/secrets/{name}", responses((status = 204)))]
pub async fn delete(caller: Admin, parts: State, Path(name): Path<String>) -> Result<StatusCode> {
    secrets::check_name(&name).map_err(Problem::not_found)?;
    if !parts.secrets.has(&name) {
        return Err(Problem::not_found(format!("there is no secret {name}")));
    }
    // First, so that a crash between the two leaves no job running without it.
    parts.core.request(&caller.name, muster_core::Request::HoldForSecret(name.clone())).await??;
    blocking(move || parts.secrets.delete(name, &caller.name).inspect(|()| parts.news.publish([Topic::Events])))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

impl From<SecretError> for Problem {
    fn from(error: SecretError) -> Self {
        match error {
            SecretError::Unknown(_) => Self::not_found(error),
            SecretError::Damaged(_) | SecretError::TooMany => Self::conflict(error),
            SecretError::Unsealed => Self::internal(error),
            SecretError::Store(error) => error.into(),
        }
    }
}
