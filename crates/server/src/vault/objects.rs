//! The cluster's files under a prefix in object storage, or in a shared folder.

use std::{
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_storage::{Error, Location, Settings, Source, Storage, Upload, patiently};
use muster_trust::Fingerprint;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

use super::AWAY;
use crate::folder::{DRAFTS, DataFolder};

/// Holds the fingerprint of the cluster's authority. Two clusters under one prefix would remove each other's files.
const MARKER: &str = "cluster";
const AT_ONCE: usize = 16;
/// For a hiccup. After that the node or the client, which still has the bytes, tries again.
const TRIES: u32 = 3;

/// Every call blocks.
pub struct Objects {
    prefix: Location,
    storage: Storage,
    drafts: PathBuf,
    runtime: Handle,
}

impl Objects {
    pub fn new(prefix: Location, folder: &DataFolder) -> anyhow::Result<Self> {
        let (storage, drafts) = (Storage::new(Settings::from_environment()), folder.subfolder(DRAFTS)?);
        Ok(Self { prefix, storage, drafts, runtime: Handle::current() })
    }

    /// The cluster that uses the prefix.
    pub fn owner(&self) -> io::Result<Option<String>> {
        match self.size(MARKER) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            size => {
                let bytes = self.read(&[(MARKER.to_owned(), 0..size?.min(100))])?.concat();
                Ok(Some(String::from_utf8_lossy(&bytes).trim().to_owned()))
            }
        }
    }

    pub fn claim(&self, authority: Fingerprint) -> anyhow::Result<()> {
        match self.owner()? {
            Some(owner) if owner == authority.to_string() => return Ok(()),
            Some(_) => bail!("another cluster keeps its files there; name another prefix"),
            None => {}
        }
        let mut marker = NamedTempFile::new_in(&self.drafts)?;
        writeln!(marker, "{authority}")?;
        Ok(self.put(MARKER, marker.path())?)
    }

    /// So that wrong credentials show at the start, and not at a takeover. A store that is down may come back.
    pub fn check(&self, authority: Fingerprint) -> anyhow::Result<()> {
        let prefix = &self.prefix;
        match self.owner() {
            Err(error) if error.kind() == AWAY => tracing::warn!("cannot reach the storage {prefix} for now: {error}"),
            owner => ensure!(
                owner.with_context(|| format!("cannot use the storage {prefix}"))? == Some(authority.to_string()),
                "{prefix}{MARKER} is missing, or another cluster's; check the store's address in this server's variables"
            ),
        }
        Ok(())
    }

    fn locate(&self, name: &str) -> Result<Location, Error> {
        self.prefix.join(name).map_err(Error::Refused)
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
        self.runtime.block_on(work).map_err(|error| match error {
            Error::Missing(cause) => io::Error::new(io::ErrorKind::NotFound, cause),
            Error::Down(_) | Error::Changed | Error::Late => io::Error::new(AWAY, error),
            // Credentials that have run out must not fail a task either.
            Error::Refused(_) => io::Error::new(io::ErrorKind::PermissionDenied, error),
            Error::Disk(_) => io::Error::other(error),
        })
    }

    pub(super) fn put(&self, name: &str, from: &Path) -> io::Result<()> {
        let source = Source { path: from.to_owned(), offset: 0, length: from.metadata()?.len() };
        let note = NamedTempFile::new_in(&self.drafts)?;
        self.wait(async {
            let mut upload = Upload::new(source, self.locate(name)?, note.path().to_owned());
            let mut written = Err(Error::Changed);
            for _ in 0..TRIES {
                written = self.storage.put(&mut upload).await;
                if !matches!(written, Err(Error::Down(_) | Error::Changed)) {
                    break;
                }
            }
            if written.is_err() {
                let _ = self.storage.abort(note.path()).await;
            }
            written
        })
    }

    pub(super) fn read(&self, stretches: &[(String, Range<u64>)]) -> io::Result<Vec<Vec<u8>>> {
        let reads = stretches.iter().map(async |(name, range)| {
            let location = self.locate(name)?;
            patiently(|| self.storage.read(&location, range.clone()), a_few_times()).await
        });
        self.wait(stream::iter(reads).buffered(AT_ONCE).try_collect())
    }

    pub(super) fn size(&self, name: &str) -> io::Result<u64> {
        self.wait(async {
            let location = self.locate(name)?;
            Ok(patiently(|| self.storage.head(&location), a_few_times()).await?.size)
        })
    }

    pub(super) fn list(&self, under: &str) -> io::Result<Vec<(String, u64)>> {
        let objects = self.wait(async {
            let folder = self.locate(under)?.into_prefix();
            match patiently(|| self.storage.list(&folder, usize::MAX), a_few_times()).await {
                // In a shared folder, a prefix exists only once it has held a file.
                Err(Error::Missing(_)) if folder.bucket().is_empty() => Ok(Vec::new()),
                listed => listed,
            }
        })?;
        Ok(objects.iter().map(|object| (object.location.below(&self.prefix).to_owned(), object.size)).collect())
    }

    pub(super) fn remove(&self, names: &[String]) -> io::Result<()> {
        let removals = names.iter().map(async |name| {
            let folders_in_its_shelf = name.matches('/').count().saturating_sub(1);
            self.storage.delete_and_prune(&self.locate(name)?, folders_in_its_shelf).await
        });
        self.wait(stream::iter(removals).buffer_unordered(AT_ONCE).try_collect())
    }
}

fn a_few_times() -> impl FnMut(&str) -> bool {
    let mut tries = 1..TRIES;
    move |_| tries.next().is_some()
}
