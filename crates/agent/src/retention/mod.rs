//! Bounds what the agent keeps on its disk, by age and by size.
//!
//! **Invariant:** the spool and the slots in use are never swept. They hold what running tasks and unacknowledged
//! results need, and go with the acknowledgement.

pub mod litter;
mod log;
pub mod shelf;

use std::sync::Arc;

pub use muster_agent_core::retention::Retention;
use muster_keeper::layout::Layout;
use tokio::time::sleep;

use crate::{data::Cache, disk::Disk, uploads::Uploads};

/// Never returns.
pub async fn keep(retention: Retention, layout: Layout, uploads: Uploads, inputs: Arc<Cache>) {
    let disk = Disk::with_threads(1);
    loop {
        uploads.trim().await;
        let (layout, inputs) = (layout.clone(), inputs.clone());
        let sweep = move || {
            inputs.sweep();
            litter::sweep(&layout, retention);
            layout.0.parent().map_or(Ok(()), |data_dir| log::rotate(data_dir, retention))
        };
        if let Err(error) = disk.run(sweep).await {
            tracing::warn!("cannot keep the older part of this log: {error}");
        }
        sleep(retention.interval().into()).await;
    }
}
