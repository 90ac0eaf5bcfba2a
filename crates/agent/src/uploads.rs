//! The node's cache of archives: jobs' `upload`, and pools' `files`.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use muster_keeper::layout::{Layout, create_private_file, create_private_folder};
use muster_model::{FileId, Size};
use muster_protocol::wire;
use reqwest::{Method, Response};
use ring::digest;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::{
    sync::{OwnedMutexGuard, Semaphore},
    time::timeout,
};

use crate::{
    disk::Disk,
    remote::{Remote, Retry, cause_of, refusal},
    retention::{
        Retention,
        shelf::{self, Shelved},
    },
};

const MOST_IN_MEMORY: Size = Size::mib(64);
const CONCURRENT_DOWNLOADS: usize = 2;
/// The longest wait for the next bytes of a download.
const STALL_DEADLINE: Duration = Duration::from_secs(20);
const WRITE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Uploads {
    layout: Layout,
    remote: Remote,
    retention: Retention,
    disk: Disk,
    /// One at a time, or each would make the same room.
    trims: Disk,
    downloads: Arc<Semaphore>,
    entries: Arc<Mutex<HashMap<FileId, Lease>>>,
}

/// Keeps an archive in the cache. Its lock is held by whoever checks, downloads or removes the file.
#[derive(Clone, Default)]
pub struct Lease(Arc<tokio::sync::Mutex<Entry>>);

#[derive(Default)]
struct Entry {
    /// By this agent, since a crash of the machine may have spoiled the file.
    is_verified: bool,
}

enum Setback {
    Server(String),
    Disk(io::Error),
}

