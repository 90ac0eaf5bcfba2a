//! The routes of a machine's start-up script, as [`muster_protocol::boot`] lays them out.

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use muster_trust::Token;

use super::{Problem, Result, State, access, agents, body, query::Path};
use crate::{Parts, machines::Program};

pub async fn agent(parts: State, Path(name): Path<String>, headers: HeaderMap) -> Result<Response> {
    let program = program(&parts, &name, &headers).await?;
    let file = agents::download(&program.path, "application/octet-stream").await;
    file.map_err(|error| Problem::unreadable("the agent's program", &error))
}

pub async fn sha256(parts: State, Path(name): Path<String>, headers: HeaderMap) -> Result<String> {
    Ok(program(&parts, &name, &headers).await?.sha256 + "\n")
}

pub async fn failure(parts: State, Path(name): Path<String>, request: Request) -> Result<StatusCode> {
    admit(&parts, &name, request.headers()).await?;
    parts.core.boot_failed(name, body::cause(request).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn program(parts: &Parts, name: &str, headers: &HeaderMap) -> Result<Program> {
    admit(parts, name, headers).await?;
    parts.machines.program_of(name).await.map_err(Problem::internal)
}

async fn admit(parts: &Parts, name: &str, headers: &HeaderMap) -> Result<()> {
    let token = access::bearer(headers)?.parse::<Token>().map_err(Problem::unauthenticated)?;
    if !parts.machines.invitations.is_for(name, &token) {
        return Err(Problem::unauthenticated(format!("this is not the token of machine {name:?}")));
    }
    let machine = name.to_owned();
    if !parts.core.query(move |core| core.expects_machine(&machine)).await? {
        return Err(Problem::not_found(format!("machine {name:?} has been given up")).with(StatusCode::GONE));
    }
    Ok(())
}
