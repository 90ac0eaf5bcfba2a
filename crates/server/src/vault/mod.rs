//! Where the cluster's files are kept: in the data folder, in object storage, or in PostgreSQL. A file has the same name
//! in each, and in a backup.
//!
//! ```text
//! tables/HASH, uploads/HASH       what jobs and pools name
//! output/JOB.pack                 output that a data folder took
//! output/JOB/SEGMENT.pack         output that was stored anywhere else, where nothing can be appended
//! checkpoints/JOB/INDEX/ID.tar
//! ```

mod choice;
mod folder;
mod objects;

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_store::Store;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard};

pub use self::{choice::Choice, objects::Objects};
use crate::folder::DataFolder;

pub const SHELVES: [&str; 4] = ["tables", "uploads", "output", "checkpoints"];
/// The kind of an error that waiting may mend.
pub const AWAY: io::ErrorKind = io::ErrorKind::HostUnreachable;
const READ_BYTES: u64 = 8 << 20;

/// But for those that wait for a backup, every call blocks.
pub struct Vault {
    place: Place,
    store: Arc<Store>,
    removals: Arc<RwLock<()>>,
}

enum Place {
    Folder(PathBuf),
    Objects(Objects),
    Database,
}

impl Vault {
    pub fn new(folder: &DataFolder, store: Arc<Store>, objects: Option<Objects>) -> Self {
        let place = match objects {
            Some(objects) => Place::Objects(objects),
            None if store.is_shared() => Place::Database,
            None => Place::Folder(folder.path("")),
        };
        Self { place, store, removals: Arc::default() }
    }

    /// The data folder, if the files are there.
    pub fn folder(&self) -> Option<&Path> {
        if let Place::Folder(root) = &self.place { Some(root) } else { None }
    }

    pub fn objects(&self) -> Option<&Objects> {
        if let Place::Objects(objects) = &self.place { Some(objects) } else { None }
    }

    /// Makes a file of the data folder durable under the name. It is moved there, or else left where it is.
    pub fn put(&self, name: &str, from: &Path) -> io::Result<()> {
        match &self.place {
            Place::Folder(root) => folder::put(root, name, from),
            Place::Objects(objects) => objects.put(name, from),
            Place::Database => self.store.put_file(name, File::open(from)?).map_err(from_store),
        }
    }

    /// The stretches, one after another. Each must lie within its file.
    pub fn read(&self, stretches: &[(String, Range<u64>)]) -> io::Result<Vec<Vec<u8>>> {
        let found = match &self.place {
            Place::Folder(root) => folder::read(root, stretches)?,
            Place::Objects(objects) => objects.read(stretches)?,
            Place::Database => {
                let read = |view: &muster_store::View<'_>| {
                    stretches.iter().map(|(name, range)| view.file_range(name, range.clone())).collect()
                };
                let found: Option<_> = self.store.read(read).map_err(from_store)?;
                found.ok_or(io::ErrorKind::NotFound)?
            }
        };
        let is_whole = found.iter().zip(stretches).all(|(bytes, (_, it))| bytes.len() as u64 == it.end - it.start);
        if is_whole { Ok(found) } else { Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut short")) }
    }

    pub fn read_one(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        Ok(self.read(&[(name.to_owned(), range)])?.pop().unwrap_or_default())
    }

    /// The first `size` bytes.
    pub fn reader<'a>(&'a self, name: &'a str, size: u64) -> impl Read + 'a {
        Reader { vault: self, name, unread: 0..size, piece: io::Cursor::default() }
    }

    pub fn size(&self, name: &str) -> io::Result<u64> {
        match &self.place {
            Place::Folder(root) => Ok(root.join(name).metadata()?.len()),
            Place::Objects(objects) => objects.size(name),
            Place::Database => {
                let files = self.store.read(|view| view.files(name)).map_err(from_store)?;
                Ok(files.into_iter().find(|(found, _)| found == name).ok_or(io::ErrorKind::NotFound)?.1)
            }
        }
    }

    /// The whole names and the sizes of the files in this folder, at any depth.
    pub fn list(&self, under: &str) -> io::Result<Vec<(String, u64)>> {
        match &self.place {
            Place::Folder(root) => folder::list(root, under),
            Place::Objects(objects) => objects.list(under),
            Place::Database => self.store.read(|view| view.files(&format!("{under}/"))).map_err(from_store),
        }
    }

    pub fn list_all(&self) -> io::Result<Vec<(String, u64)>> {
        let mut all = SHELVES.iter().map(|shelf| self.list(shelf)).collect::<io::Result<Vec<_>>>()?.concat();
        all.retain(|(name, _)| !name.starts_with(crate::checkpoints::DRAFTS));
        Ok(all)
    }

    /// One that is not there is no error. The caller has a turn from [`Self::turn_to_remove`].
    pub fn remove(&self, names: &[String]) -> io::Result<()> {
        match &self.place {
            Place::Folder(root) => names.iter().try_for_each(|name| crate::folder::remove_if_there(&root.join(name))),
            Place::Database => names.iter().try_for_each(|name| self.store.remove_file(name)).map_err(from_store),
            // What was chosen while this server still led holds nothing of its successor's.
            Place::Objects(objects) => {
                self.store.confirm_lead().map_err(from_store).and_then(|()| objects.remove(names))
            }
        }
    }

    pub fn remove_under(&self, under: &str) -> io::Result<()> {
        match &self.place {
            Place::Folder(root) => crate::folder::remove_folder(&root.join(under)),
            _ => self.remove(&self.list(under)?.into_iter().map(|(name, _)| name).collect::<Vec<_>>()),
        }
    }

    /// Waits while a backup is copying the files.
    pub async fn turn_to_remove(&self) -> RwLockReadGuard<'_, ()> {
        self.removals.read().await
    }

    pub fn turn_to_remove_now(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.removals.try_read().ok()
    }

    /// Until the guard is dropped, no file is removed.
    pub async fn keep_all(&self) -> OwnedRwLockWriteGuard<()> {
        self.removals.clone().write_owned().await
    }
}

fn from_store(error: muster_store::Error) -> io::Error {
    match error {
        muster_store::Error::Io(error) => error,
        muster_store::Error::Away(cause) => io::Error::new(AWAY, cause),
        error => io::Error::other(error),
    }
}

struct Reader<'a> {
    vault: &'a Vault,
    name: &'a str,
    unread: Range<u64>,
    piece: io::Cursor<Vec<u8>>,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 && !self.unread.is_empty() {
            let end = self.unread.end.min(self.unread.start + READ_BYTES);
            self.piece = io::Cursor::new(self.vault.read_one(self.name, self.unread.start..end)?);
            self.unread.start = end;
        }
        self.piece.read(buffer)
    }
}
