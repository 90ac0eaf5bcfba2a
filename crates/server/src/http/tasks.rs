//! A job's tasks: by index, and in the order of their ends.

use std::{collections::BTreeMap, io, time::Duration};

use axum::Json;
use muster_model::{
    JobId, JobSpec, Stream, TaskId, TaskIndex, TaskState,
    exit::{Status, Usage},
    limits,
};
use muster_protocol::api;
use muster_store::{Attempt, EndedTask, JobSummary, Task, View};
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::{
    Problem, Result, State,
    access::Viewer,
    jobs,
    query::{Limit, Path, Query, WaitMs},
    source::Source,
};
use crate::{
    files::{Files, Parameters},
    news::{self, Topic},
    output::Packs,
};

/// A client that follows a fast job gets the ends of this long in one answer.
const GATHER: Duration = Duration::from_millis(20);
/// Of output in a page of progress, and of parameters in a page of tasks.
pub const PAGE_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuery {
    state: Option<TaskState>,
    after: Option<TaskIndex>,
    #[param(inline)]
    limit: Limit,
}

/// A job's tasks with their attempts, by index
///
/// A page leaves `params` out once they pass 4 MiB.
#[utoipa::path(get, path = "/v1/jobs/{job}/tasks", responses((status = 200, body = Vec<api::Task>)))]
pub async fn list(
    _: Viewer,
    parts: State,
    Path(id): Path<JobId>,
    Query(query): Query<ListQuery>,
) -> Result<Json<Vec<api::Task>>> {
    let files = parts.files.clone();
    let page = parts.records.read(move |view| {
        let (job, spec) = (jobs::summary(view, id)?, jobs::spec(view, id)?);
        let tasks = view.tasks(&job, &spec.indexes, query.state, query.after, query.limit.0)?;
        let mut tasks = tasks.into_iter().map(present).collect::<Vec<_>>();
        add_params(&mut tasks, &spec, &files);
        Ok(Json(tasks))
    });
    page.await
}

/// One task
#[utoipa::path(get, path = "/v1/jobs/{job}/tasks/{index}", responses((status = 200, body = api::Task)))]
pub async fn show(_: Viewer, parts: State, Path((id, index)): Path<(JobId, TaskIndex)>) -> Result<Json<api::Task>> {
    let files = parts.files.clone();
    let task = parts.records.read(move |view| {
        let mut task = present(find(view, id, index)?);
        add_params(std::slice::from_mut(&mut task), &jobs::spec(view, id)?, &files);
        Ok(Json(task))
    });
    task.await
}

pub fn find(view: &View<'_>, id: JobId, index: TaskIndex) -> Result<Task> {
    view.task(&jobs::summary(view, id)?, index)?
        .ok_or_else(|| Problem::not_found(format!("job {id} has no task {index}")))
}

/// The attempt whose result is the task's, or else the newest.
pub fn chosen(task: &Task) -> Option<&Attempt> {
    task.attempts.iter().find(|attempt| Some(attempt.number) == task.result).or(task.attempts.last())
}

/// The one of this number, or without one the [`chosen`].
pub fn attempt(job: JobId, task: &Task, number: Option<u32>) -> Result<Option<&Attempt>> {
    let Some(number) = number else { return Ok(chosen(task)) };
    let missing = || Problem::not_found(format!("{} has no attempt {number}", TaskId { job, index: task.index }));
    task.attempts.iter().find(|attempt| attempt.number == number).map(Some).ok_or_else(missing)
}

