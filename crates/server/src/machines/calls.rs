//! Providers run on threads of their own, so one that blocks or panics costs its calls and nothing else.

use std::{io, sync::LazyLock, thread};

use muster_model::Span;
use tokio::{
    runtime::{Builder, Runtime},
    task::{JoinError, JoinHandle},
    time::timeout,
};

use crate::vitals::panic_message;

const THREAD_NAME: &str = "provider";
/// So that a provider which keeps its own deadline gets to say what it was waiting for.
const GRACE: Span = Span::seconds(2);

static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name(THREAD_NAME).enable_all().build());

/// Whether a panic on this thread is only a failed call, and no reason to end the process.
pub fn panic_is_contained() -> bool {
    thread::current().name() == Some(THREAD_NAME)
}

/// Ends with the server, or at its deadline.
struct Running<T>(JoinHandle<T>);

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub async fn contained<T: Send + 'static>(
    deadline: Span,
    call: impl Future<Output = T> + Send + 'static,
) -> Result<T, String> {
    let runtime = RUNTIME.as_ref().map_err(|error| format!("cannot start the providers' threads: {error}"))?;
    let mut running = Running(runtime.spawn(call));
    let ended = timeout((deadline + GRACE).into(), &mut running.0).await;
    match ended.map(|ended| ended.map_err(JoinError::try_into_panic)) {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(Ok(panic))) => Err(format!("a bug in Muster's provider: {}", panic_message(&*panic))),
        Ok(Err(Err(_))) | Err(_) => Err(format!("the provider gave no answer in {deadline}")),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_panic_or_a_blocked_thread_is_one_failed_call() {
        let patient = Span::minutes(1);
        let panicked = contained(patient, async { assert!(!panic_is_contained(), "host {}", 7) }).await;
        assert_eq!(panicked, Err("a bug in Muster's provider: host 7".into()));

        let (release, held) = mpsc::channel::<()>();
        let blocked = contained(Span::millis(1), async move { held.recv().is_ok() }).await;
        assert_eq!(blocked, Err("the provider gave no answer in 1ms".into()));
        drop(release);

        assert_eq!(contained(patient, async { 7 }).await, Ok(7));
    }
}
