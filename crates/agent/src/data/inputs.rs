//! Gathers one attempt's inputs in a folder of the spool, laid out as they will be in its working folder.

use std::{path::PathBuf, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use muster_agent_core::Input as News;
use muster_keeper::layout::create_private_folder;
use muster_model::{AssignmentId, data::Input, exit::End};
use muster_storage::{Backoff, Error, Object, Storage};
use tokio_util::sync::CancellationToken;

use super::{blame, cache::Cache};
use crate::{disk::Disk, events::Events};

const AT_ONCE: usize = 8;
const MOST_OBJECTS: usize = 100_000;
/// How often an input may change while it is read.
const MOST_CHANGES: u32 = 5;

pub struct Gatherer {
    pub id: AssignmentId,
    pub folder: PathBuf,
    pub storage: Storage,
    pub cache: Arc<Cache>,
    pub disk: Disk,
    pub events: Events,
}

impl Gatherer {
    pub async fn gather(self, inputs: Vec<Input>, wanted: CancellationToken) -> Result<(), End> {
        let all = async {
            let folder = self.folder.clone();
            let made = self.disk.run(move || create_private_folder(&folder)).await;
            made.map_err(|error| End::NodeFault(format!("cannot make a folder for the inputs: {error}")))?;
            // In order, so that an object takes the place of one that a prefix around it has brought.
            for input in &inputs {
                self.insist(input).await?;
            }
            Ok(())
        };
        let result = wanted.run_until_cancelled(all).await;
        if !matches!(result, Some(Ok(()))) {
            let folder = self.folder.clone();
            self.disk.run(move || drop(muster_keeper::remove_tree(&folder))).await;
        }
        result.unwrap_or(Ok(()))
    }

    async fn insist(&self, input: &Input) -> Result<(), End> {
        let what = format!("read the input {}", input.from);
        let (mut backoff, mut changes) = (Backoff::default(), 0);
        loop {
            match self.fetch(input).await {
                Ok(()) => return Ok(()),
                Err(Error::Down(cause)) => {
                    self.events.tell(News::Delayed(self.id, format!("cannot {what}: {cause}"))).await
                }
                Err(Error::Changed) if changes < MOST_CHANGES => changes += 1,
                Err(error) => return Err(blame(&error, &what, End::CannotStart)),
            }
            backoff.pause().await;
        }
    }

    async fn fetch(&self, Input { path, from }: &Input) -> Result<(), Error> {
        let place = self.folder.join(path);
        if !from.is_prefix() {
            return self.cache.link(&self.storage, &self.storage.head(from).await?, place).await;
        }
        let objects = self.storage.list(from, MOST_OBJECTS).await?;
        if objects.is_empty() {
            return Err(Error::Missing("there is no object under it".to_owned()));
        }
        let link = |object: Object| {
            let place = place.join(object.location.below(from));
            async move {
                match self.cache.link(&self.storage, &object, place).await {
                    Err(Error::Missing(_)) => Err(Error::Changed),
                    result => result,
                }
            }
        };
        stream::iter(objects).map(link).buffer_unordered(AT_ONCE).try_collect().await
    }
}