/// A table that cannot be read hides no task: its attempts are what say so.
fn add_params(tasks: &mut [api::Task], spec: &JobSpec, files: &Files) {
    let mut fill = || -> io::Result<()> {
        let (mut parameters, mut bytes) = (Parameters::of(spec, files)?, 0);
        for task in &mut *tasks {
            task.params = parameters.at(task.index)?.into_iter().collect();
            bytes += task.params.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
            if bytes > PAGE_BYTES {
                break;
            }
        }
        Ok(())
    };
    if let (Err(error), Some(id)) = (fill(), &spec.table) {
        tracing::warn!("cannot read the table {id}: {error}");
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct ProgressQuery {
    /// A `sequence`.
    after: u64,
    #[param(inline)]
    limit: Limit,
    #[param(inline)]
    wait_ms: WaitMs,
}

/// A job, and its tasks in the order of their ends
///
/// Each stream of up to 4 KiB comes along. A page ends early at 4 MiB of output, so go by its `more`. `wait_ms` waits
/// until a task has ended, or the job has ended or is held; a page that is not full then gathers ends for 20 ms more.
#[utoipa::path(get, path = "/v1/jobs/{job}/progress", responses((status = 200, body = api::Progress)))]
pub async fn progress(
    _: Viewer,
    parts: State,
    Path(id): Path<JobId>,
    Query(query): Query<ProgressQuery>,
) -> Result<Json<api::Progress>> {
    let deadline = query.wait_ms.deadline();
    let [mut settled, mut ends] = [Topic::Settled(id), Topic::TaskEnded(id)].map(|topic| parts.news.subscribe(topic));
    while Instant::now() < deadline {
        let standing =
            parts.records.read(move |view| Ok::<_, Problem>((jobs::summary(view, id)?, view.last_sequence(id)?)));
        let (job, last) = standing.await?;
        let waiting = last.saturating_sub(query.after);
        if news::is_settled(job.progress.state) || waiting >= query.limit.0 as u64 {
            break;
        }
        if waiting > 0 {
            news::wait([&mut settled], deadline.min(Instant::now() + GATHER)).await;
            break;
        }
        news::wait([&mut settled, &mut ends], deadline).await;
    }
    let packs = parts.packs.clone();
    let (job, ended, more) = parts.records.read_output(move |view| ended_page(view, &packs, id, &query)).await?;
    let job = parts.core.query(|core| jobs::present(job, core)).await?;
    Ok(Json(api::Progress { job, ended, more }))
}

fn ended_page(
    view: &View<'_>,
    packs: &Packs,
    id: JobId,
    query: &ProgressQuery,
) -> Result<(JobSummary, Vec<api::EndedTask>, bool)> {
    let job = jobs::summary(view, id)?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    for task in view.ended_tasks(id, query.after, query.limit.0)? {
        let task = present_ended(view, packs, id, task)?;
        bytes +=
            [&task.stdout, &task.stderr].into_iter().flat_map(|out| &out.base64).map(|all| all.0.len()).sum::<usize>();
        page.push(task);
        if bytes > PAGE_BYTES {
            break;
        }
    }
    let more = page.last().map_or(query.after, |task| task.sequence) < view.last_sequence(id)?;
    Ok((job, page, more))
}

fn present_ended(view: &View<'_>, packs: &Packs, job: JobId, task: EndedTask) -> Result<api::EndedTask> {
    let source = |stream| Source::of(view, job, task.attempt.as_ref(), stream);
    let captured = |stream| -> Result<_> {
        let source = source(stream)?;
        // If the pack cannot be read, the log route says why, and the feed goes on.
        let small = (source.length() <= limits::INLINE_OUTPUT.0).then(|| source.page(view, packs, 0).ok());
        Ok(api::Captured { bytes: source.length(), base64: small.flatten().map(api::Base64) })
    };
    Ok(api::EndedTask {
        sequence: task.sequence,
        index: task.index,
        state: task.state,
        stdout: captured(Stream::Stdout)?,
        stderr: captured(Stream::Stderr)?,
        outputs_bytes: source(Stream::Outputs)?.length(),
        attempt: task.attempt.map(present_attempt),
    })
}

fn present(task: Task) -> api::Task {
    let attempts = task.attempts.into_iter().map(present_attempt).collect();
    let checkpoint = task.checkpoint.map(|it| api::Checkpoint {
        attempt: it.attempt,
        saved: it.saved.into(),
        files: it.archive.files,
        bytes: it.archive.bytes,
        location: it.prefix.map(|prefix| format!("{prefix}{}", it.archive.file_name())),
    });
    api::Task {
        index: task.index,
        checkpoint,
        state: task.state,
        params: BTreeMap::new(),
        result: task.result,
        attempts,
    }
}

fn present_attempt(Attempt { number, node, record }: Attempt) -> api::Attempt {
    // Only a process that was seen to end has been measured.
    let usage = record.status.map(|_| record.usage);
    api::Attempt {
        number,
        node,
        outcome: record.outcome,
        exit_code: if let Some(Status::Code(code)) = record.status { Some(code) } else { None },
        signal: if let Some(Status::Signal(signal)) = record.status { Some(signal) } else { None },
        charged: record.charged,
        reason: record.reason,
        started: record.started.map(Into::into),
        elapsed_seconds: usage.map(|usage| usage.elapsed_us as f64 / 1e6),
        cpu_seconds: usage.filter(Usage::is_whole).map(|usage| usage.cpu_us as f64 / 1e6),
        peak_memory_bytes: usage.filter(Usage::is_whole).map(|usage| usage.peak_memory.0),
    }
}
