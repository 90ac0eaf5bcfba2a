//! Metrics: as a job's results, and as one attempt's series.

use axum::Json;
use muster_model::{
    JobId, JobSpec, Outcome, Stream, TaskIndex,
    metrics::{self, Point},
    records::StopCause,
};
use muster_protocol::api;
use muster_store::{Attempt, View};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Problem, Result, State,
    access::Viewer,
    jobs,
    query::{Limit, Path, Query},
    shipments::whole_lines,
    source::Source,
    tasks::{self, PAGE_BYTES},
};
use crate::files::Parameters;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuery {
    after: Option<TaskIndex>,
    #[param(inline)]
    limit: Limit,
}

/// The parameters and latest metrics of a job's tasks, by index
///
/// A page ends early at 4 MiB, so go by its `more`.
#[utoipa::path(get, path = "/v1/jobs/{job}/results", responses((status = 200, body = api::Results)))]
pub async fn list(
    _: Viewer,
    parts: State,
    Path(id): Path<JobId>,
    Query(query): Query<ListQuery>,
) -> Result<Json<api::Results>> {
    let files = parts.files.clone();
    let page = parts.records.read(move |view| {
        let (job, spec) = (jobs::summary(view, id)?, jobs::spec(view, id)?);
        let unreadable = |error| Problem::unreadable(&format!("the `each` file of job {id}"), &error);
        let mut parameters = Parameters::of(&spec, &files).map_err(unreadable)?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for task in view.tasks(&job, &spec.indexes, None, query.after, query.limit.0)? {
            let attempt = tasks::chosen(&task);
            let row = api::ResultRow {
                index: task.index,
                state: task.state,
                attempt: attempt.map(|attempt| attempt.number),
                stopped_early: attempt.map_or(Ok(None), |attempt| why_stopped_early(view, &spec, attempt))?,
                params: parameters.at(task.index).map_err(unreadable)?.into_iter().collect(),
                metrics: latest_up_to(view, id, &task.attempts, attempt.map_or(0, |it| it.number))?,
            };
            bytes += serde_json::to_vec(&row).map_or(0, |json| json.len());
            rows.push(row);
            if bytes > PAGE_BYTES {
                break;
            }
        }
        let more = rows.last().is_some_and(|row| Some(row.index) != spec.indexes.at(spec.indexes.count() - 1));
        Ok(Json(api::Results { parameters: parameters.names(), rows, more }))
    });
    page.await
}

/// An attempt that resumes from a checkpoint need not report again what an earlier one did.
fn latest_up_to(view: &View<'_>, job: JobId, attempts: &[Attempt], number: u32) -> Result<Point> {
    let mut latest = Point::new();
    for attempt in attempts.iter().rev().filter(|attempt| attempt.number <= number) {
        let mut earlier = view.latest_metrics(job, attempt.record.assignment)?;
        earlier.retain(|name, _| !latest.contains_key(name));
        metrics::merge(&mut latest, earlier);
    }
    Ok(latest)
}

fn why_stopped_early(view: &View<'_>, spec: &JobSpec, Attempt { record, .. }: &Attempt) -> Result<Option<String>> {
    Ok(match (record.outcome, &spec.early_stopping) {
        (Outcome::StoppedEarly, _) => record.reason.clone(),
        (Outcome::Running, Some(rule)) => match view.stop_cause(record.assignment)? {
            Some(StopCause::Early(shortfall)) => Some(rule.explain(shortfall)),
            _ => None,
        },
        _ => None,
    })
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct SeriesQuery {
    attempt: Option<u32>,
    offset: u64,
}

/// The metrics that one attempt has reported, in order
#[utoipa::path(get, path = "/v1/jobs/{job}/tasks/{index}/metrics", responses((status = 200, body = api::Series)))]
pub async fn series(
    _: Viewer,
    parts: State,
    Path((job, index)): Path<(JobId, TaskIndex)>,
    Query(query): Query<SeriesQuery>,
) -> Result<Json<api::Series>> {
    let packs = parts.packs.clone();
    let page = parts.records.read_output(move |view| {
        let task = tasks::find(view, job, index)?;
        let attempt = tasks::attempt(job, &task, query.attempt)?;
        let source = Source::of(view, job, attempt, Stream::Metrics)?;
        let bytes = source.page(view, &packs, query.offset)?;
        let lines = &bytes[..whole_lines(&bytes)];
        let next = query.offset.saturating_add(lines.len() as u64);
        // As maps, a page of short points would take fifty times its size.
        let points = lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
        Ok(Json(api::Series { attempt: attempt.map(|it| it.number), points, next, more: next < source.length() }))
    });
    page.await
}
