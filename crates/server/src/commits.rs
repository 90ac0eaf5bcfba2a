//! The thread that makes the core's batches durable.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    time::{Duration, Instant},
};

use muster_model::records::Batch;
use muster_store::Store;

use crate::{driver::CoreHandle, events, news::News, vitals::Vitals};

const IDLE_AFTER: Duration = Duration::from_millis(500);

/// The core has one batch in flight at most. After a failed commit it hears of no other.
pub fn start(vitals: &Vitals, store: Arc<Store>, news: Arc<News>, core: CoreHandle) -> io::Result<SyncSender<Batch>> {
    let (sender, batches) = mpsc::sync_channel(1);
    let meters = vitals.meters.clone();
    vitals.thread("commit", move || {
        while let Some(batch) = next(&batches, &store) {
            let began = Instant::now();
            let committed = store.commit(&batch).map_err(|error| {
                format!("cannot write to the database: {error}; tasks run on, so mend that and start the server again")
            })?;
            let took = began.elapsed();
            core.committed();
            meters.count_commit(&batch, took);
            news.publish_commit(&batch);
            events::log(&batch.events, &committed);
        }
        Ok(())
    })?;
    Ok(sender)
}

fn next(batches: &Receiver<Batch>, store: &Store) -> Option<Batch> {
    batches.recv_timeout(IDLE_AFTER).ok().or_else(|| {
        if let Err(error) = store.fold_log() {
            tracing::warn!("cannot shrink the database's log for now: {error}");
        }
        batches.recv().ok()
    })
}
