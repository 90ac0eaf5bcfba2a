//! Files in object stores and shared folders, moved in pieces of bounded size.
//!
//! Each call is one try with a deadline, and goes on where the last one stopped. [`patiently`] repeats one.

mod aws;
mod bucket;
mod error;
mod folder;
mod settings;
mod upload;

use std::{
    collections::HashMap,
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

pub use muster_model::data::Location;
use muster_model::data::Scheme;
use muster_user::User;
use tokio::sync::OnceCell;

use crate::{bucket::Bucket, folder::Folders};
pub use crate::{
    error::{Error, Result},
    settings::Settings,
    upload::{Source, Upload},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MOST_BUCKETS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub location: Location,
    pub size: u64,
    /// Changes with the content.
    pub version: String,
}

/// All stores, as one set of credentials sees them.
#[derive(Clone)]
pub struct Storage {
    settings: Arc<Settings>,
    buckets: Arc<Mutex<Buckets>>,
    folders: Folders,
}

type Buckets = HashMap<(Scheme, String), Arc<OnceCell<Arc<Bucket>>>>;

impl Storage {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), buckets: Arc::default(), folders: Folders::default() }
    }

    /// The same, but `file://` is read and written with this user's rights.
    pub fn for_user(self, user: Arc<User>) -> Self {
        Self { folders: Folders(Some(user)), ..self }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub async fn head(&self, location: &Location) -> Result<Object> {
        match self.bucket(location).await? {
            Some(bucket) => Ok(bucket::object(location.clone(), &bucket.head(location).await?)),
            None => self.folders.head(location).await,
        }
    }

    /// Every object under the prefix, at any depth, sorted by name. More than `most` are refused.
    pub async fn list(&self, prefix: &Location, most: usize) -> Result<Vec<Object>> {
        let mut objects = match self.bucket(prefix).await? {
            Some(bucket) => bucket.list(prefix, most).await?,
            None => self.folders.list(prefix, most).await?,
        };
        objects.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        objects.dedup_by(|a, b| a.location == b.location);
        Ok(objects)
    }

    /// Completes `file`, which is missing or holds the start of this version of the object.
    pub async fn get(&self, object: &Object, file: &Path) -> Result<()> {
        match self.bucket(&object.location).await? {
            Some(bucket) => bucket.get(object, file).await,
            None => self.folders.get(object, file).await,
        }
    }

    /// A stretch of an object that never changes.
    pub async fn read(&self, location: &Location, range: Range<u64>) -> Result<Vec<u8>> {
        match self.bucket(location).await? {
            _ if range.is_empty() => Ok(Vec::new()),
            Some(bucket) => bucket.read(location, range).await,
            None => self.folders.read(location, range).await,
        }
    }

    /// One that is not there is no error.
    pub async fn delete(&self, location: &Location) -> Result<()> {
        let deleted = match self.bucket(location).await? {
            Some(bucket) => bucket.delete(location).await,
            None => self.folders.delete(location).await,
        };
        error::unless_missing(deleted).map(drop)
    }

    /// In a shared folder, also those of the nearest `folders` above it that are left empty. A bucket has no folders.
    pub async fn delete_and_prune(&self, location: &Location, folders: usize) -> Result<()> {
        self.delete(location).await?;
        if location.scheme() == Scheme::File { self.folders.prune(location, folders).await } else { Ok(()) }
    }

    /// `None` for a file.
    async fn bucket(&self, location: &Location) -> Result<Option<Arc<Bucket>>> {
        if location.scheme() == Scheme::File {
            return Ok(None);
        }
        let cell = {
            let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
            if buckets.len() > MOST_BUCKETS {
                buckets.clear();
            }
            buckets.entry((location.scheme(), location.bucket().to_owned())).or_default().clone()
        };
        let open = async || Bucket::open(&self.settings, location).await.map(Arc::new);
        let bucket = cell.get_or_try_init(open).await?;
        bucket.authorize().await?;
        Ok(Some(bucket.clone()))
    }
}

/// Pauses that grow, between tries at a store that is down.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn pause(&mut self) {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.0.min(10)));
        self.0 = self.0.saturating_add(1);
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Repeats a call while its store is down, for as long as `goes_on` says so.
pub async fn patiently<T, F: Future<Output = Result<T>>>(
    mut call: impl FnMut() -> F,
    mut goes_on: impl FnMut(&str) -> bool,
) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Err(Error::Down(cause)) if goes_on(&cause) => backoff.pause().await,
            result => return result,
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(Error::Disk(error.to_string())))
}
