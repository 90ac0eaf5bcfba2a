//! How the agent learns that its machine is about to be taken away.

mod metadata;

use std::io;

use muster_agent_core::Input;
use muster_model::Platform;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::events::Events;

/// One source of notices.
#[derive(Clone, Debug)]
pub enum Watcher {
    Sigusr1,
    /// The platform's metadata service, at this address if not at its usual one.
    Metadata(Platform, Option<String>),
}

/// A watcher that has begun. It keeps a notice that comes while the agent is still starting.
pub enum Watch {
    Sigusr1(Signal),
    Metadata(Platform, Option<String>),
}

impl Watcher {
    pub(crate) fn begin(&self) -> io::Result<Watch> {
        match self {
            Self::Sigusr1 => signal(SignalKind::user_defined1()).map(Watch::Sigusr1),
            Self::Metadata(platform, url) => Ok(Watch::Metadata(*platform, url.clone())),
        }
    }
}

impl Watch {
    pub async fn report_to(self, events: Events) {
        if let Some(source) = self.notice().await {
            events.tell(Input::Notice(source)).await;
        }
    }

    async fn notice(self) -> Option<String> {
        match self {
            Self::Sigusr1(mut signal) => signal.recv().await.map(|()| "the agent received SIGUSR1".to_owned()),
            Self::Metadata(platform, url) => metadata::notice(platform, url).await,
        }
    }
}
