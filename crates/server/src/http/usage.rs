//! The spread of what a job's tasks used.

use muster_model::JobId;
use muster_protocol::api;
use muster_store::{Measure, Spread, View};

use super::Result;

pub fn of(view: &View<'_>, job: JobId) -> Result<Option<api::JobUsage>> {
    let Some(elapsed) = view.spread(job, Measure::ElapsedMicros)? else { return Ok(None) };
    let memory = view.spread(job, Measure::PeakMemoryBytes)?;
    Ok(Some(api::JobUsage {
        attempts: elapsed.count,
        elapsed_seconds: divided(elapsed, 1e6),
        cpu_seconds: view.spread(job, Measure::CpuMicros)?.map(|spread| divided(spread, 1e6)),
        cpus: view.spread(job, Measure::MilliCpus)?.map(|spread| divided(spread, 1e3)),
        peak_memory_bytes: memory.map(|Spread { min, median, p95, max, .. }| api::ByteSpread { min, median, p95, max }),
    }))
}

fn divided(spread: Spread, unit: f64) -> api::Spread {
    let [min, median, p95, max] = [spread.min, spread.median, spread.p95, spread.max].map(|value| value as f64 / unit);
    api::Spread { min, median, p95, max }
}
