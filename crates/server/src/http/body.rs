//! Request bodies: bounded in size and in time.

use std::{
    io::{self, Read},
    time::Duration,
};

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    extract::Request,
    http::header,
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_model::Size;
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Problem, Result};

const SILENCE_DEADLINE: Duration = Duration::from_secs(60);
const DISCARD_DEADLINE: Duration = Duration::from_secs(30);

/// The rest of a body. If a handler leaves it, it is thrown away as it comes: to close the connection on a client that
/// is still sending would keep the refusal from it.
struct Rest(Option<BodyDataStream>);

impl Drop for Rest {
    fn drop(&mut self) {
        if let (Some(mut rest), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                let _ = timeout(DISCARD_DEADLINE, async { while let Some(Ok(_)) = rest.next().await {} }).await;
            });
        }
    }
}

pub async fn guard(request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| {
        let pieces = stream::unfold(Rest(Some(body.into_data_stream())), |mut rest| async move {
            let piece = match timeout(SILENCE_DEADLINE, rest.0.as_mut()?.next()).await {
                Ok(piece) => piece,
                Err(silence) => Some(Err(axum::Error::new(silence))),
            };
            if !matches!(piece, Some(Ok(_))) {
                rest.0 = None;
            }
            Some((piece?, rest))
        });
        Body::from_stream(pieces.fuse())
    })
}

/// Refuses a body that announces more than the limit. Gives the most that it can hold.
pub fn announced(request: &Request, what: &str, limit: Size) -> Result<u64> {
    match request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()) {
        Some(length) if length > limit.0 => Err(over(what, limit)),
        length => Ok(length.unwrap_or(limit.0)),
    }
}

pub async fn whole(request: Request, what: &str, limit: Size) -> Result<Bytes> {
    announced(&request, what, limit)?;
    let (mut pieces, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| Problem::unavailable(format!("{what} did not arrive whole: {error}")))?;
        if (bytes.len() + piece.len()) as u64 > limit.0 {
            return Err(over(what, limit));
        }
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes.into())
}

/// For a thread that may block.
pub fn reader(request: Request) -> impl Read + Send + 'static {
    let pieces = request.into_body().into_data_stream();
    SyncIoBridge::new(StreamReader::new(pieces.map_err(|error| io::Error::other(format!("it broke off: {error}")))))
}

fn over(what: &str, limit: Size) -> Problem {
    Problem::too_large(format!("{what} is over the limit of {limit}"))
}
