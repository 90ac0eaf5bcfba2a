//! Finds the node's GPUs, and watches them for hardware errors.
//!
//! **Invariant:** only the [`watcher`] process calls the driver, and every wait for it has a deadline.

mod glance;
mod nvml;
mod recorder;
mod vigil;
pub mod watcher;

use std::{env, time::Duration};

use muster_agent_core::gpus::{Selection, VISIBLE_VARIABLE};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

pub use self::{glance::Glance, recorder::Recorder, vigil::Vigil};
use crate::events::Events;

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
    pub fn new(recorder: Recorder, events: Events) -> (Self, Option<Vigil>) {
        let (sender, requests) = mpsc::channel(MOST_REQUESTS);
        (Self(sender), (!recorder.findings.needs_no_driver()).then(|| Vigil::new(recorder, events, requests)))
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

fn selection(declared: Option<u32>) -> Selection {
    Selection { visible: env::var_os(VISIBLE_VARIABLE).map(|list| list.to_string_lossy().into_owned()), declared }
}
