//! What holds for every provider: a call has a thread and a deadline, and sees only this cluster's machines.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use muster_model::{
    RefusalKind, Span,
    scaling::{CallError, Machine, Shape, Sighting},
};
use tokio::{sync::oneshot, time::timeout};

use crate::{Boot, Provider, Site};

/// A backend gives up this much sooner than its caller, so that it can clear up and say what it was waiting for.
const MOST_MARGIN: Duration = Duration::from_secs(2);

/// The calls of [`Provider`], blocking.
pub trait Backend: Send + Sync {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String>;
    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError>;
    fn list(&self, known: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError>;
    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError>;
}

pub struct Guarded {
    pub backend: Arc<dyn Backend>,
    pub site: Site,
    pub timeout: Span,
}

pub fn unknown(cause: impl ToString) -> CallError {
    CallError::Unknown(cause.to_string())
}

pub fn invalid(cause: impl ToString) -> CallError {
    CallError::Refused(RefusalKind::Invalid, cause.to_string())
}

impl Guarded {
    /// The thread is not the runtime's, so one that hangs on a disk or a daemon holds up no other work and no exit.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Backend, Instant) -> T + Send + 'static,
    ) -> Result<T, CallError> {
        let limit = Duration::from(self.timeout);
        let deadline = Instant::now() + limit - (limit / 10).min(MOST_MARGIN);
        let (backend, (sender, answer)) = (self.backend.clone(), oneshot::channel());
        let thread = thread::Builder::new().name("provider".into());
        let started = thread.spawn(move || drop(sender.send(work(&*backend, deadline))));
        started.map_err(|error| unknown(format!("cannot start a thread: {error}")))?;
        match timeout(limit, answer).await {
            Ok(answer) => answer.map_err(|_| unknown("the provider's call has crashed; see the server's log")),
            Err(_) => Err(unknown(format!("the provider gave no answer within its `timeout` of {}", self.timeout))),
        }
    }

    fn own(&self, machine: &Machine) -> Result<Machine, CallError> {
        let Site { pool, tag, .. } = &self.site;
        let foreign = || invalid(format!("{:?} is not a machine of this cluster's pool {pool:?}", machine.name));
        tag.number_in(pool, &machine.name).map(|_| machine.clone()).ok_or_else(foreign)
    }
}

impl Provider for Guarded {
    fn check<'a>(&'a self, shapes: &'a [Arc<Shape>]) -> BoxFuture<'a, Result<Vec<String>, String>> {
        let shapes = shapes.to_vec();
        let checked = self.call(move |backend, deadline| backend.check(&shapes, deadline));
        checked.map(|answer| answer.unwrap_or_else(|silence| Ok(vec![silence.to_string()]))).boxed()
    }

    fn launch<'a>(&'a self, machine: &'a Machine, boot: &'a Boot) -> BoxFuture<'a, Result<(), CallError>> {
        Box::pin(async {
            let (machine, boot) = (self.own(machine)?, boot.clone());
            self.call(move |backend, deadline| backend.launch(&machine, &boot, deadline)).await?
        })
    }

    fn list<'a>(&'a self, known: &'a [Machine]) -> BoxFuture<'a, Result<Vec<Sighting>, CallError>> {
        Box::pin(async {
            let known: Vec<_> = known.iter().filter_map(|machine| self.own(machine).ok()).collect();
            let mut seen = self.call(move |backend, deadline| backend.list(&known, deadline)).await??;
            seen.retain(|sighting| self.site.tag.number_in(&self.site.pool, &sighting.name).is_some());
            Ok(seen)
        })
    }

    fn terminate<'a>(&'a self, machine: &'a Machine) -> BoxFuture<'a, Result<(), CallError>> {
        Box::pin(async {
            let machine = self.own(machine)?;
            self.call(move |backend, deadline| backend.terminate(&machine, deadline)).await?
        })
    }
}
