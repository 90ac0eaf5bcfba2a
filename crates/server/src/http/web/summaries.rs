//! The history of the cluster, and the map and the timeline of a job. All come from the store, and none from the core.

use axum::Json;
use muster_model::{JobId, TaskIndex, WallTime};
use muster_protocol::web::{Bin, History, Point, Stint, TaskMap, Timeline};
use muster_store::{Figures, HISTORY_SECONDS};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    clock,
    http::{
        Problem, Result, State,
        access::Viewer,
        jobs,
        query::{Limit, Path, Query},
    },
};

const POINTS: u32 = 120;
const A_NIGHT: u32 = 12 * 3600;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct Stretch {
    /// How far back to look; 12 hours if it is left out.
    #[param(minimum = 1, maximum = 604_800)]
    seconds: Option<u32>,
}

impl Stretch {
    pub fn seconds(&self) -> Result<u32> {
        let seconds = Some(self.seconds.unwrap_or(A_NIGHT)).filter(|seconds| (1..=HISTORY_SECONDS).contains(seconds));
        seconds.ok_or_else(|| Problem::invalid(format!("bad query: seconds: must be from 1 to {HISTORY_SECONDS}")))
    }
}

/// Throughput, queue and nodes over time
#[utoipa::path(get, path = "/v1/history", responses((status = 200, body = History)))]
pub async fn history(_: Viewer, parts: State, Query(stretch): Query<Stretch>) -> Result<Json<History>> {
    let (now, seconds) = (clock::wall(), stretch.seconds()?);
    let (step_seconds, steps) = parts.records.read(move |view| view.history(now, seconds, POINTS)).await?;
    Ok(Json(History { now: now.into(), step_seconds, points: steps.into_iter().map(point).collect() }))
}

fn point((time, figures): (WallTime, Figures)) -> Point {
    let mean = |sum: u64| (sum as f64 / figures.samples.max(1) as f64 * 100.0).round() / 100.0;
    Point {
        time: time.into(),
        seconds: figures.watched_ms as f64 / 1000.0,
        succeeded: figures.succeeded,
        failed: figures.failed,
        pending: mean(figures.pending),
        running: mean(figures.running),
        nodes_ready: mean(figures.nodes_ready),
        nodes_troubled: mean(figures.nodes_troubled),
        nodes_other: mean(figures.nodes_other),
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct MapQuery {
    /// The lowest index to count.
    first: Option<u32>,
    /// The highest index to count.
    last: Option<u32>,
    /// The most bins.
    #[param(inline)]
    limit: Limit,
}

/// A job's tasks, counted by state in bins of neighbouring indexes
#[utoipa::path(get, path = "/v1/jobs/{job}/map", responses((status = 200, body = TaskMap)))]
pub async fn map(
    _: Viewer,
    parts: State,
    Path(id): Path<JobId>,
    Query(query): Query<MapQuery>,
) -> Result<Json<TaskMap>> {
    let map = parts.records.read(move |view| {
        let (job, indexes) = (jobs::summary(view, id)?, jobs::spec(view, id)?.indexes);
        let position = |index| indexes.position_from(TaskIndex(index));
        let end = query.last.and_then(|last| last.checked_add(1)).map_or(indexes.count(), position);
        let positions = query.first.map_or(0, position)..end;
        let tasks_per_bin = round_size(positions.len().div_ceil(query.limit.0) as u32);
        let bins = view.task_map(&job, &indexes, positions, tasks_per_bin)?.into_iter();
        Ok(Json(TaskMap { tasks_per_bin, bins: bins.map(|(first, last, tasks)| Bin { first, last, tasks }).collect() }))
    });
    map.await
}

/// The least of 1, 2, 5, 10, 20 and so on that is large enough.
fn round_size(least: u32) -> u32 {
    let mut sizes = (0..9).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u32.pow(power)));
    sizes.find(|size| *size >= least).unwrap_or(least)
}

/// When and where a job's attempts ran; a sample, if they are many
#[utoipa::path(get, path = "/v1/jobs/{job}/timeline", responses((status = 200, body = Timeline)))]
pub async fn timeline(_: Viewer, parts: State, Path(id): Path<JobId>) -> Result<Json<Timeline>> {
    let found = parts.records.read(move |view| jobs::summary(view, id).and_then(|_| Ok(view.timeline(id)?))).await?;
    let attempts = found.attempts.into_iter().map(|((task, number), stint)| Stint {
        task,
        number,
        node: stint.node,
        outcome: stint.outcome,
        started: stint.started.into(),
        elapsed_seconds: stint.elapsed_us as f64 / 1e6,
    });
    Ok(Json(Timeline { now: clock::wall().into(), sampled: found.sampled, attempts: attempts.collect() }))
}