impl Uploads {
    pub fn new(layout: Layout, remote: Remote, retention: Retention) -> Self {
        let downloads = Arc::new(Semaphore::new(CONCURRENT_DOWNLOADS));
        Self {
            layout,
            remote,
            retention,
            disk: Disk::with_threads(4),
            trims: Disk::with_threads(1),
            downloads,
            entries: Arc::default(),
        }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<FileId, Lease>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the server for ever. An error is one of this node's disk.
    pub async fn fetch(&self, id: &FileId) -> io::Result<Lease> {
        let lease = self.entries().entry(id.clone()).or_default().clone();
        let mut entry = lease.0.lock().await;
        let (path, expected, verified) = (self.layout.upload(id), id.clone(), entry.is_verified);
        let is_cached = move || {
            // A disk that has turned read-only still has the file.
            let _ = shelf::note_use(&path);
            if verified { path.is_file() } else { hash(&path).is_ok_and(|it| it == expected.as_str()) }
        };
        if !self.disk.run(is_cached).await {
            let mut retry = Retry::default();
            loop {
                match self.download(id).await {
                    Ok(()) => break,
                    Err(Setback::Disk(error)) => return Err(error),
                    Err(Setback::Server(cause)) => {
                        retry.complain_and_pause(&format!("cannot download upload {id}: {cause}")).await;
                    }
                }
            }
            self.trim().await;
        }
        entry.is_verified = true;
        Ok(lease.clone())
    }

    /// One try, for a small archive that the disk cannot take.
    pub async fn fetch_into_memory(&self, id: &FileId) -> Result<File, String> {
        let no_room = |error: io::Error| format!("it cannot be held in memory: {error}");
        let mut file = File::from(memfd_create("upload", MemfdFlags::CLOEXEC).map_err(|error| no_room(error.into()))?);
        let (mut response, mut hash, mut size) = (self.request(id).await?, digest::Context::new(&digest::SHA256), 0);
        while let Some(chunk) = promptly(response.chunk()).await? {
            size += chunk.len() as u64;
            if size > MOST_IN_MEMORY.0 {
                return Err(format!("it is larger than the {MOST_IN_MEMORY} that may be held in memory"));
            }
            hash.update(&chunk);
            file.write_all(&chunk).map_err(no_room)?;
        }
        verify(hash, id).map(|()| file)
    }

    async fn request(&self, id: &FileId) -> Result<Response, String> {
        let response = promptly(self.remote.request(Method::GET, &wire::upload_path(id)).send()).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(promptly(async { Ok(refusal(response).await) }).await?)
    }

    async fn download(&self, id: &FileId) -> Result<(), Setback> {
        let _turn = self.downloads.acquire().await;
        let mut response = self.request(id).await.map_err(Setback::Server)?;
        let (cache, disk) = (self.layout.cache(), self.disk.clone());
        let mut draft = self.disk.run(move || Draft::create(&cache, disk)).await.map_err(Setback::Disk)?;
        let mut bytes = Vec::new();
        loop {
            let chunk = promptly(response.chunk()).await.map_err(Setback::Server)?;
            bytes.extend_from_slice(chunk.as_deref().unwrap_or_default());
            if chunk.is_none() || bytes.len() >= WRITE_BYTES {
                let bytes = std::mem::take(&mut bytes);
                draft = self.disk.run(move || draft.append(&bytes)).await.map_err(Setback::Disk)?;
            }
            if chunk.is_none() {
                break;
            }
        }
        verify(draft.hash.clone(), id).map_err(Setback::Server)?;
        let (from, to) = (draft.path.clone(), self.layout.upload(id));
        self.disk.run(move || fs::rename(from, to)).await.map_err(Setback::Disk)
    }

    /// Removes the archives that were used longest ago.
    pub async fn trim(&self) {
        let this = self.clone();
        self.trims.run(move || this.trim_now()).await;
        self.entries().retain(|_, it| it.is_held() || it.0.try_lock().is_ok_and(|it| it.is_verified));
    }

    fn trim_now(&self) {
        let held: Vec<_> = self.entries().iter().filter(|(_, it)| it.is_held()).map(|(id, _)| id.clone()).collect();
        // So that an archive's age counts from the end of a long task.
        held.iter().for_each(|id| drop(shelf::note_use(&self.layout.upload(id))));
        let id_of = |file: &Shelved| FileId::try_from(file.path.file_name()?.to_str()?.to_owned()).ok();
        let mut files = shelf::list(&self.layout.cache());
        files.retain(|cached| id_of(&cached.file).is_some());
        self.retention.of_uploads().enforce(&files, None, |file| {
            id_of(file).and_then(|id| self.claim(id)).is_some_and(|mut entry| {
                entry.is_verified = false;
                fs::remove_file(&file.path).is_ok()
            })
        });
    }

    /// `None` for an archive that is in use. Nobody can take a lease meanwhile, since the table is locked.
    fn claim(&self, id: FileId) -> Option<OwnedMutexGuard<Entry>> {
        let mut entries = self.entries();
        Some(&*entries.entry(id).or_default()).filter(|lease| !lease.is_held())?.0.clone().try_lock_owned().ok()
    }
}

impl Lease {
    /// For the table's own, which does not count.
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

async fn promptly<T>(reply: impl Future<Output = reqwest::Result<T>>) -> Result<T, String> {
    timeout(STALL_DEADLINE, reply).await.map_err(|_| format!("nothing came for {STALL_DEADLINE:?}"))?.map_err(cause_of)
}

fn verify(hash: digest::Context, id: &FileId) -> Result<(), String> {
    let is_right = hex::encode(hash.finish()) == id.as_str();
    is_right.then_some(()).ok_or_else(|| "what came does not have the upload's checksum".to_owned())
}

/// A download under way. Its file goes when it is dropped, unless it has been renamed.
struct Draft {
    path: PathBuf,
    file: Option<File>,
    hash: digest::Context,
    disk: Disk,
}

impl Draft {
    fn create(cache: &Path, disk: Disk) -> io::Result<Self> {
        create_private_folder(cache)?;
        let path = cache.join(format!(".{}", muster_trust::random_secret()));
        Ok(Self { file: Some(create_private_file(&path)?), path, hash: digest::Context::new(&digest::SHA256), disk })
    }

    fn append(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.hash.update(bytes);
        self.file.iter_mut().try_for_each(|file| file.write_all(bytes))?;
        Ok(self)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Even a close can hang with the disk.
        let (path, file) = (std::mem::take(&mut self.path), self.file.take());
        self.disk.run_behind(move || drop((fs::remove_file(path), file)));
    }
}

fn hash(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(WRITE_BYTES, File::open(path)?);
    let mut hash = digest::Context::new(&digest::SHA256);
    while !reader.fill_buf()?.is_empty() {
        hash.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(hex::encode(hash.finish()))
}
