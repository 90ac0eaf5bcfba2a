//! The files that jobs and pools name: tables and uploads, each stored under the SHA-256 of its content.

mod archive;
mod draft;
mod parameters;
mod table;

use std::{
    collections::HashMap,
    fs,
    io::{self, Read, Seek},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_model::{FileId, Size, each::EachError};
use muster_protocol::api;
use muster_store::Store;
use tokio::sync::Semaphore;

use self::draft::Draft;
pub use self::{
    parameters::Parameters,
    table::{Rows, Table},
};
use crate::{
    blocking::in_turn,
    folder::{CACHE, DRAFTS, DataFolder, remove_if_there},
    vault::Vault,
    vitals::lock,
};

const UNUSED_FOR: Duration = Duration::from_secs(24 * 3600);
const FETCHED_AT_ONCE: usize = 4;
const RECEIVED_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Table,
    Upload,
}

impl Kind {
    pub fn shelf(self) -> &'static str {
        match self {
            Self::Table => "tables",
            Self::Upload => "uploads",
        }
    }

    pub fn name(self, id: &FileId) -> String {
        format!("{}/{id}", self.shelf())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error(transparent)]
    Table(#[from] EachError),
    #[error("the upload {0}")]
    Archive(String),
    #[error("the upload is over the server's limit of {0}; leave out what the job does not need")]
    TooLarge(Size),
    #[error("cannot store the file: {0}")]
    Io(#[from] io::Error),
}

pub struct Files {
    vault: Arc<Vault>,
    /// Has the files, or copies of them if the vault is elsewhere.
    local: PathBuf,
    drafts: PathBuf,
    /// A file is removed only under this lock, and only if it has no entry.
    claims: Mutex<HashMap<(Kind, FileId), Claims>>,
    turns: Arc<Semaphore>,
    fetches: Arc<Semaphore>,
    /// When a sweep first saw each file that has no copy here to tell its age.
    first_seen: Mutex<HashMap<String, Instant>>,
}

/// Why a file that no stored job names must stay.
struct Claims {
    /// Times that it was sent, less the submits that have followed.
    awaited: u32,
    last_sent: Instant,
    submits_under_way: u32,
}

/// Keeps a file while a job that names it is being submitted.
pub struct Claim {
    files: Arc<Files>,
    key: (Kind, FileId),
}

impl Files {
    pub fn open(folder: &DataFolder, vault: Arc<Vault>) -> anyhow::Result<Self> {
        let local = if vault.folder().is_some() { "." } else { CACHE };
        for kind in [Kind::Table, Kind::Upload] {
            folder.subfolder(&format!("{local}/{}", kind.shelf()))?;
        }
        Ok(Self {
            vault,
            local: folder.path(local),
            drafts: folder.subfolder(DRAFTS)?,
            claims: Mutex::default(),
            turns: Arc::new(Semaphore::new(RECEIVED_AT_ONCE)),
            fetches: Arc::new(Semaphore::new(FETCHED_AT_ONCE)),
            first_seen: Mutex::default(),
        })
    }

    /// Blocks. Gives the path of the file, which it first copies from the vault if need be.
    pub fn fetch(&self, kind: Kind, id: &FileId) -> io::Result<PathBuf> {
        let (path, name) = (self.path(kind, id), kind.name(id));
        if !path.try_exists()? {
            let mut draft = Draft::new(&self.drafts)?;
            io::copy(&mut self.vault.reader(&name, self.vault.size(&name)?), &mut draft)?;
            let (found, file) = draft.finish()?;
            if found != *id {
                return Err(io::Error::new(io::ErrorKind::InvalidData, format!("the stored file {name} is damaged")));
            }
            file.persist(&path)?;
        }
        Ok(path)
    }

    /// After a takeover every node asks at once. Most then find the copy that the first have made.
    pub async fn fetch_in_turn(self: &Arc<Self>, kind: Kind, id: FileId) -> io::Result<PathBuf> {
        let (files, path) = (self.clone(), self.path(kind, &id));
        if self.vault.folder().is_some() || tokio::fs::try_exists(&path).await? {
            return Ok(path);
        }
        in_turn(&self.fetches, move || files.fetch(kind, &id)).await
    }

    /// Blocks.
    pub fn table(&self, id: &FileId) -> io::Result<Table> {
        Table::open(&self.fetch(Kind::Table, id)?)
    }

    /// Whether a read that failed so may work later. Wrong credentials are no fault of a task either.
    pub fn may_mend(&self, error: &io::Error) -> bool {
        self.vault.folder().is_none() && !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData)
    }

    /// A file with no name, for a body that is still arriving.
    pub fn scratch(&self) -> io::Result<fs::File> {
        tempfile::tempfile_in(&self.drafts)
    }

    /// Runs work that may block for as long as it takes to check and store a file.
    pub async fn receive<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let files = self.clone();
        in_turn(&self.turns, move || work(&files)).await
    }

    pub fn add_table(
        &self,
        columns: Vec<String>,
        rows: impl Iterator<Item = Result<Vec<String>, EachError>>,
    ) -> Result<api::Table, IntakeError> {
        let mut draft = Draft::new(&self.drafts)?;
        let rows = table::write(&mut draft, tempfile::tempfile_in(&self.drafts)?, &columns, rows)?;
        Ok(api::Table { id: self.keep(Kind::Table, draft)?, rows, columns })
    }

    pub fn add_upload(&self, input: impl Read, limit: Size) -> Result<api::Upload, IntakeError> {
        let mut draft = Draft::new(&self.drafts)?;
        let bytes = io::copy(&mut input.take(limit.0.saturating_add(1)), &mut draft)?;
        if bytes > limit.0 {
            return Err(IntakeError::TooLarge(limit));
        }
        let mut written = draft.written()?;
        written.rewind()?;
        archive::check(written, bytes).map_err(IntakeError::Archive)?;
        Ok(api::Upload { id: self.keep(Kind::Upload, draft)?, bytes })
    }

    fn keep(&self, kind: Kind, draft: Draft) -> io::Result<FileId> {
        let (id, file) = draft.finish()?;
        self.change_claims((kind, id.clone()), |claims| {
            claims.awaited = claims.awaited.saturating_add(1);
            claims.last_sent = Instant::now();
        });
        let file = file.into_temp_path();
        self.vault.put(&kind.name(&id), &file)?;
        if self.vault.folder().is_none() {
            file.persist(self.path(kind, &id))?;
        }
        Ok(id)
    }

    /// Blocks. Check afterwards that the file is there: it then stays.
    pub fn claim(self: &Arc<Self>, kind: Kind, id: &FileId) -> Claim {
        let key = (kind, id.clone());
        self.change_claims(key.clone(), |claims| claims.submits_under_way += 1);
        Claim { files: self.clone(), key }
    }

    pub fn remove_if_unused(&self, store: &Store, kind: Kind, id: FileId) -> anyhow::Result<()> {
        let (path, key) = (self.path(kind, &id), (kind, id));
        let claims = lock(&self.claims);
        if !claims.contains_key(&key) && !store.read(|view| view.is_file_used(&key.1))? {
            remove_if_there(&path)?;
            self.vault.remove(&[kind.name(&key.1)])?;
        }
        Ok(())
    }

    /// Removes the files that were sent over a day ago, and that no job or pool names.
    pub fn remove_forgotten(&self, store: &Store) -> anyhow::Result<()> {
        lock(&self.claims).retain(|_, claims| claims.submits_under_way > 0 || claims.last_sent.elapsed() < UNUSED_FOR);
        let seen_before = std::mem::take(&mut *lock(&self.first_seen));
        for kind in [Kind::Table, Kind::Upload] {
            for (name, _) in self.vault.list(kind.shelf())? {
                let Ok(id) = FileId::try_from(name[kind.shelf().len() + 1..].to_owned()) else { continue };
                let age = match self.path(kind, &id).metadata() {
                    Ok(copy) => copy.modified()?.elapsed().unwrap_or_default(),
                    Err(_) => {
                        let seen = seen_before.get(&name).copied().unwrap_or_else(Instant::now);
                        lock(&self.first_seen).entry(name).or_insert(seen).elapsed()
                    }
                };
                if age > UNUSED_FOR {
                    self.remove_if_unused(store, kind, id)?;
                }
            }
        }
        Ok(())
    }

    fn change_claims(&self, key: (Kind, FileId), change: impl FnOnce(&mut Claims)) {
        let mut all = lock(&self.claims);
        let claims =
            all.entry(key.clone()).or_insert(Claims { awaited: 0, last_sent: Instant::now(), submits_under_way: 0 });
        change(claims);
        if claims.awaited == 0 && claims.submits_under_way == 0 {
            all.remove(&key);
        }
    }

    fn path(&self, kind: Kind, id: &FileId) -> PathBuf {
        self.local.join(kind.name(id))
    }
}

