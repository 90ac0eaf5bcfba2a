//! How the work beside the main loop reports to it.

use std::path::PathBuf;

use muster_agent_core::Input;
use muster_docker::Image;
use muster_model::{AssignmentId, exit::End};
use tokio::sync::mpsc;

use crate::{keepers::KeeperId, slots::Listing, tether::News, uploads::Lease};

pub const MOST_EVENTS: usize = 1024;

pub enum Event {
    Input(Input),
    Listed(Listing),
    SurveyOverdue,
    Keeper(KeeperId, News),
    /// The task has put something in this, its checkpoint folder.
    Written(AssignmentId, PathBuf),
    /// For the task's standard error.
    Remark(AssignmentId, String),
    Fetched(AssignmentId, Result<(Option<Lease>, Option<Image>), End>),
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(MOST_EVENTS);
        (Self(sender), receiver)
    }

    pub async fn send(&self, event: Event) {
        // It fails only once the agent has been stopped.
        let _ = self.0.send(event).await;
    }

    pub async fn tell(&self, input: Input) {
        self.send(Event::Input(input)).await;
    }
}
