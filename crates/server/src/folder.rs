//! The data folder: private, and held by one server at a time.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};

pub const LOCK_FILE: &str = "server.lock";
/// Files that are being written.
pub const DRAFTS: &str = "incoming";
/// Copies of files that are kept elsewhere.
pub const CACHE: &str = "cache";
/// A server that has just been killed holds its lock for a moment more.
const LOCK_TRIES: u32 = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub async fn lock(path: &Path) -> Result<Self> {
        let cannot_use = || format!("cannot use the data folder {}", path.display());
        create_private(path).with_context(cannot_use)?;
        let lock = private_file().open(path.join(LOCK_FILE)).with_context(cannot_use)?;
        for _ in 0..LOCK_TRIES {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), _lock: lock }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_use),
            }
        }
        bail!(
            "another server is using the data folder {}; stop it, or give this one another --data-dir",
            path.display()
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn subfolder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        create_private(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    /// The cache goes too, since another server may have removed what it holds.
    pub fn empty_scratch(&self) -> Result<()> {
        for path in [DRAFTS, CACHE].map(|name| self.path(name)) {
            remove_folder(&path).with_context(|| format!("cannot empty {}", path.display()))?;
        }
        Ok(())
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name);
        let bytes = unless_gone(fs::read(&path)).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// A crash leaves the old content or the new. The new is certain after [`Self::sync`].
    pub fn replace(&self, name: &str, content: &str, mode: u32) -> Result<()> {
        let draft = self.path(&format!("{name}.new"));
        let write = || {
            let mut file = private_file().truncate(true).mode(mode).open(&draft)?;
            file.write_all(content.as_bytes())?;
            file.sync_data()?;
            fs::rename(&draft, self.path(name))
        };
        write().with_context(|| format!("cannot write {}", self.path(name).display()))
    }

    pub fn sync(&self) -> Result<()> {
        sync_folder(&self.path).with_context(|| format!("cannot write to the data folder {}", self.path.display()))
    }
}

pub fn private_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.create(true).write(true).mode(0o600);
    options
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    unless_gone(fs::remove_file(path)).map(drop)
}

pub fn remove_folder(path: &Path) -> io::Result<()> {
    unless_gone(fs::remove_dir_all(path)).map(drop)
}

pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
