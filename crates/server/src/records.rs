//! The store, for async code.

use std::sync::Arc;

use muster_store::{Store, View};
use tokio::sync::Semaphore;

const READS_AT_ONCE: usize = 4;

pub struct Records {
    store: Arc<Store>,
    reads: Arc<Semaphore>,
    output_reads: Arc<Semaphore>,
    /// Writes take turns anyway. Waiting here, they hold no thread and leave the commit next in line.
    writes: Arc<Semaphore>,
}

impl Records {
    pub fn new(store: Arc<Store>) -> Self {
        let [reads, output_reads, writes] = [READS_AT_ONCE, READS_AT_ONCE, 1].map(|n| Arc::new(Semaphore::new(n)));
        Self { store, reads, output_reads, writes }
    }

    /// For code that may block.
    pub fn store(&self) -> Arc<Store> {
        self.store.clone()
    }

    pub async fn read<T, E>(&self, query: impl FnOnce(&View<'_>) -> Result<T, E> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<muster_store::Error> + Send + 'static,
    {
        let store = self.store.clone();
        in_turn(&self.reads, move || store.read(query)).await
    }

    /// For a query that also reads packs. Their storage may be slow, and must hold up no other.
    pub async fn read_output<T, E>(
        &self,
        query: impl FnOnce(&View<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<muster_store::Error> + Send + 'static,
    {
        let store = self.store.clone();
        in_turn(&self.output_reads, move || store.read(query)).await
    }

    /// For what the core does not decide.
    pub async fn write<T: Send + 'static>(&self, change: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let store = self.store.clone();
        in_turn(&self.writes, move || change(&store)).await
    }
}

/// The work keeps its turn until it is done, even if its caller has left.
pub async fn in_turn<T: Send + 'static>(turns: &Arc<Semaphore>, work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = turns.clone().acquire_owned().await;
    blocking(move || {
        let _turn = turn;
        work()
    })
    .await
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
