//! The jobs that the overview points to, however many others there are.

use axum::Json;
use muster_protocol::web::{Attention, SomeJobs};

use crate::http::{Problem, Result, State, access::Viewer, jobs::present};

const NAMED: usize = 20;

/// The unfinished jobs that something is wrong with
#[utoipa::path(get, path = "/v1/attention", responses((status = 200, body = Attention)))]
pub async fn attention(_: Viewer, parts: State) -> Result<Json<Attention>> {
    let ids = parts.core.query(|core| core.troubled_jobs()).await?;
    let groups = parts.records.read(move |view| {
        let mut groups = ids.each_ref().map(|ids| (ids.len() as u64, Vec::new()));
        for ((_, newest), ids) in groups.iter_mut().zip(&ids) {
            for id in ids.iter().rev().take(NAMED) {
                newest.extend(view.job(*id)?);
            }
        }
        Ok::<_, Problem>(groups)
    });
    let groups = groups.await?;
    let attention = parts.core.query(|core| {
        let [held, paused, stuck, failing] = groups
            .map(|(count, jobs)| SomeJobs { count, newest: jobs.into_iter().map(|job| present(job, core)).collect() });
        Attention { held, paused, stuck, failing }
    });
    Ok(Json(attention.await?))
}
