//! What every request passes first: the limits on its headers, on its holder's connections, and on their memory.
//!
//! This only counts. What a caller may do is decided by each route.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    Extension,
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use muster_model::{Size, records::Digest};
use muster_protocol::wire;
use muster_trust::Token;

use super::{Problem, Result, State, access, agents, body};
use crate::{
    Parts,
    connections::{Charge, Holder, Seat},
};

const HEAD: Size = Size(32 << 10);
const MOST_HEADERS: usize = 100;
/// A body of up to this size is not counted, so a holder at its limit can still ask for the status, or cancel a job.
const SMALL_BYTES: u64 = 64 << 10;
/// A larger body is a stream, of which no more than this is in memory.
const LARGE_BYTES: u64 = 4 << 20;

pub async fn guard(parts: State, Extension(seat): Extension<Arc<Seat>>, request: Request, next: Next) -> Response {
    let incoming = weight(request.body());
    let request = body::paced(request, seat.idle_timeout());
    let answer = async {
        check_head(request.uri(), request.headers())?;
        if seat.holder().is_none()
            && let Some(holder) = holder_of(&parts, &seat, request.uri().path(), request.headers()).await
        {
            seat.take_for(holder).map_err(Problem::unavailable)?;
        }
        let charge = |bytes| if bytes > 0 { seat.charge(bytes).map_err(Problem::unavailable) } else { Ok(None) };
        let (is_reading, received) = (request.method().is_safe(), charge(incoming)?);
        let response = next.run(request).await;
        drop(received);
        // An answer that tells of a change is never taken back.
        Ok::<_, Problem>(match charge(if is_reading { weight(response.body()) } else { 0 })? {
            Some(charge) => response.map(|body| Body::new(Charged { body, charge: Arc::new(charge) })),
            None => response,
        })
    };
    answer
        .await
        .unwrap_or_else(|refusal| ([(header::CONNECTION, HeaderValue::from_static("close"))], refusal).into_response())
}

fn check_head(uri: &Uri, headers: &HeaderMap) -> Result<()> {
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    let bytes = target + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
    let cause = if bytes as u64 > HEAD.0 {
        format!("the request's address and headers are over the limit of {HEAD}")
    } else if headers.len() > MOST_HEADERS {
        format!("the request is over the limit of {MOST_HEADERS} headers")
    } else {
        return Ok(());
    };
    Err(Problem::too_large(cause).with(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE))
}

/// A link takes its own kind of seat.
async fn holder_of(parts: &Parts, seat: &Seat, path: &str, headers: &HeaderMap) -> Option<Holder> {
    let secret = access::bearer(headers).ok().filter(|_| path != wire::LINK_PATH)?;
    let hash = Digest(muster_trust::sha256(secret.as_bytes()));
    match (path.split('/').collect::<Vec<_>>().as_slice(), secret.parse::<Token>()) {
        (["", "agent", _, "machines", name, ..], Ok(token)) => {
            parts.machines.invitations.is_for(name, &token).then_some(Holder::Node(hash))
        }
        (["", "agent", ..], _) => seat.excused(agents::node_name(parts, hash)).await.ok().map(|_| Holder::Node(hash)),
        (_, Ok(token)) => parts.tokens.find(&token).map(|_| Holder::Token(Digest(token.hash()))),
        (_, Err(_)) => parts.sessions.token_of(secret).map(Holder::Token),
    }
}

fn weight(body: &Body) -> u64 {
    match body.size_hint().exact() {
        Some(..=SMALL_BYTES) => 0,
        length => length.unwrap_or(LARGE_BYTES).min(LARGE_BYTES),
    }
}

/// The charge goes along with the bytes, which outlive the body in the connection's buffer.
struct Charged {
    body: Body,
    charge: Arc<Charge>,
}

struct Piece(Bytes, #[expect(dead_code, reason = "held until it is dropped")] Arc<Charge>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl HttpBody for Charged {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        frame.map_ok(|frame| frame.map_data(|bytes| Bytes::from_owner(Piece(bytes, self.charge.clone()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
