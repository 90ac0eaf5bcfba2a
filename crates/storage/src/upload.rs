//! A write in two steps: a long one that nobody sees, and a short one that replaces only what was seen in the first.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{IF_MATCH, IF_NONE_MATCH};
use object_store::{PutMode, PutPayload, UpdateVersion, multipart::PartId};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::{
    Error, Location, Result, Storage, aws, blocking,
    bucket::{Bucket, PROMPTLY, key},
    error::{unless_missing, within},
    folder::{self, Folders},
};

/// A file of up to this size is written in one request.
const PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 3;
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;
const COMPLETION_DEADLINE: Duration = Duration::from_secs(600);

/// What the parts of all uploads of this process hold in memory together, unless one alone is larger.
const PARTS_MEMORY_BYTES: u32 = 24 << 20;
static PARTS_MEMORY: Semaphore = Semaphore::const_new(PARTS_MEMORY_BYTES as usize);
/// Whole files have their own, so that their leave does not run out behind the parts of others.
static FILES_MEMORY: Semaphore = Semaphore::const_new(2 * PART_BYTES as usize);

/// A stretch of a local file, which must not change.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    pub offset: u64,
    pub length: u64,
}

pub struct Upload {
    source: Source,
    to: Location,
    /// Where an unfinished upload is written down, for [`Storage::abort`].
    note: PathBuf,
    /// A multipart upload's id, or a hidden file's name.
    draft: Option<String>,
    parts: Vec<PartId>,
    is_staged: bool,
    /// What was seen in its place.
    replaces: Option<PutMode>,
    /// False once the store has turned out to have no conditional writes.
    is_conditional: bool,
}

#[derive(Serialize, Deserialize)]
struct Note {
    to: Location,
    draft: String,
}

impl Upload {
    pub fn new(source: Source, to: Location, note: PathBuf) -> Self {
        Self {
            source,
            to,
            note,
            draft: None,
            parts: Vec::new(),
            is_staged: false,
            replaces: None,
            is_conditional: true,
        }
    }

    pub fn location(&self) -> &Location {
        &self.to
    }

    async fn begin(&mut self, draft: String) -> Result<String> {
        let (path, note) = (self.note.clone(), Note { to: self.to.clone(), draft: draft.clone() });
        let write = move || fs::write(path, serde_json::to_vec(&note)?);
        blocking(move || write().map_err(Error::disk)).await?;
        Ok(self.draft.insert(draft).clone())
    }

    fn forget_draft(&mut self) {
        (self.draft, self.is_staged) = (None, false);
        self.parts.clear();
    }

    async fn send_parts(&mut self, bucket: &Bucket) -> Result<()> {
        let key = key(&self.to)?;
        let id = match self.draft.clone() {
            Some(id) => id,
            None => self.begin(within(PROMPTLY, bucket.store.create_multipart(&key)).await?).await?,
        };
        let size = PART_BYTES.max(self.source.length.div_ceil(MOST_PARTS));
        let (source, key, id) = (&self.source, &key, &id);
        let send = |index: u64| async move {
            let length = size.min(source.length - index * size);
            let _memory = PARTS_MEMORY.acquire_many(length.min(PARTS_MEMORY_BYTES.into()) as u32).await;
            let bytes = read(source, index * size, length).await?;
            within(deadline_for(length), bucket.store.put_part(key, id, index as usize, bytes)).await
        };
        let unsent = self.parts.len() as u64..source.length.div_ceil(size);
        let mut parts = stream::iter(unsent).map(send).buffered(PARTS_AT_ONCE);
        while let Some(part) = parts.try_next().await? {
            self.parts.push(part);
        }
        Ok(())
    }

    async fn write(&self, bucket: &Bucket, mode: PutMode, until: Option<Instant>) -> Result<()> {
        let key = key(&self.to)?;
        let Some(id) = &self.draft else {
            let _memory = FILES_MEMORY.acquire_many(self.source.length as u32).await;
            let bytes = read(&self.source, 0, self.source.length).await?;
            in_time(until)?;
            let put = bucket.store.put_opts(&key, bytes, mode.into());
            return within(deadline_for(self.source.length), put).await.map(drop);
        };
        let condition = match mode {
            PutMode::Overwrite => None,
            PutMode::Create => Some((IF_NONE_MATCH, "*".to_owned())),
            PutMode::Update(seen) => seen.e_tag.map(|tag| (IF_MATCH, tag)),
        };
        in_time(until)?;
        let complete = bucket.store.complete_multipart(&key, id, self.parts.clone());
        within(COMPLETION_DEADLINE, aws::CONDITION.scope(condition, complete)).await.map(drop)
    }
}

