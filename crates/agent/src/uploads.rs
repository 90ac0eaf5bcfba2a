//! The node's cache of archives: jobs' `upload`, and pools' `files`.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use muster_keeper::layout::{Layout, create_private_file, create_private_folder};
use muster_model::{FileId, Size};
use muster_protocol::wire;
use reqwest::{Method, Response};
use ring::digest;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    disk::Disk,
    remote::{Remote, Retry, cause_of, refusal},
};

/// Archives that are in use stay, even beyond these.
const CACHE_SIZE: Size = Size::gib(4);
const CACHE_FILES: usize = 256;
const MOST_IN_MEMORY: Size = Size::mib(64);
const CONCURRENT_DOWNLOADS: usize = 2;
/// The longest wait for the next bytes of a download.
const STALL_DEADLINE: Duration = Duration::from_secs(20);
const WRITE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Uploads {
    layout: Layout,
    remote: Remote,
    disk: Disk,
    downloads: Arc<Semaphore>,
    entries: Arc<Mutex<HashMap<FileId, Lease>>>,
}

/// Keeps an archive in the cache. Its lock is held by whoever checks, downloads or removes the file.
#[derive(Clone, Default)]
pub struct Lease(Arc<tokio::sync::Mutex<Entry>>);

#[derive(Default)]
struct Entry {
    /// `None` until this agent has verified the file, which a crash of the machine may have spoiled.
    used: Option<Instant>,
}

enum Setback {
    Server(String),
    Disk(io::Error),
}

impl Uploads {
    pub fn new(layout: Layout, remote: Remote) -> Self {
        let downloads = Arc::new(Semaphore::new(CONCURRENT_DOWNLOADS));
        Self { layout, remote, disk: Disk::with_threads(4), downloads, entries: Arc::default() }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<FileId, Lease>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the server for ever. An error is one of this node's disk.
    pub async fn fetch(&self, id: &FileId) -> io::Result<Lease> {
        let lease = self.entries().entry(id.clone()).or_default().clone();
        let mut entry = lease.0.lock().await;
        let (path, expected, verified) = (self.layout.upload(id), id.clone(), entry.used.is_some());
        let is_cached =
            move || if verified { path.is_file() } else { hash(&path).is_ok_and(|it| it == expected.as_str()) };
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
        entry.used = Some(Instant::now());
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
    async fn trim(&self) {
        let cache = self.layout.cache();
        let mut files = self.disk.run(move || list(&cache)).await;
        files.sort_by_cached_key(|(id, _)| self.entries().get(id).and_then(|it| it.0.try_lock().ok()?.used));
        let (mut count, mut bytes) = (files.len(), files.iter().map(|(_, size)| size).sum::<u64>());
        for (id, size) in files {
            if count <= CACHE_FILES && bytes <= CACHE_SIZE.0 {
                break;
            }
            let lease = self.entries().entry(id.clone()).or_default().clone();
            // The table holds one reference, and this loop another.
            if Arc::strong_count(&lease.0) == 2
                && let Ok(mut entry) = lease.0.try_lock_owned()
            {
                (entry.used, count, bytes) = (None, count - 1, bytes - size);
                let path = self.layout.upload(&id);
                self.disk.run(move || drop((fs::remove_file(path), entry))).await;
            }
        }
        self.entries()
            .retain(|_, it| Arc::strong_count(&it.0) > 1 || it.0.try_lock().is_ok_and(|it| it.used.is_some()));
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

fn list(cache: &Path) -> Vec<(FileId, u64)> {
    let file = |entry: fs::DirEntry| {
        Some((entry.file_name().into_string().ok()?.try_into().ok()?, entry.metadata().ok()?.len()))
    };
    fs::read_dir(cache).into_iter().flatten().flatten().filter_map(file).collect()
}
