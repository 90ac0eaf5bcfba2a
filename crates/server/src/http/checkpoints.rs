//! The routes by which agents save and restore checkpoints, as [`muster_protocol::checkpoints`] lays them out.

use std::{io, sync::Arc};

use axum::{
    Json,
    extract::Request,
    http::{HeaderMap, StatusCode},
};
use muster_core::{Core, Rejection, Shipment};
use muster_model::{AssignmentId, JobId, Size, TaskId, TaskIndex, checkpoints::Proposal, records::Digest};
use muster_protocol::checkpoints::{Part, Terms};

use super::{
    Problem, Result, State,
    agents::{credential, unknown_node},
    body,
    query::{Offset, Path, Query},
};
use crate::Parts;

const PROPOSAL: Size = Size(4096);
const CALLER: &str = "a node";

pub async fn terms(parts: State, Path(id): Path<AssignmentId>, headers: HeaderMap) -> Result<Json<Terms>> {
    terms_of(&parts, credential(&headers)?, id).await.map(Json)
}

pub async fn draft(
    parts: State,
    Path(id): Path<AssignmentId>,
    Query(Offset { offset }): Query<Offset>,
    request: Request,
) -> Result<StatusCode> {
    let Terms { task, limit, .. } = terms_of(&parts, credential(request.headers())?, id).await?;
    let limit = limit.ok_or_else(|| Problem::invalid("this job keeps its checkpoints in a store"))?;
    let (bytes, room) = body::chunk(&parts, request).await?;
    if offset.saturating_add(bytes.len() as u64) > limit.0 {
        return Err(Problem::too_large(format!("the checkpoint is over the server's limit of {limit}")));
    }
    let turn = parts.checkpoints.turn(task).await;
    let written = parts.checkpoints.with(move |shelves| (shelves.write_draft(id, offset, &bytes), turn, room).0);
    if written.await.map_err(unwritable)? { Ok(StatusCode::NO_CONTENT) } else { Err(incomplete()) }
}

pub async fn propose(parts: State, Path(id): Path<AssignmentId>, request: Request) -> Result<StatusCode> {
    let caller = credential(request.headers())?;
    let task = terms_of(&parts, caller, id).await?.task;
    let proposal = serde_json::from_slice(&body::whole(request, "the proposal", PROPOSAL).await?);
    let proposal = proposal.map_err(|error| Problem::invalid(format!("the proposal cannot be read: {error}")))?;
    // It keeps the task's turn to its end, even if the caller leaves.
    tokio::spawn(switch(parts.0, caller, id, task, proposal)).await.map_err(Problem::internal)??;
    Ok(StatusCode::NO_CONTENT)
}

/// The old archive goes only once the record that names the new one is durable.
async fn switch(parts: Arc<Parts>, caller: Digest, id: AssignmentId, task: TaskId, proposal: Proposal) -> Result<()> {
    let (archive, _turn) = (proposal.archive, parts.checkpoints.turn(task).await);
    let terms = terms_of(&parts, caller, id).await?;
    if terms.current.is_some_and(|current| current.id == archive.id) {
        return Ok(());
    }
    let is_here = terms.prefix.is_none();
    if is_here && !parts.checkpoints.with(move |shelves| shelves.shelve(id, task, archive)).await.map_err(unwritable)? {
        return Err(incomplete());
    }
    let answer = parts.core.request(CALLER, muster_core::Request::Checkpoint(id, proposal)).await?;
    let is_accepted = answer.is_ok();
    let tidied = parts.checkpoints.with(move |shelves| match is_accepted {
        true => shelves.keep_only(task, archive),
        false => shelves.remove(task, archive),
    });
    // During a backup the old one stays, until the task's next checkpoint or its end.
    if let Some(_turn) = parts.vault.turn_to_remove_now()
        && let Err(error) = tidied.await
    {
        tracing::warn!("cannot remove an old checkpoint of {task} for now: {error}");
    }
    answer.map(drop).map_err(|it| if matches!(it, Rejection::NotFound(_)) { unwanted() } else { it.into() })
}

pub async fn trouble(parts: State, Path(id): Path<AssignmentId>, request: Request) -> Result<StatusCode> {
    terms_of(&parts, credential(request.headers())?, id).await?;
    let cause = body::cause(request).await?;
    parts.core.request(CALLER, muster_core::Request::CheckpointTrouble(id, cause)).await??;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list(parts: State, Path(id): Path<AssignmentId>, headers: HeaderMap) -> Result<Json<Vec<Part>>> {
    ask(&parts, credential(&headers)?, id, move |core, _| core.checkpoint_parts(id)).await.map(Json)
}

pub async fn part(
    parts: State,
    Path((id, index, archive)): Path<(AssignmentId, TaskIndex, u64)>,
    Query(Offset { offset }): Query<Offset>,
    headers: HeaderMap,
) -> Result<Vec<u8>> {
    let find = move |core: &Core, job| Some((TaskId { job, index }, core.checkpoint_part(id, index)?));
    let (task, current) = ask(&parts, credential(&headers)?, id, find).await?;
    let missing = || Problem::not_found("the server does not have it");
    if current.id != archive {
        return Err(missing());
    }
    let _room = parts.shipments.room_for(body::CHUNK.0 as u32).await?;
    parts.checkpoints.with(move |shelves| shelves.read(task, current, offset)).await.map_err(|error| {
        if error.kind() == io::ErrorKind::NotFound { missing() } else { Problem::unreadable("the checkpoint", &error) }
    })
}

async fn terms_of(parts: &Parts, caller: Digest, id: AssignmentId) -> Result<Terms> {
    let limit = parts.checkpoints.limit;
    ask(parts, caller, id, move |core, _| core.checkpoint_terms(id, limit)).await
}

/// Only the node that has the assignment gets an answer.
async fn ask<T: Send + 'static>(
    parts: &Parts,
    caller: Digest,
    id: AssignmentId,
    question: impl FnOnce(&Core, JobId) -> Option<T> + Send + 'static,
) -> Result<T> {
    let answer = parts.core.query(move |core| match core.shipment(caller, id) {
        Shipment::Wanted(job, _) => question(core, job).ok_or_else(unwanted),
        Shipment::Unwanted => Err(unwanted()),
        Shipment::UnknownCredential => Err(unknown_node()),
    });
    answer.await?
}

fn unwanted() -> Problem {
    Problem::not_found("the task has ended, or is another attempt's").with(StatusCode::GONE)
}

fn incomplete() -> Problem {
    Problem::conflict("the checkpoint did not arrive whole")
}

fn unwritable(error: io::Error) -> Problem {
    let message = format!("the server cannot write the checkpoint: {error}");
    if error.kind() == crate::vault::AWAY { Problem::unavailable(message) } else { Problem::internal(message) }
}
