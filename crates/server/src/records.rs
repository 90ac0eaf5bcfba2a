//! The store, for async code.

use std::sync::Arc;

use muster_store::{Store, View};
use tokio::sync::Semaphore;

use crate::blocking::in_turn;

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
        self.with(&self.reads, |store| store.read(query)).await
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
        self.with(&self.output_reads, |store| store.read(query)).await
    }

    /// For what the core does not decide.
    pub async fn write<T: Send + 'static>(&self, change: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        self.with(&self.writes, change).await
    }

    async fn with<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let store = self.store();
        in_turn(turns, move || work(&store)).await
    }
}
