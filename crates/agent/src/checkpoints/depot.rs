//! Moves one attempt's archives to and from the server or a store. Each call is one try, and goes on where the last stopped.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use muster_agent_core::checkpoints::Setback;
use muster_keeper::layout::create_private_folder;
use muster_model::{
    AssignmentId,
    checkpoints::{Archive, Proposal},
    data::Location,
};
use muster_protocol::{
    checkpoints::{self as routes, Part, Terms},
    wire::MAX_CHUNK_BYTES,
};
use muster_storage::{Error, Source, Storage, Upload};
use reqwest::{Method, RequestBuilder, Response, StatusCode};

use super::Means;
use crate::{
    data::{self, Data},
    disk::Disk,
    remote::{cause_of, refusal},
};

const DEADLINE: Duration = Duration::from_secs(30);
/// The slowest line, and the slowest disk of the server, that are waited for.
const LINE_BYTES_PER_SECOND: u64 = 64 << 10;
const DISK_BYTES_PER_SECOND: u64 = 4 << 20;

pub struct Depot {
    pub id: AssignmentId,
    pub means: Means,
    storage: Storage,
    notes: PathBuf,
}

/// A file in the spool, which goes when this is dropped.
pub struct Scratch {
    pub path: PathBuf,
    disk: Disk,
}

/// An archive on its way.
pub struct Parcel {
    archive: Archive,
    file: Scratch,
    sent: u64,
    staged: Option<Staged>,
    /// The checkpoint that it was last proposed in the place of.
    replaces: Option<Archive>,
}

/// An upload to a store, which is aborted when this is dropped.
struct Staged {
    upload: Upload,
    storage: Storage,
    notes: PathBuf,
}

impl Parcel {
    pub fn new(archive: Archive, file: Scratch) -> Self {
        Self { archive, file, sent: 0, staged: None, replaces: None }
    }
}

impl Depot {
    pub fn new(id: AssignmentId, means: Means, data: &Data) -> Self {
        Self { id, means, storage: data.storage_of(id), notes: data.notes_of(id) }
    }

    pub fn folder(&self) -> PathBuf {
        self.means.layout.checkpoint(self.id)
    }

    pub fn scratch(&self, archive: u64) -> Scratch {
        Scratch { path: self.folder().join(format!("{archive:016x}.tar")), disk: self.means.disk.clone() }
    }

    fn request(&self, method: Method, path: &str, allowance_s: u64) -> RequestBuilder {
        self.means.remote.request(method, path).timeout(DEADLINE + Duration::from_secs(allowance_s))
    }

    pub async fn terms(&self) -> Result<Terms, Setback> {
        call(self.request(Method::GET, &routes::path(self.id), 0)).await?.json().await.map_err(away)
    }

    pub async fn parts(&self) -> Result<Vec<Part>, Setback> {
        call(self.request(Method::GET, &routes::parts_path(self.id), 0)).await?.json().await.map_err(away)
    }

    /// If the server does not hear it, the node's log still has it.
    pub async fn report(&self, trouble: &str) {
        let trouble: String = trouble.chars().take(1000).collect();
        let _ = call(self.request(Method::POST, &routes::trouble_path(self.id), 0).body(trouble)).await;
    }

    /// Makes it the task's checkpoint.
    pub async fn deliver(&self, parcel: &mut Parcel) -> Result<(), Setback> {
        let Terms { prefix, current, .. } = self.terms().await?;
        // Otherwise only the answer to the last try was lost.
        if current != Some(parcel.archive) {
            parcel.replaces = current;
            let delivered = self.store_and_propose(parcel, prefix.as_ref()).await;
            if prefix.is_none() && matches!(delivered, Err(Setback::Conflict(_))) {
                parcel.sent = 0;
            }
            delivered?;
        }
        if let Some(old) = prefix.zip(parcel.replaces).and_then(|(prefix, old)| prefix.join(&old.file_name()).ok())
            && let Err(error) = self.storage.delete(&old).await
        {
            tracing::warn!("the old checkpoint {old} stays until its task needs none: {error}");
        }
        Ok(())
    }

    async fn store_and_propose(&self, parcel: &mut Parcel, prefix: Option<&Location>) -> Result<(), Setback> {
        let archive = parcel.archive;
        while parcel.sent < archive.bytes {
            parcel.sent += match prefix {
                Some(prefix) => self.put(parcel, prefix).await?,
                None => self.send_chunk(parcel).await?,
            };
        }
        let proposal = Proposal { archive, replaces: parcel.replaces.map(|old| old.id) };
        let request = self.request(Method::POST, &routes::path(self.id), archive.bytes / DISK_BYTES_PER_SECOND);
        call(request.json(&proposal)).await.map(drop)
    }

