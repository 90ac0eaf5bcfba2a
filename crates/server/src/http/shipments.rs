//! The route by which agents ship an attempt's streams.

use axum::{Json, extract::Request, http::StatusCode};
use bytes::Bytes;
use muster_core::Shipment;
use muster_model::{
    AssignmentId, Stream,
    metrics::{self, Point},
};
use muster_protocol::wire;
use muster_store::StreamId;

use super::{
    Problem, Result, State,
    agents::{credential, unknown_node},
    body,
    query::{Offset, Path, Query},
};
use crate::{Parts, blocking::blocking, output::Shipped};

pub async fn output(
    parts: State,
    Path((assignment, stream)): Path<(AssignmentId, Stream)>,
    Query(Offset { offset }): Query<Offset>,
    request: Request,
) -> Result<Json<wire::Stored>> {
    let unwanted = || Problem::not_found("the server wants no more of this output").with(StatusCode::GONE);
    let credential = credential(request.headers())?;
    let stream = match parts.core.query(move |core| core.shipment(credential, assignment)).await? {
        Shipment::Wanted(job, assignment) => StreamId { job, assignment, stream },
        Shipment::Unwanted => return Err(unwanted()),
        Shipment::UnknownCredential => return Err(unknown_node()),
    };
    let (mut bytes, room) = body::chunk(&parts, request).await?;
    if stream.stream == Stream::Metrics {
        bytes = take_metrics(&parts, stream, offset, bytes).await?;
    }
    match parts.shipments.store(stream, offset, bytes, room).await? {
        Shipped::Stored(length) => Ok(Json(wire::Stored { length })),
        Shipped::JobDeleted => Err(unwanted()),
        Shipped::Failed(cause) => Err(Problem::unavailable(format!("the server {cause}"))),
    }
}

/// Stores all that follows from a chunk of an attempt's metrics, and gives the part of it that is to be stored next. In
/// that order a crash loses nothing, since the agent then sends the chunk again.
async fn take_metrics(parts: &Parts, stream: StreamId, offset: u64, chunk: Bytes) -> Result<Bytes> {
    let StreamId { job, assignment, .. } = stream;
    let lines = chunk.slice(..whole_lines(&chunk));
    let next =
        parts.core.query(move |core| core.next_rung(assignment).map(|(rule, next)| (rule.clone(), next))).await?;
    let text = lines.clone();
    let (latest, readings) = blocking(move || {
        let (mut latest, mut readings) = (Point::new(), Vec::new());
        for point in metrics::stored(&text) {
            readings.extend(next.as_ref().and_then(|(rule, _)| rule.reading(&point)));
            metrics::merge(&mut latest, point);
        }
        // Most chunks lie between two rungs, and need not wait for a commit.
        let is_due = next.is_some_and(|(rule, next)| readings.iter().any(|it| rule.rung_of(it) >= Some(next)));
        (latest, is_due.then_some(readings))
    })
    .await;
    if let Some(readings) = readings {
        parts.core.request("", muster_core::Request::Judge(assignment, readings)).await??;
    }
    let reach = offset.saturating_add(lines.len() as u64);
    let stored = parts.records.write(move |store| store.update_metrics(job, assignment, reach, latest)).await;
    stored.map_err(|error| Problem::unavailable(format!("the server cannot write to the database: {error}")))?;
    Ok(lines)
}

/// Bytes without any line's end are what a keeper was writing when it was killed.
pub fn whole_lines(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte == b'\n').map_or(bytes.len(), |last| last + 1)
}
