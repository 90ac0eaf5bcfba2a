//! The two halves of a session of `muster exec`.

use std::time::Duration;

use axum::{
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use muster_model::{JobId, TaskIndex};
use muster_protocol::exec::PROTOCOL;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::{
    Problem, Result, State,
    access::User,
    agents, jobs,
    query::{Path, Query},
    revocation::Pass,
    tasks,
};
use crate::{exec, news::Topic};

/// Less than a client waits.
const DIAL_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct OpenQuery {
    /// By default the job's only running task.
    task: Option<TaskIndex>,
}

/// A session beside a running task
///
/// For the job's owner or an admin, with the header `Upgrade: muster-exec/1`. docs/api.md gives the messages that follow.
#[utoipa::path(
    post,
    path = "/v1/jobs/{job}/exec",
    params(("Upgrade" = String, Header, pattern = "^muster-exec/1$")),
    responses((status = 101))
)]
pub async fn open(
    caller: User,
    parts: State,
    Path(id): Path<JobId>,
    Query(OpenQuery { task }): Query<OpenQuery>,
    mut request: Request,
) -> Result<Response> {
    let job = parts.records.read(move |view| {
        task.map(|index| tasks::find(view, id, index)).transpose()?;
        jobs::summary(view, id)
    });
    caller.may("exec in", &job.await?)?;
    check_protocol(&request)?;
    let pass = Pass::of(request.headers(), &parts).ok_or_else(|| Problem::unauthenticated("the token was revoked"))?;

    let (ticket, agent) = parts.execs.admit(&caller.name).map_err(Problem::conflict)?;
    parts.core.request(&caller.name, muster_core::Request::Exec { job: id, task, key: ticket.key.clone() }).await??;
    let Ok(Ok((agent, node))) = timeout(DIAL_DEADLINE, agent).await else {
        return Err(Problem::unavailable(format!("the task's node has not answered in {DIAL_DEADLINE:?}; try again")));
    };

    let (client, server) = (hyper::upgrade::on(&mut request), parts.0.clone());
    parts.vitals.spawn_minor(async move {
        let _held = (ticket, caller);
        let removed = async {
            let mut news = server.news.subscribe(Topic::Access);
            while agents::check_trusted(&server, node).await.is_ok() {
                news.changed().await;
            }
        };
        // Each end sees for itself that the session is over.
        tokio::select! {
            _ = exec::join(client, agent) => {}
            () = pass.revoked(&server) => {}
            () = removed => {}
        }
    });
    Ok(switch())
}

pub async fn answer(parts: State, Path(key): Path<String>, mut request: Request) -> Result<Response> {
    let node = agents::credential(request.headers())?;
    agents::check_trusted(&parts, node).await?;
    check_protocol(&request)?;
    if !parts.execs.hand_over(&key, (hyper::upgrade::on(&mut request), node)) {
        return Err(Problem::not_found("no client waits for this session").with(StatusCode::GONE));
    }
    Ok(switch())
}

fn check_protocol(request: &Request) -> Result<()> {
    match request.headers().get(header::UPGRADE) {
        Some(spoken) if spoken == PROTOCOL => Ok(()),
        _ => Err(Problem::invalid(format!("a session needs the header `Upgrade: {PROTOCOL}`"))),
    }
}

fn switch() -> Response {
    (StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)]).into_response()
}
