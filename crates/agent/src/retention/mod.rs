//! Bounds what the agent keeps on its disk, by age and by size.
//!
//! **Invariant:** the spool and the slots in use are never swept. They hold what running tasks and unacknowledged
//! results need, and go with the acknowledgement.

pub mod litter;
mod log;
pub mod shelf;

use std::{sync::Arc, time::Duration};

use muster_keeper::layout::Layout;
use muster_model::{Size, Span};
use tokio::time::sleep;

use crate::{data::Cache, disk::Disk, uploads::Uploads};

const SHORTEST_INTERVAL: Span = Span::millis(100);
const LONGEST_INTERVAL: Span = Span::minutes(1);

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The cache of jobs' `upload` and pools' `files`.
    pub uploads: Size,
    /// `None` is a share of the disk.
    pub inputs: Option<Size>,
    /// Since a file's last use.
    pub cache_age: Span,
    pub log_size: Size,
    pub log_age: Span,
}

impl Retention {
    pub const DEFAULT: Self = Self {
        uploads: Size::gib(4),
        inputs: None,
        cache_age: Span::minutes(7 * 24 * 60),
        log_size: Size::mib(20),
        log_age: Span::minutes(30 * 24 * 60),
    };

    /// Never returns.
    pub(crate) async fn keep(self, layout: Layout, uploads: Uploads, inputs: Arc<Cache>) {
        let interval =
            Duration::from((self.cache_age.min(self.log_age) / 8).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL));
        let disk = Disk::with_threads(1);
        loop {
            uploads.trim().await;
            let (layout, inputs) = (layout.clone(), inputs.clone());
            let sweep = move || {
                inputs.sweep();
                litter::sweep(&layout, self.cache_age);
                layout.0.parent().map_or(Ok(()), |data_dir| log::rotate(data_dir, self.log_size, self.log_age))
            };
            if let Err(error) = disk.run(sweep).await {
                tracing::warn!("cannot keep the older part of this log: {error}");
            }
            sleep(interval).await;
        }
    }
}
