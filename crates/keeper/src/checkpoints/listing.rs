//! What a checkpoint folder holds. Each step is taken from an open folder and refuses a link, so nothing outside is
//! reached, even while files are being renamed.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use muster_model::{limits::CHECKPOINT_FILES, number};
use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, readlinkat, statat},
    io::Errno,
};
use serde::{Deserialize, Serialize};

/// Each level holds a descriptor.
const MOST_DEPTH: usize = 100;
/// Leaves room for the path of any node's data folder.
const LONGEST_PATH_BYTES: usize = 2048;
const OPEN: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Changes whenever the content does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamp {
    Folder,
    Link(OsString),
    File { inode: u64, bytes: u64, modified_ns: i128 },
}

impl Stamp {
    pub fn bytes(&self) -> u64 {
        if let Self::File { bytes, .. } = self { *bytes } else { 0 }
    }
}

pub type Listing = BTreeMap<PathBuf, Stamp>;

/// What was added, removed or changed, other than logs that have only grown.
pub fn changes<'a>(old: &'a Listing, new: &'a Listing) -> impl Iterator<Item = &'a PathBuf> {
    let is_same = |path: &Path, now: &Stamp| match (old.get(path), now) {
        (Some(Stamp::File { inode: was, bytes: had, .. }), Stamp::File { inode, bytes, .. }) if had < bytes => {
            was == inode && is_log(path)
        }
        (before, _) => before == Some(now),
    };
    let changed = new.iter().filter(move |(path, now)| !is_same(path, now)).map(|(path, _)| path);
    changed.chain(old.keys().filter(|path| !new.contains_key(*path)))
}

/// Such as `train.log`, `train.log.1`, `metrics.csv`, `stdout`, `worker_log`, and TensorBoard's event files.
pub fn is_log(path: &Path) -> bool {
    const ENDS: [&str; 11] = ["log", "out", "err", "stdout", "stderr", "txt", "csv", "tsv", "jsonl", "ndjson", "wandb"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let last_word = name.rsplit(['.', '_', '-']).find(|word| !word.bytes().all(|byte| byte.is_ascii_digit()));
    name.contains(".tfevents.") || last_word.is_some_and(|word| ENDS.contains(&word))
}

pub struct Root {
    folder: File,
    /// Under a pool's `user`, who may have made a hard link to a file that only root can read.
    only_of: Option<u32>,
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = File::from(rustix::fs::open(path, OPEN | OFlags::DIRECTORY, Mode::empty())?);
        let only_of = if crate::lent::is_guarded(path)? { Some(folder.metadata()?.uid()) } else { None };
        Ok(Self { folder, only_of })
    }

    /// Leaves out drafts, and whatever is no file, folder or link.
    pub fn list(&self) -> io::Result<Listing> {
        let mut listing = Listing::new();
        walk(&self.folder, Path::new(""), &mut listing).map(|()| listing)
    }

    /// For a path of the listing.
    pub fn file(&self, path: &Path) -> io::Result<File> {
        let step = |folder: File, name| openat(folder, name, OPEN, Mode::empty()).map(File::from);
        let file = path.iter().try_fold(self.folder.try_clone()?, step).map_err(|errno| naming(path, errno))?;
        match self.only_of {
            Some(uid) if file.metadata()?.uid() != uid => {
                Err(io::Error::other(format!("{path:?} belongs to another user than the task's")))
            }
            _ => Ok(file),
        }
    }
}

/// Such as `state.tmp`, `state.tmp.41`, `.tmp8Xk2`, `model.part`, and Hugging Face's and Orbax's unfinished folders.
fn is_draft(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    [".tmp", ".temp", ".part", ".partial"].iter().any(|end| name.ends_with(end))
        || [".tmp", "tmp-checkpoint-"].iter().any(|start| name.starts_with(start))
        || [".tmp.", ".tmp-", ".orbax-checkpoint-tmp"].iter().any(|part| name.contains(part))
}

fn naming(path: &Path, errno: Errno) -> io::Error {
    let error = io::Error::from(errno);
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

fn walk(folder: &File, relative: &Path, listing: &mut Listing) -> io::Result<()> {
    for entry in Dir::read_from(folder).map_err(|errno| naming(relative, errno))? {
        let entry = entry.map_err(|errno| naming(relative, errno))?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." || is_draft(name) {
            continue;
        }
        let path = relative.join(name);
        if listing.len() >= CHECKPOINT_FILES {
            let limit = number(CHECKPOINT_FILES as u64);
            return Err(io::Error::other(format!("it has more than the limit of {limit} files and folders")));
        }
        if path.as_os_str().len() > LONGEST_PATH_BYTES || path.iter().count() > MOST_DEPTH {
            return Err(io::Error::other(format!("a path in it is over 2 KiB long, or {MOST_DEPTH} folders deep")));
        }
        match look(folder, name) {
            Ok(Some((stamp, inner))) => {
                listing.insert(path.clone(), stamp);
                inner.map_or(Ok(()), |inner| walk(&inner, &path, listing))?;
            }
            // It has just been removed or replaced, which the next listing shows.
            Ok(None) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL) => {}
            Err(errno) => return Err(naming(&path, errno)),
        }
    }
    Ok(())
}

fn look(folder: &File, name: &OsStr) -> Result<Option<(Stamp, Option<File>)>, Errno> {
    let found = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(match FileType::from_raw_mode(found.st_mode) {
        FileType::RegularFile => {
            let modified_ns = i128::from(found.st_mtime) * 1_000_000_000 + i128::from(found.st_mtime_nsec);
            Some((Stamp::File { inode: found.st_ino, bytes: found.st_size as u64, modified_ns }, None))
        }
        FileType::Symlink => {
            Some((Stamp::Link(OsString::from_vec(readlinkat(folder, name, Vec::new())?.into_bytes())), None))
        }
        FileType::Directory => {
            Some((Stamp::Folder, Some(openat(folder, name, OPEN | OFlags::DIRECTORY, Mode::empty())?.into())))
        }
        _ => None,
    })
}
