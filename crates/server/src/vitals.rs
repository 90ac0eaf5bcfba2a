//! The tasks and threads that the server cannot go on without, and the first cause of its failure.

use std::{
    any::Any,
    io,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::metrics::Meters;

#[derive(Clone, Default)]
pub struct Vitals {
    /// Cancelled by a failure, or when the server is dropped.
    halted: CancellationToken,
    cause: Arc<OnceLock<String>>,
    pub meters: Arc<Meters>,
}

impl Vitals {
    /// A panic in it fails the server.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let vitals = self.clone();
        self.spawn_minor(async move {
            if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
                vitals.panicked(name, &*panic);
            }
        });
    }

    /// A task that ends with the server, and whose panic is its own.
    pub fn spawn_minor(&self, task: impl Future<Output = ()> + Send + 'static) {
        // With a token of its own, a task that is polled takes no lock that others want.
        tokio::spawn(self.halted.child_token().run_until_cancelled_owned(task));
    }

    /// A panic or an error in it fails the server. It must return once its channel is closed.
    pub fn thread(
        &self,
        name: &'static str,
        work: impl FnOnce() -> Result<(), String> + Send + 'static,
    ) -> io::Result<()> {
        let vitals = self.clone();
        let watched = move || match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => vitals.fail(cause),
            Err(panic) => vitals.panicked(&format!("the {name} thread"), &*panic),
        };
        thread::Builder::new().name(name.into()).spawn(watched).map(drop)
    }

    pub fn stop(&self) {
        self.halted.cancel();
    }

    pub async fn failed(&self) -> String {
        self.halted.cancelled().await;
        self.cause.get().map_or("the server was stopped", String::as_str).to_owned()
    }

    fn panicked(&self, name: &str, panic: &(dyn Any + Send)) {
        self.fail(format!("{name} panicked: {}", panic_message(panic)));
    }

    fn fail(&self, cause: String) {
        self.cause.get_or_init(|| cause);
        self.stop();
    }
}

pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    message.unwrap_or("no message")
}

/// No lock here is held across a change that a panic could leave half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_the_server_with_its_message() {
        let vitals = Vitals::default();
        vitals.spawn("the core", async { panic!("task {} is in two places", 7) });
        assert_eq!(vitals.failed().await, "the core panicked: task 7 is in two places");

        let vitals = Vitals::default();
        vitals.thread("commit", || panic!("no")).unwrap();
        assert_eq!(vitals.failed().await, "the commit thread panicked: no");
    }
}
