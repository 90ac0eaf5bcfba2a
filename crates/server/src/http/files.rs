//! Receiving the files of a job.

use axum::{Json, extract::Request};
use muster_model::{each, limits};
use muster_protocol::api;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Result, State, access::User, body, openapi::files::Binary, query::Query};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct TableQuery {
    /// The name of the file, whose ending gives the format.
    name: Option<String>,
}

/// Stores an `each` file, for a job to name
#[utoipa::path(
    post,
    path = "/v1/tables",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, body = api::Table))
)]
pub async fn add_table(
    _: User,
    parts: State,
    Query(query): Query<TableQuery>,
    request: Request,
) -> Result<Json<api::Table>> {
    let input = body::spooled(&parts, request, "the `each` file", limits::EACH_FILE).await?;
    let table = parts.files.receive(move |files| {
        let rows = each::Reader::new(query.name.as_deref().unwrap_or("each"), input)?;
        files.add_table(rows.columns().to_vec(), rows)
    });
    Ok(Json(table.await?))
}

/// Stores an uncompressed tar archive, for a job or a pool to name
#[utoipa::path(
    post,
    path = "/v1/uploads",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, body = api::Upload))
)]
pub async fn add_upload(_: User, parts: State, request: Request) -> Result<Json<api::Upload>> {
    let limit = parts.upload_limit;
    let input = body::spooled(&parts, request, "the upload", limit).await?;
    Ok(Json(parts.files.receive(move |files| files.add_upload(input, limit)).await?))
}
