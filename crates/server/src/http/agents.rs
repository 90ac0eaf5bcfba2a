//! The routes that agents use, as [`wire`] lays them out.

use std::{io, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use muster_model::{FileId, Role, records::Digest};
use muster_protocol::wire;
use tokio_util::io::ReaderStream;

use super::{Problem, Result, State, access, body, query::Path};
use crate::{
    Parts,
    connections::Seat,
    files::Kind,
    link::{self, Peer},
};

pub async fn link(parts: State, Extension(seat): Extension<Arc<Seat>>, mut request: Request) -> Result<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let spoken = text(header::UPGRADE.as_str()).unwrap_or_default();
    if spoken != wire::LINK_PROTOCOL {
        return Err(Problem::invalid(format!(
            "the agent speaks {spoken:?}, and this server (Muster {}) speaks {:?}; upgrade the older of the two",
            crate::VERSION,
            wire::LINK_PROTOCOL
        )));
    }
    let credential = credential(headers)?;
    let token = text(wire::JOIN_TOKEN_HEADER).and_then(|token| token.parse().ok());
    let record = token.as_ref().and_then(|token| parts.tokens.find(token));
    let invited = record.is_some_and(|record| matches!(record.role, Role::Join | Role::Admin));
    let known = seat.excused(parts.core.query(move |core| core.node_with(credential).is_some())).await?;
    if invited || known {
        seat.take_for_link().map_err(Problem::unavailable)?;
    }

    let peer = Peer { link: parts.core.number_link(), credential, invited, token, known, seat: seat.clone() };
    let link = link::run(hyper::upgrade::on(&mut request), peer, parts.0.clone());
    parts.vitals.spawn_minor(seat.while_kept(link));
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, wire::LINK_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

pub async fn log(parts: State, request: Request) -> Result<StatusCode> {
    let node = node_name(&parts, credential(request.headers())?).await?;
    let lines = body::whole(request, "the log", body::CHUNK).await?;
    parts.records.write(move |store| store.append_node_log(&node, &String::from_utf8_lossy(&lines))).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn upload(parts: State, Path(id): Path<FileId>, headers: HeaderMap) -> Result<Response> {
    check_trusted(&parts, credential(&headers)?).await?;
    let problem = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Problem::not_found(format!("the server has no upload {id}")),
        _ => Problem::unreadable(&format!("the upload {id}"), &error),
    };
    let path = parts.files.fetch_in_turn(Kind::Upload, id.clone()).await.map_err(problem)?;
    download(&path, "application/x-tar").await.map_err(problem)
}

pub async fn download(path: &std::path::Path, content_type: &str) -> io::Result<Response> {
    let file = tokio::fs::File::open(path).await?;
    let length = file.metadata().await?.len();
    let headers = [(header::CONTENT_TYPE, content_type.to_owned()), (header::CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))).into_response())
}

pub fn credential(headers: &HeaderMap) -> Result<Digest> {
    Ok(Digest(muster_trust::sha256(access::bearer(headers)?.as_bytes())))
}

pub async fn node_name(parts: &Parts, credential: Digest) -> Result<String> {
    let name = parts.core.query(move |core| core.node_with(credential).map(|(_, name)| name.to_owned())).await?;
    name.ok_or_else(unknown_node)
}

/// For what a node that is being removed may no longer do.
pub async fn check_trusted(parts: &Parts, credential: Digest) -> Result<()> {
    parts.core.query(move |core| core.is_trusted(credential)).await?.then_some(()).ok_or_else(unknown_node)
}

pub fn unknown_node() -> Problem {
    Problem::unauthenticated("the server knows no node with this credential")
}
