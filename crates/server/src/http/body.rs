//! Request bodies: bounded in size and in time.

use std::{fs::File, io, time::Duration};

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    extract::Request,
    http::header,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use muster_model::Size;
use muster_protocol::wire;
use tokio::{
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter},
    time::{Instant, timeout},
};

use super::{Problem, Result};
use crate::{Parts, blocking::blocking, connections::Pace, output::Room};

pub const CHUNK: Size = Size(wire::MAX_CHUNK_BYTES as u64);
const CAUSE: Size = Size(4096);
const DISCARD_DEADLINE: Duration = Duration::from_secs(30);
/// For how long a chunk that is still arriving may keep others from the memory that they share.
const ROOM_DEADLINE: Duration = Duration::from_secs(1);
const SPOOL_BUFFER_BYTES: usize = 256 << 10;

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

/// Makes the body end in an error if it stalls or drips.
pub fn paced(request: Request, patience: Duration) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| {
        let start = (Rest(Some(body.into_data_stream())), Pace::new(patience));
        let pieces = stream::unfold(start, |(mut rest, mut pace)| async move {
            let asked = Instant::now();
            let piece = match timeout(pace.patience(), rest.0.as_mut()?.next()).await {
                Ok(piece) => piece,
                Err(_) => Some(Err(axum::Error::new(pace.exceeded()))),
            };
            match &piece {
                Some(Ok(bytes)) => pace.moved(bytes.len(), asked.elapsed()),
                _ => rest.0 = None,
            }
            Some((piece?, (rest, pace)))
        });
        Body::from_stream(pieces.fuse())
    })
}

/// Refuses a body that announces more than the limit. Gives the most that it can hold.
fn announced(request: &Request, what: &str, limit: Size) -> Result<u64> {
    match request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()) {
        Some(length) if length > limit.0 => Err(over(what, limit)),
        length => Ok(length.unwrap_or(limit.0)),
    }
}

pub async fn whole(request: Request, what: &str, limit: Size) -> Result<Bytes> {
    announced(&request, what, limit)?;
    let mut bytes = Vec::new();
    gather(&mut request.into_body().into_data_stream(), &mut bytes, what, limit).await?;
    Ok(bytes.into())
}

/// Why something failed on a machine. It ends up in events and terminals.
pub async fn cause(request: Request) -> Result<String> {
    let bytes = whole(request, "the cause", CAUSE).await?;
    Ok(String::from_utf8_lossy(&bytes).replace(char::is_control, " ").trim().to_owned())
}

/// The whole body in a file with no name, so that no thread or turn waits for a client. It stops once it is past the
/// limit, which the file's reader is to refuse.
pub async fn spooled(parts: &Parts, request: Request, what: &str, limit: Size) -> Result<File> {
    announced(&request, what, limit)?;
    Ok(spool(parts, Vec::new(), request.into_body().into_data_stream(), what, limit).await?.into_std().await)
}

/// A node's chunk, with its room in memory. One that is slow gives the room back, and waits on the disk.
pub async fn chunk(parts: &Parts, request: Request) -> Result<(Bytes, Room)> {
    const WHAT: &str = "the chunk";
    let most = announced(&request, WHAT, CHUNK)? as u32;
    let room = parts.shipments.room_for(most).await?;
    let (mut pieces, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    if let Ok(gathered) = timeout(ROOM_DEADLINE, gather(&mut pieces, &mut bytes, WHAT, CHUNK)).await {
        return gathered.map(|()| (bytes.into(), room));
    }
    drop(room);
    let mut file = spool(parts, bytes, pieces, WHAT, CHUNK).await?;
    let (room, mut bytes) = (parts.shipments.room_for(most).await?, Vec::new());
    match file.read_to_end(&mut bytes).await.map_err(|error| Problem::unreadable(WHAT, &error))? {
        length if length as u64 > CHUNK.0 => Err(over(WHAT, CHUNK)),
        _ => Ok((bytes.into(), room)),
    }
}

async fn gather(pieces: &mut BodyDataStream, bytes: &mut Vec<u8>, what: &str, limit: Size) -> Result<()> {
    while let Some(piece) = next(pieces, what).await? {
        if (bytes.len() + piece.len()) as u64 > limit.0 {
            return Err(over(what, limit));
        }
        bytes.extend_from_slice(&piece);
    }
    Ok(())
}

async fn spool(
    parts: &Parts,
    start: Vec<u8>,
    mut pieces: BodyDataStream,
    what: &str,
    limit: Size,
) -> Result<tokio::fs::File> {
    let unwritable = |error: io::Error| Problem::internal(format!("cannot store {what}: {error}"));
    let files = parts.files.clone();
    let mut file = tokio::fs::File::from(blocking(move || files.scratch()).await.map_err(unwritable)?);
    file.set_max_buf_size(SPOOL_BUFFER_BYTES);
    let mut file = BufWriter::with_capacity(SPOOL_BUFFER_BYTES, file);
    let (mut piece, mut length) = (Some(Bytes::from(start)), 0);
    while let Some(mut bytes) = piece {
        length += bytes.len() as u64;
        file.write_all_buf(&mut bytes).await.map_err(unwritable)?;
        drop(bytes);
        piece = if length > limit.0 { None } else { next(&mut pieces, what).await? };
    }
    file.flush().await.map_err(unwritable)?;
    file.rewind().await.map_err(unwritable)?;
    Ok(file.into_inner())
}

async fn next(pieces: &mut BodyDataStream, what: &str) -> Result<Option<Bytes>> {
    let piece = pieces.next().await.transpose();
    piece.map_err(|error| Problem::unavailable(format!("{what} did not arrive whole: {error}")))
}

fn over(what: &str, limit: Size) -> Problem {
    Problem::too_large(format!("{what} is over the limit of {limit}"))
}
