//! Removes the containers that could not be removed in their time, as Docker was away or the machine went down.

use std::time::Duration;

use muster_keeper::{layout::Layout, leftovers};
use tokio::time::sleep;

use crate::disk::Disk;

const INTERVAL: Duration = Duration::from_secs(5);

/// Never returns.
pub async fn sweep(layout: Layout) {
    let disk = Disk::with_threads(1);
    let (mut thorough, mut complaint) = (true, None);
    loop {
        let layout = layout.clone();
        match disk.run(move || leftovers::sweep(&layout, thorough)).await.map_err(|error| error.to_string()) {
            Ok(count) => {
                (thorough, complaint) = (false, None);
                if count > 0 {
                    tracing::info!("removed the containers of keepers that are gone: {count}");
                }
            }
            Err(cause) if complaint.as_ref() == Some(&cause) => {}
            Err(cause) => {
                tracing::warn!("cannot remove leftover containers: {cause}; trying again");
                complaint = Some(cause);
            }
        }
        sleep(INTERVAL).await;
    }
}
