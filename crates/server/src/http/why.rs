//! `why`. The core explains what is under way. What has ended, and what went wrong before, is in the store.

use axum::Json;
use muster_model::{JobId, JobState, Outcome, Stream, TaskId, TaskIndex, TaskState};
use muster_protocol::api::{Example, Failures, Why};
use muster_store::{Attempt, JobSummary, Task, View};

use super::{
    Problem, Result, State,
    access::Viewer,
    jobs,
    logs::{self, Source},
    query::Path,
    tasks, why_gang,
};
use crate::output::{Packs, tail};

const CAUSES: usize = 10;
const ATTEMPTS_TOLD: usize = 10;

/// Explains the cluster
#[utoipa::path(get, path = "/v1/why", responses((status = 200, body = Why)))]
pub async fn cluster(_: Viewer, parts: State) -> Result<Json<Why>> {
    Ok(Json(parts.core.query(|core| core.why_cluster()).await?))
}

/// Explains a node
#[utoipa::path(get, path = "/v1/nodes/{name}/why", responses((status = 200, body = Why)))]
pub async fn node(_: Viewer, parts: State, Path(name): Path<String>) -> Result<Json<Why>> {
    parts.core.query(move |core| core.why_node(&name).map(Json).ok_or_else(|| Problem::no_node(&name))).await?
}

/// Explains a pool
#[utoipa::path(get, path = "/v1/pools/{name}/why", responses((status = 200, body = Why)))]
pub async fn pool(_: Viewer, parts: State, Path(name): Path<String>) -> Result<Json<Why>> {
    parts.core.query(move |core| core.why_pool(&name).map(Json).ok_or_else(|| Problem::no_pool(&name))).await?
}

/// Explains a job, ended or not
#[utoipa::path(get, path = "/v1/jobs/{job}/why", responses((status = 200, body = Why)))]
pub async fn job(_: Viewer, parts: State, Path(id): Path<JobId>) -> Result<Json<Why>> {
    let (under_way, packs) = (parts.core.query(move |core| core.why_job(id)).await?, parts.packs.clone());
    let why = parts.records.read_output(move |view| {
        let (job, spec) = (jobs::summary(view, id)?, jobs::spec(view, id)?);
        let (why, groups) = match spec.gang {
            Some(_) => (
                under_way.unwrap_or_else(|| why_gang::of_ended(&job, of_stored_job(&job).summary)),
                why_gang::failures(view, &job, &spec, CAUSES)?,
            ),
            None => (under_way.unwrap_or_else(|| of_stored_job(&job)), view.failures(id, None, CAUSES)?),
        };
        Ok(Json(Why { failures: failures(view, &packs, id, groups, spec.gang.is_some()), ..why }))
    });
    why.await
}

/// Explains a task, ended or not
#[utoipa::path(get, path = "/v1/jobs/{job}/tasks/{index}/why", responses((status = 200, body = Why)))]
pub async fn task(_: Viewer, parts: State, Path((job, index)): Path<(JobId, TaskIndex)>) -> Result<Json<Why>> {
    let id = TaskId { job, index };
    let (under_way, packs) = (parts.core.query(move |core| core.why_task(id)).await?, parts.packs.clone());
    let why = parts.records.read_output(move |view| {
        let (summary, task) = (jobs::summary(view, job)?, tasks::find(view, job, index)?);
        let why = under_way.unwrap_or_else(|| of_stored_task(&summary, &task));
        let groups = view.failures(job, Some(index), CAUSES)?;
        Ok(Json(Why { failures: failures(view, &packs, job, groups, summary.progress.gang.is_some()), ..why }))
    });
    why.await
}

