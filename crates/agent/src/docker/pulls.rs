//! The tasks that need one image share one pull, which is tried again for as long as any of them waits.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use muster_docker::{Image, PullError};
use muster_model::exit::End;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::Docker;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A pull that takes longer is worth telling the user of.
const NOTICEABLE: Duration = Duration::from_secs(10);

/// The image and the mirrors.
type Key = (String, Vec<String>);

#[derive(Clone, Default)]
pub struct Pulls(Arc<Mutex<HashMap<Key, watch::Sender<Progress>>>>);

#[derive(Clone, PartialEq)]
enum Progress {
    Begun,
    Delayed(String),
    Over(Result<Image, End>),
}

impl Pulls {
    fn table(&self) -> MutexGuard<'_, HashMap<Key, watch::Sender<Progress>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Docker {
    /// Waits for a registry for ever, and calls `delayed` with each new cause.
    pub async fn image_for_task<Told: Future<Output = ()>>(
        &self,
        image: &str,
        mirrors: &[String],
        delayed: impl Fn(String) -> Told,
    ) -> Result<Image, End> {
        let mut progress = self.join((image.to_owned(), mirrors.to_vec()));
        loop {
            let latest = progress.borrow_and_update().clone();
            match latest {
                Progress::Begun => {}
                Progress::Delayed(cause) => delayed(cause).await,
                Progress::Over(outcome) => return outcome,
            }
            if progress.changed().await.is_err() {
                return Err(End::NodeFault(format!("the pull of {image:?} has ended without a result")));
            }
        }
    }

    fn join(&self, key: Key) -> watch::Receiver<Progress> {
        let mut table = self.pulls.table();
        if let Some(progress) = table.get(&key) {
            return progress.subscribe();
        }
        let (progress, receiver) = watch::channel(Progress::Begun);
        table.insert(key.clone(), progress.clone());
        let docker = self.clone();
        // The runtime has one thread, so nobody can join between the end and the removal.
        tokio::spawn(async move {
            tokio::select! {
                outcome = docker.persist(&key, &progress) => drop(progress.send_replace(Progress::Over(outcome))),
                () = progress.closed() => {}
            }
            docker.pulls.table().remove(&key);
        });
        receiver
    }

    async fn persist(&self, (image, mirrors): &Key, progress: &watch::Sender<Progress>) -> Result<Image, End> {
        let mut pause = FIRST_PAUSE;
        let mut first = pin!(self.try_for(image.clone(), mirrors.clone()));
        let mut outcome = match timeout(NOTICEABLE, &mut first).await {
            Ok(outcome) => outcome,
            Err(_) => {
                progress.send_replace(Progress::Delayed(format!("the image {image:?} is being pulled")));
                first.await
            }
        };
        loop {
            let cause = match outcome {
                Ok(image) => return Ok(image),
                Err(PullError::Missing(cause)) => return Err(End::NoImage(cause)),
                Err(PullError::Node(cause)) => return Err(End::NodeFault(cause)),
                Err(PullError::Unavailable(cause)) => cause,
            };
            let delayed = Progress::Delayed(cause.clone());
            if *progress.borrow() != delayed {
                tracing::warn!("{cause}; trying again");
                progress.send_replace(delayed);
            }
            // The jitter keeps a whole pool from returning to the registry at the same moment.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            outcome = self.try_for(image.clone(), mirrors.clone()).await;
        }
    }
}