impl Storage {
    /// Sends what can be sent invisibly, and looks at what the upload would replace.
    pub async fn stage(&self, upload: &mut Upload) -> Result<()> {
        if upload.replaces.is_some() {
            return Ok(());
        }
        let Some(bucket) = self.bucket(&upload.to).await? else { return stage_file(&self.folders, upload).await };
        if upload.source.length > PART_BYTES && !upload.is_staged {
            match upload.send_parts(&bucket).await {
                // The store has dropped the parts.
                Err(Error::Missing(cause)) if upload.draft.is_some() => {
                    upload.forget_draft();
                    return Err(Error::Down(cause));
                }
                sent => upload.is_staged = sent.map(|()| true)?,
            }
        }
        upload.replaces = Some(match bucket.head(&upload.to).await {
            _ if !upload.is_conditional => PutMode::Overwrite,
            Ok(found) => PutMode::Update(UpdateVersion { e_tag: found.e_tag, version: found.version }),
            Err(Error::Missing(_)) => PutMode::Create,
            // Credentials that may only write.
            Err(Error::Refused(_)) => PutMode::Overwrite,
            Err(error) => return Err(error),
        });
        Ok(())
    }

    /// The one visible write, which begins only before `until`. After [`Error::Changed`], [`Error::Late`] or
    /// [`Error::Down`], stage the upload again.
    pub async fn publish(&self, upload: &mut Upload, until: Option<Instant>) -> Result<()> {
        in_time(until)?;
        let mode = upload.replaces.take().ok_or(Error::Changed)?;
        let written = match (self.bucket(&upload.to).await?, mode) {
            (Some(bucket), mode) => upload.write(&bucket, mode, until).await,
            (None, mode) => {
                let seen = if let PutMode::Update(seen) = mode { seen.version } else { None };
                self.folders.publish(&upload.to, upload.draft.as_deref().unwrap_or_default(), seen).await
            }
        };
        match written {
            Ok(()) if upload.draft.is_some() => remove_note(&upload.note).await,
            // The parts are gone, as they are after a write whose answer was lost.
            Err(Error::Missing(_)) if upload.draft.is_some() => {
                self.abort(&upload.note).await?;
                upload.forget_draft();
                Err(Error::Changed)
            }
            Err(Error::Refused(cause)) if upload.is_conditional && cause.contains("501 Not Implemented") => {
                upload.is_conditional = false;
                Err(Error::Changed)
            }
            written => written,
        }
    }

    /// Both steps, for a writer that needs no leave between them. After an error, repeat it or [`Self::abort`].
    pub async fn put(&self, upload: &mut Upload) -> Result<()> {
        self.stage(upload).await?;
        self.publish(upload, None).await
    }

    /// Removes what the upload with this note has staged, also for one of an earlier process.
    pub async fn abort(&self, note: &Path) -> Result<()> {
        let Ok(bytes) = tokio::fs::read(note).await else { return Ok(()) };
        if let Ok(Note { to, draft }) = serde_json::from_slice(&bytes) {
            unless_missing(match self.bucket(&to).await? {
                Some(bucket) => within(PROMPTLY, bucket.store.abort_multipart(&key(&to)?, &draft)).await,
                None => self.folders.abort(&to, &draft).await,
            })?;
        }
        remove_note(note).await
    }
}

async fn stage_file(folders: &Folders, upload: &mut Upload) -> Result<()> {
    if !upload.is_staged {
        let draft = match upload.draft.clone() {
            Some(draft) => draft,
            None => upload.begin(folder::new_draft_name()).await?,
        };
        folders.stage(&upload.source, &upload.to, &draft).await?;
        upload.is_staged = true;
    }
    let seen = unless_missing(folders.head(&upload.to).await)?;
    let update = |version| PutMode::Update(UpdateVersion { e_tag: None, version: Some(version) });
    upload.replaces = Some(seen.map_or(PutMode::Create, |seen| update(seen.version)));
    Ok(())
}

/// One that stays costs a needless abort.
async fn remove_note(note: &Path) -> Result<()> {
    let _ = tokio::fs::remove_file(note).await;
    Ok(())
}

fn in_time(until: Option<Instant>) -> Result<()> {
    if until.is_some_and(|until| until <= Instant::now()) { Err(Error::Late) } else { Ok(()) }
}

fn deadline_for(bytes: u64) -> Duration {
    PROMPTLY + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}

async fn read(source: &Source, offset: u64, length: u64) -> Result<PutPayload> {
    // Made here, since the allocator would keep one for each of the many threads that read.
    let mut bytes = vec![0; length as usize];
    let (path, offset) = (source.path.clone(), source.offset + offset);
    let read = move || File::open(path)?.read_exact_at(&mut bytes, offset).map(|()| bytes);
    Ok(blocking(move || read().map_err(Error::disk)).await?.into())
}
