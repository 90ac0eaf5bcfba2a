//! Reading what an attempt left: its logs, and the archive of its outputs.

use std::io;

use axum::{
    body::Body,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use muster_model::{AssignmentId, JobId, Outcome, Stream, TaskId, TaskIndex, TaskState};
use muster_protocol::api;
use muster_store::View;
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::{
    Problem, Result, State,
    access::Viewer,
    openapi::files::Binary,
    query::{Path, Query, WaitMs},
    source::Source,
    tasks,
};
use crate::{
    news::{self, Topic},
    output::Packs,
};

#[derive(Clone, Copy, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct PageQuery {
    /// By default the attempt whose result is the task's, or else the newest.
    attempt: Option<u32>,
    offset: u64,
    #[param(inline)]
    wait_ms: WaitMs,
}

struct Page {
    attempt: Option<(u32, AssignmentId)>,
    bytes: Vec<u8>,
    complete: bool,
    length: u64,
}

/// Up to 4 MiB of an attempt's output
///
/// `wait_ms` waits until there are any bytes, or none can come.
#[utoipa::path(
    get,
    path = "/v1/jobs/{job}/tasks/{index}/logs/{stream}",
    params(("stream" = String, Path, pattern = "^(stdout|stderr)$")),
    responses((status = 200, body = Binary, content_type = "application/octet-stream", headers(
        ("Muster-Attempt" = u32, description = "The attempt that the bytes belong to; absent before the first"),
        ("Muster-Complete" = bool, description = "Whether no byte can follow this page"),
        ("Muster-Length" = u64, description = "How many bytes the log has so far"),
    )))
)]
pub async fn page(
    _: Viewer,
    parts: State,
    Path((job, index, stream)): Path<(JobId, TaskIndex, String)>,
    Query(query): Query<PageQuery>,
) -> Result<Response> {
    let Ok(stream @ (Stream::Stdout | Stream::Stderr)) = stream.parse() else {
        return Err(Problem::not_found(format!("there is no log {stream:?}; there are stdout and stderr")));
    };
    let (task, deadline) = (TaskId { job, index }, query.wait_ms.deadline());
    let [mut settled, mut changes] = [Topic::Settled(job), Topic::Task(task)].map(|topic| parts.news.subscribe(topic));
    let (mut followed, mut output) = (None, None);
    loop {
        let packs = parts.packs.clone();
        let page = parts.records.read_output(move |view| read_page(view, &packs, task, stream, query)).await?;
        if page.complete || !page.bytes.is_empty() || Instant::now() >= deadline {
            return Ok(page.into_response());
        }
        if followed == page.attempt {
            news::wait([&mut settled, &mut changes].into_iter().chain(&mut output), deadline).await;
        } else {
            // Read once more, as bytes may have come before this subscription.
            followed = page.attempt;
            output = followed.map(|(_, assignment)| parts.news.subscribe(Topic::Output(assignment)));
        }
    }
}

fn read_page(view: &View<'_>, packs: &Packs, id: TaskId, stream: Stream, query: PageQuery) -> Result<Page> {
    let task = tasks::find(view, id.job, id.index)?;
    let attempt = tasks::attempt(id.job, &task, query.attempt)?;
    let source = Source::of(view, id.job, attempt, stream)?;
    let bytes = source.page(view, packs, query.offset)?;
    let ended = attempt.map_or(task.state != TaskState::Pending, |attempt| attempt.record.outcome != Outcome::Running);
    Ok(Page {
        attempt: attempt.map(|attempt| (attempt.number, attempt.record.assignment)),
        complete: ended && query.offset.saturating_add(bytes.len() as u64) >= source.length(),
        length: source.length(),
        bytes,
    })
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let complete = if self.complete { "true" } else { "false" };
        let attempt = self.attempt.map(|(number, _)| [(api::ATTEMPT_HEADER, HeaderValue::from(number))]);
        ([(api::COMPLETE_HEADER, complete)], [(api::LENGTH_HEADER, self.length)], attempt, self.bytes).into_response()
    }
}

/// The files that a task's `outputs` kept, as a tar archive
#[utoipa::path(
    get,
    path = "/v1/jobs/{job}/tasks/{index}/outputs",
    responses((status = 200, body = Binary, content_type = "application/x-tar"))
)]
pub async fn outputs(caller: Viewer, parts: State, Path((job, index)): Path<(JobId, TaskIndex)>) -> Result<Response> {
    let source = parts
        .records
        .read(move |view| Source::of(view, job, tasks::chosen(&tasks::find(view, job, index)?), Stream::Outputs));
    let source = source.await?;
    let length = source.length();
    if length == 0 {
        return Err(Problem::not_found(format!("{} has kept no outputs", TaskId { job, index })));
    }
    // The caller goes along, so that the server counts as busy until the last page.
    let pages = stream::try_unfold((0, caller), move |(offset, caller)| {
        let (parts, source) = (parts.clone(), source.clone());
        async move {
            if offset == length {
                return Ok(None);
            }
            let packs = parts.packs.clone();
            let page = parts.records.read_output(move |view| source.page(view, &packs, offset)).await;
            let page = page.inspect_err(Problem::log).ok().filter(|page| !page.is_empty());
            // The status has been sent, so all that is left is to break off.
            let page = page.ok_or(io::ErrorKind::UnexpectedEof)?;
            let next = offset + page.len() as u64;
            io::Result::Ok(Some((page, (next, caller))))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static("application/x-tar")),
        (header::CONTENT_LENGTH, HeaderValue::from(length)),
    ];
    Ok((headers, Body::from_stream(pages)).into_response())
}