    async fn send_chunk(&self, parcel: &Parcel) -> Result<u64, Setback> {
        let _turn = self.means.requests.acquire().await;
        let (path, offset) = (parcel.file.path.clone(), parcel.sent);
        let count = (parcel.archive.bytes - offset).min(MAX_CHUNK_BYTES as u64);
        let mut bytes = vec![0; count as usize];
        let bytes = self.means.disk.run(move || File::open(path)?.read_exact_at(&mut bytes, offset).map(|()| bytes));
        let bytes = bytes.await?;
        let request = self.request(Method::POST, &routes::draft_path(self.id, offset), count / LINE_BYTES_PER_SECOND);
        call(request.body(bytes)).await.map(|_| count)
    }

    async fn put(&self, parcel: &mut Parcel, prefix: &Location) -> Result<u64, Setback> {
        let archive = parcel.archive;
        let to = prefix.join(&archive.file_name()).map_err(Setback::Refused)?;
        let staged = parcel.staged.get_or_insert_with(|| {
            let notes = self.notes.with_extension(format!("{:016x}", archive.id));
            let source = Source { path: parcel.file.path.clone(), offset: 0, length: archive.bytes };
            Staged { upload: Upload::new(source, to, notes.join("0")), storage: self.storage.clone(), notes }
        });
        let notes = staged.notes.clone();
        self.means.disk.run(move || create_private_folder(&notes)).await?;
        self.storage.put(&mut staged.upload).await.map_err(of_the_store)?;
        Ok(archive.bytes)
    }

    /// Completes `file`, which is missing or holds the start of the part's archive.
    pub async fn fetch(&self, part: &Part, file: &Path) -> Result<(), Setback> {
        let archive = part.checkpoint.archive;
        if let Some(prefix) = &part.checkpoint.prefix {
            let from = prefix.join(&archive.file_name()).map_err(Setback::Refused)?;
            let object = self.storage.head(&from).await.map_err(of_the_store)?;
            return self.storage.get(&object, file).await.map_err(of_the_store);
        }
        let path = file.to_owned();
        let mut offset = self.means.disk.run(move || path.metadata().map_or(0, |found| found.len())).await;
        while offset < archive.bytes {
            let _turn = self.means.requests.acquire().await;
            let allowance = MAX_CHUNK_BYTES as u64 / LINE_BYTES_PER_SECOND;
            let request = self.request(Method::GET, &routes::part_path(self.id, part, offset), allowance);
            let bytes = call(request).await?.bytes().await.map_err(away)?;
            let (path, count) = (file.to_owned(), bytes.len() as u64);
            let open = move || File::options().write(true).create(true).truncate(false).open(path);
            self.means.disk.run(move || open()?.write_all_at(&bytes, offset)).await?;
            if count == 0 {
                break;
            }
            offset += count;
        }
        Ok(())
    }
}

fn of_the_store(error: Error) -> Setback {
    match error {
        Error::Missing(cause) => Setback::Missing(cause),
        Error::Refused(cause) | Error::Disk(cause) => Setback::Refused(cause),
        Error::Down(_) | Error::Changed | Error::Late => Setback::Down(error.to_string()),
    }
}

fn away(error: reqwest::Error) -> Setback {
    Setback::Away(cause_of(error))
}

async fn call(request: RequestBuilder) -> Result<Response, Setback> {
    let response = request.send().await.map_err(away)?;
    let setback = match response.status() {
        status if status.is_success() => return Ok(response),
        StatusCode::GONE | StatusCode::UNAUTHORIZED => return Err(Setback::Unwanted),
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => Setback::Away,
        StatusCode::CONFLICT => Setback::Conflict,
        StatusCode::NOT_FOUND => Setback::Missing,
        status if status.is_client_error() => Setback::Refused,
        _ => Setback::Down,
    };
    Err(setback(refusal(response).await))
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        self.disk.run_behind(move || drop(std::fs::remove_file(path)));
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let (storage, notes) = (self.storage.clone(), std::mem::take(&mut self.notes));
        tokio::spawn(async move { data::abort(&storage, vec![notes]).await });
    }
}
