//! Sending a backup.

use std::io;

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{Problem, Result, State, access::Admin, openapi::files::Binary};
use crate::{backup::Backup, blocking::blocking};

const PIECE_BYTES: usize = 256 << 10;

/// The whole cluster as a tar archive, for `muster restore`
///
/// It holds the authority's key. The answer begins once the database has been copied.
#[utoipa::path(
    get,
    path = "/v1/backup",
    responses((status = 200, body = Binary, content_type = "application/x-tar"))
)]
pub async fn backup(caller: Admin, parts: State) -> Result<Response> {
    let (kept, own) = (parts.vault.keep_all().await, parts.0.clone());
    let backup = blocking(move || Backup::begin(&own.host.folder, &own.records.store(), own.vault.clone(), kept)).await;
    let backup = backup.map_err(|error| Problem::internal(format!("the server cannot make a backup: {error:#}")))?;
    tracing::info!("sending a backup to {}", caller.name);

    let (sink, pieces) = tokio::io::duplex(PIECE_BYTES);
    let sink = SyncIoBridge::new(sink);
    let writing = tokio::task::spawn_blocking(move || backup.write(sink));
    // The status has been sent, so all that is left after an error is to break off.
    let ending = stream::once(async move {
        // The server counts as busy until here.
        let (written, _caller) = (writing.await, caller);
        let error = written.map_err(anyhow::Error::from).flatten().err()?;
        tracing::warn!("a backup failed: {error:#}");
        Some(Err(io::Error::other(error)))
    });
    let body = ReaderStream::with_capacity(pieces, PIECE_BYTES).chain(ending.filter_map(std::future::ready));
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], Body::from_stream(body)).into_response())
}
