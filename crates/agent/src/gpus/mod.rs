//! Finds the node's GPUs, and watches them for hardware errors.
//!
//! **Invariant:** only the [`watcher`] process calls the driver, and every wait for it has a deadline.

mod findings;
mod glance;
mod nvml;
mod roster;
mod selection;
mod vigil;
pub mod watcher;
mod xid;

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

pub use self::{findings::Findings, glance::Glance, vigil::Vigil};
use crate::shell::Events;

const MOST_REQUESTS: usize = 64;
/// How long the first hello, the end of a step or a failed attempt's result waits for the driver.
const PATIENCE: Duration = Duration::from_secs(5);

/// A sender is dropped once all that the driver has said until then has been passed in.
enum Request {
    CatchUp(oneshot::Sender<()>),
    /// Also where there was no driver.
    Search(oneshot::Sender<()>),
    Trust,
    RepeatReadings,
}

#[derive(Clone)]
pub struct Gpus(mpsc::Sender<Request>);

impl Gpus {
    pub fn new(findings: Findings, events: Events) -> (Self, Option<Vigil>) {
        let (sender, requests) = mpsc::channel(MOST_REQUESTS);
        (Self(sender), (!findings.needs_no_driver()).then(|| Vigil::new(findings, events, requests)))
    }

    pub async fn catch_up(&self) {
        self.ask(Request::CatchUp).await;
    }

    /// For when a driver may have been installed.
    pub async fn search(&self) {
        self.ask(Request::Search).await;
    }

    pub fn trust(&self) {
        self.post(Request::Trust);
    }

    /// A server that has started again has no readings.
    pub fn repeat_readings(&self) {
        self.post(Request::RepeatReadings);
    }

    async fn ask(&self, request: fn(oneshot::Sender<()>) -> Request) {
        let (waiter, answer) = oneshot::channel();
        self.post(request(waiter));
        let _ = timeout(PATIENCE, answer).await;
    }

    fn post(&self, request: Request) {
        // It fails where nothing is watched, or while the watcher cannot even be loaded.
        let _ = self.0.try_send(request);
    }
}
