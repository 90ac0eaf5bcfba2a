//! `/metrics`.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};

use super::{Problem, Result, State, access::Viewer};
use crate::metrics;

/// Metrics, in the text format of Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String)))]
pub async fn metrics(_: Viewer, parts: State) -> Result<Response> {
    let (status, pools) = parts.core.query(|core| (core.status(), core.pools())).await?;
    let text = parts.vitals.meters.render(&status, &pools).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

pub async fn count_answer(parts: State, response: Response) -> Response {
    parts.vitals.meters.count_answer(response.status().as_u16());
    response
}
