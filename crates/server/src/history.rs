//! Notes the cluster's figures every few seconds. It is a statistic: when it fails, the charts have a gap.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use muster_model::{NodeState, TaskState};
use muster_store::Figures;
use tokio::time::{Instant, sleep};

use crate::{Parts, clock};

const INTERVAL_MS: i64 = 5000;

pub async fn run(parts: Arc<Parts>) {
    let mut mark = parts.records.read(|view| view.attempts_after(None)).await.ok().map(|new| new.mark);
    let (mut last, mut failing) = (Instant::now(), false);
    loop {
        // In the middle of each step of the wall clock, so that no step gets two samples and its neighbour none.
        let past = (clock::wall().0 + INTERVAL_MS / 2).rem_euclid(INTERVAL_MS);
        sleep(Duration::from_millis((INTERVAL_MS - past + 1).unsigned_abs())).await;
        let watched = std::mem::replace(&mut last, Instant::now()).elapsed();
        let noted = note(&parts, &mut mark, watched).await;
        if let (Err(error), false) = (&noted, failing) {
            tracing::warn!("cannot keep the history for the charts for now: {error:#}");
        }
        failing = noted.is_err();
    }
}

async fn note(parts: &Parts, mark: &mut Option<i64>, watched: Duration) -> Result<()> {
    let before = mark.take();
    let new = parts.records.read(move |view| view.attempts_after(before)).await?;
    *mark = Some(new.mark);
    let status = parts.core.query(|core| core.status()).await?;
    let tasks = |state| status.tasks.get(&state).copied().unwrap_or(0);
    let nodes = |states: &[NodeState]| states.iter().filter_map(|state| status.nodes.get(state)).sum::<u64>();
    let nodes_ready = nodes(&[NodeState::Ready]);
    let nodes_troubled = nodes(&[NodeState::Quarantined, NodeState::Unreachable, NodeState::Lost]);
    let figures = Figures {
        samples: 1,
        watched_ms: watched.as_millis() as u64,
        succeeded: new.succeeded,
        failed: new.failed,
        pending: tasks(TaskState::Pending),
        running: tasks(TaskState::Running),
        nodes_ready,
        nodes_troubled,
        nodes_other: nodes(NodeState::ALL) - nodes_ready - nodes_troubled,
    };
    Ok(parts.records.write(move |store| store.add_figures(clock::wall(), &figures)).await?)
}