impl Claim {
    /// A stored job names the file now, and keeps it from here on.
    pub fn fulfil(self) {
        self.files.change_claims(self.key.clone(), |claims| claims.awaited = claims.awaited.saturating_sub(1));
    }
}

/// Blocks.
impl Drop for Claim {
    fn drop(&mut self) {
        self.files.change_claims(self.key.clone(), |claims| claims.submits_under_way -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[tokio::test]
    async fn a_file_goes_when_it_is_old_and_nobody_claims_it() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = DataFolder::lock(scratch.path()).await.unwrap();
        let store = Arc::new(Store::open(&folder.path("muster.db")).unwrap());
        let open = || Files::open(&folder, Arc::new(Vault::new(&folder, store.clone(), None))).unwrap();
        let add = |line: &str| {
            let rows = [Ok(vec![line.to_owned()])].into_iter();
            open().add_table(vec!["line".into()], rows).unwrap().id
        };
        let [young, old, claimed] = ["young", "old", "claimed"].map(add);
        let files = Arc::new(open());
        for id in [&old, &claimed] {
            let file = fs::File::open(files.path(Kind::Table, id)).unwrap();
            file.set_modified(SystemTime::now() - 2 * UNUSED_FOR).unwrap();
        }

        let _claim = files.claim(Kind::Table, &claimed);
        files.remove_forgotten(&store).unwrap();
        assert_eq!([&young, &old, &claimed].map(|id| files.table(id).is_ok()), [true, false, true]);
    }
}
