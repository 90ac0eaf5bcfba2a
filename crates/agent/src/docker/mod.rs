//! The node's Docker daemon, as the agent needs it: for images, and for what dead keepers left. Keepers run containers.

mod pulls;
mod sweep;

use std::{sync::Arc, time::Duration};

use muster_docker::{Engine, Image, PullError};
use tokio::time::timeout;

use self::pulls::Pulls;
pub use self::sweep::sweep;
use crate::disk::Disk;

const QUESTION_DEADLINE: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct Docker {
    /// The client blocks. Short calls have threads of their own, so that none waits for a pull.
    questions: Disk,
    downloads: Disk,
    pulls: Pulls,
}

impl Docker {
    pub fn new() -> Self {
        Self { questions: Disk::with_threads(4), downloads: Disk::with_threads(8), pulls: Pulls::default() }
    }

    pub async fn ping(&self) -> Result<(), String> {
        self.ask(|_| Ok(())).await.map_err(|error| error.to_string())
    }

    /// Unless the node has it: one try at its registry, and one at each mirror.
    pub async fn ensure_image(&self, image: &str, mirrors: &[String]) -> Result<(), String> {
        self.try_for(image.to_owned(), mirrors.to_vec()).await.map(drop).map_err(|error| error.to_string())
    }

    async fn try_for(&self, image: String, mirrors: Vec<String>) -> Result<Image, PullError> {
        let sought = (image.clone(), mirrors.clone());
        if let Some(image) = self.ask(move |engine| engine.find_image(&sought.0, &sought.1)).await? {
            return Ok(image);
        }
        // It goes with this future, which is how the thread learns that nobody waits any more.
        let interest = Arc::new(());
        let watched = Arc::downgrade(&interest);
        self.downloads.run(move || Engine::connect()?.pull(&image, &mirrors, &|| watched.strong_count() > 0)).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Engine) -> Result<T, PullError> + Send + 'static,
    ) -> Result<T, PullError> {
        let answer = timeout(QUESTION_DEADLINE, self.questions.run(|| question(Engine::connect()?))).await;
        answer.unwrap_or_else(|_| Err(PullError::Node(format!("Docker has not answered for {QUESTION_DEADLINE:?}"))))
    }
}