/// It may not show as ended yet, while its end is being committed.
fn of_stored_job(JobSummary { id, progress, .. }: &JobSummary) -> Why {
    let (state, counts) = (progress.state, progress.counts);
    let summary = match muster_core::ended_reason(progress) {
        _ if !state.has_ended() => format!("job {id} is about to end"),
        Some(reason) if state == JobState::Canceled => format!("job {id} was {reason}"),
        Some(reason) => format!("job {id} {state}: {reason}"),
        None => format!("job {id} {state}"),
    };
    let early = progress.stopped_early;
    let tally = [
        ("succeeded", counts.succeeded - early),
        ("stopped early", early),
        ("failed", counts.failed),
        ("canceled", counts.canceled),
    ];
    let tally = tally.iter().filter(|(_, count)| *count > 0).map(|(word, count)| format!("{count} {word}"));
    let tally = format!("of its {} tasks: {}", counts.total(), tally.collect::<Vec<_>>().join(", "));
    let next = [
        (counts.failed > 0).then(|| format!("to list the failed tasks: muster job tasks {id} --state failed")),
        (state.has_ended() && state != JobState::Succeeded).then(|| to_retry(*id)),
    ];
    Why {
        summary,
        evidence: (state.has_ended() && counts.total() > 1).then_some(tally).into_iter().collect(),
        next: next.into_iter().flatten().collect(),
        failures: Vec::new(),
    }
}

fn of_stored_task(job: &JobSummary, task: &Task) -> Why {
    let (id, state) = (TaskId { job: job.id, index: task.index }, task.state);
    let summary = match (state, logs::chosen(task), &job.progress.canceled) {
        (TaskState::Canceled, _, Some(cause)) if job.progress.state == JobState::Failed => {
            format!("{id} was canceled, as its job failed: {cause}")
        }
        (TaskState::Canceled, _, Some(cause)) => format!("{id} was {cause}"),
        (TaskState::Failed, Some(attempt), _) => format!("{id} failed: {}", cause(attempt)),
        (TaskState::Succeeded, Some(attempt), _) if attempt.record.outcome == Outcome::StoppedEarly => {
            format!("{id} was {}", cause(attempt))
        }
        (TaskState::Succeeded, Some(attempt), _) => format!("{id} succeeded on node {:?}", attempt.node),
        _ => format!("{id} is {state}"),
    };
    let told = |attempt: &Attempt| {
        let Attempt { number, node, record } = attempt;
        let charge = match (record.charged, &record.reason) {
            (true, _) => "; it was the task's own failure",
            (false, Some(_)) => "; the task was not charged",
            (false, None) => "",
        };
        format!("attempt {number} on node {node:?}: {}{charge}", cause(attempt))
    };
    let latest = &task.attempts[task.attempts.len().saturating_sub(ATTEMPTS_TOLD)..];
    let next = [
        latest.last().map(|_| format!("to read its output: muster logs {} --task {}", job.id, task.index)),
        matches!(state, TaskState::Failed | TaskState::Canceled).then(|| to_retry(job.id)),
    ];
    Why {
        summary,
        evidence: latest.iter().map(told).collect(),
        next: next.into_iter().flatten().collect(),
        failures: Vec::new(),
    }
}

fn to_retry(job: JobId) -> String {
    format!("to run the job's failed and canceled tasks again: muster job retry {job}")
}

fn cause(attempt: &Attempt) -> String {
    attempt.record.reason.clone().unwrap_or_else(|| attempt.record.outcome.to_string())
}

fn failures(
    view: &View<'_>,
    packs: &Packs,
    job: JobId,
    groups: Vec<muster_store::Failures>,
    of_gang: bool,
) -> Vec<Failures> {
    // A task may have printed its secrets.
    let may_quote = !groups.is_empty() && jobs::spec(view, job).is_ok_and(|spec| spec.run.secrets.is_empty());
    let present = |muster_store::Failures { count, task, example }| {
        // Output that cannot be read hides no cause.
        let lines = |stream| last_lines(view, packs, job, &example, stream).inspect_err(Problem::log).ok();
        let mut lines = [Stream::Stderr, Stream::Stdout].into_iter().filter(|_| may_quote).filter_map(lines);
        let last_lines = lines.find(|lines| !lines.is_empty()).unwrap_or_default();
        Failures {
            cause: cause(&example),
            outcome: example.record.outcome,
            count,
            example: Example { task, attempt: example.number, node: example.node, last_lines },
            of_gang,
        }
    };
    groups.into_iter().map(present).collect()
}

fn last_lines(view: &View<'_>, packs: &Packs, job: JobId, attempt: &Attempt, stream: Stream) -> Result<Vec<String>> {
    let source = Source::of(view, job, Some(attempt), stream)?;
    Ok(tail::last_lines(&source.page(view, packs, source.length().saturating_sub(tail::BYTES))?))
}
