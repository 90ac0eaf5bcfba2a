//! Work that can hang with a disk.

use std::{
    fs::File,
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use muster_model::Span;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const SLOW_ANSWER: Duration = Duration::from_secs(5);

/// A few threads, so that a hung disk cannot take those that resolve the server's name.
#[derive(Clone)]
pub struct Disk(Arc<Semaphore>);

impl Disk {
    pub fn with_threads(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The thread holds the permit, as it stays busy even if the caller gives up.
        let permit = self.0.clone().acquire_owned().await;
        match tokio::task::spawn_blocking(move || (work(), permit).0).await.map_err(|error| error.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_shutting_down)) => std::future::pending().await,
        }
    }

    pub fn run_behind(&self, work: impl FnOnce() + Send + 'static) {
        let disk = self.clone();
        tokio::spawn(async move { disk.run(work).await });
    }
}

/// `None` after the deadline, which is counted in slices, so that the agent's own freeze counts as one.
pub async fn within<T>(deadline: Span, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    for _ in 0..Duration::from(deadline).as_secs() {
        if let Ok(outcome) = timeout(Duration::from_secs(1), &mut work).await {
            return Some(outcome);
        }
    }
    None
}

/// Logs when the folder's disk hangs, which heartbeats do not show. It decides nothing, and never returns.
pub async fn watch(folder: PathBuf) {
    let disk = Disk::with_threads(1);
    loop {
        sleep(WATCH_INTERVAL).await;
        let (asked, path) = (Instant::now(), folder.clone());
        // A write, since a read may come from a cache. An error is an answer too.
        let mut answer = pin!(disk.run(move || File::open(path)?.set_modified(SystemTime::now())));
        if timeout(SLOW_ANSWER, &mut answer).await.is_err() {
            tracing::warn!(
                "the data folder has not answered for {SLOW_ANSWER:?}; check the disk of {folder:?}, \
                 as tasks cannot start or end without it"
            );
            let _ = answer.await;
            tracing::info!("the data folder answers again, after {:.0?}", asked.elapsed());
        }
    }
}
