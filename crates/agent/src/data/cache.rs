//! The node's cache of inputs. A file is named for its object's location and version, so it is never out of date.
//!
//! An attempt holds its inputs by hard links, so nothing is taken from under it, even by the next agent.

use std::{
    collections::HashMap,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use muster_agent_core::retention::{LEAST_INPUT_BYTES, Retention};
use muster_keeper::layout::create_private_folder;
use muster_model::Size;
use muster_storage::{Error, Object, Storage};
use tokio::sync::Semaphore;

use super::disk_error;
use crate::{disk::Disk, retention::shelf};

const CONCURRENT_DOWNLOADS: usize = 8;

pub struct Cache {
    folder: PathBuf,
    /// Nothing is synced, so nothing of an earlier boot is trusted.
    boot: String,
    retention: Retention,
    disk: Disk,
    downloads: Semaphore,
    /// Whoever looks for a file or downloads it holds its lock.
    busy: Arc<Mutex<Busy>>,
    untrimmed: AtomicU64,
}

type Busy = HashMap<String, Weak<tokio::sync::Mutex<()>>>;

fn locked(busy: &Mutex<Busy>) -> MutexGuard<'_, Busy> {
    busy.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cache {
    pub fn new(folder: PathBuf, boot: &str, disk: Disk, retention: Retention) -> Self {
        let (downloads, untrimmed) =
            (Semaphore::new(CONCURRENT_DOWNLOADS), AtomicU64::new(retention.trim_inputs_every().0));
        Self { folder, boot: boot.to_owned(), retention, disk, downloads, busy: Arc::default(), untrimmed }
    }

    /// It blocks.
    pub fn sweep(&self) {
        // There is no folder before the first download.
        let _ = trim(&self.folder, self.retention, None, &self.busy);
    }

    /// Makes `place` a link to the object's bytes. A download that was cut short goes on where it stopped.
    pub async fn link(&self, storage: &Storage, object: &Object, place: PathBuf) -> Result<(), Error> {
        let identity = format!("{}\n{}\n{}\n{}", self.boot, object.location, object.version, object.size);
        let name = hex::encode(muster_trust::sha256(identity.as_bytes()));
        let lock = self.lock_of(&name);
        let _mine = lock.lock().await;
        let (file, part) = (self.folder.join(&name), self.folder.join(format!("{name}.part")));
        let cached = file.clone();
        if self.disk.run(move || shelf::note_use(&cached)).await.is_err() {
            let _turn = self.downloads.acquire().await;
            self.make_room(object.size).await.map_err(disk_error)?;
            let got = storage.get(object, &part).await;
            let (file, got_now) = (file.clone(), got.clone());
            let settle = move || match got_now {
                Ok(()) => fs::rename(part, file),
                Err(Error::Down(_)) => Ok(()),
                Err(_) => fs::remove_file(part).or(Ok(())),
            };
            self.disk.run(settle).await.map_err(disk_error)?;
            got?;
        }
        self.disk.run(move || link(&file, &place)).await.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::IsADirectory => {
                Error::Refused("one path among the inputs would be both a file and a folder".to_owned())
            }
            ErrorKind::InvalidFilename => Error::Refused(error.to_string()),
            _ => disk_error(error),
        })
    }

    fn lock_of(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut busy = locked(&self.busy);
        busy.retain(|_, lock| lock.strong_count() > 0);
        let lock = busy.get(name).and_then(Weak::upgrade).unwrap_or_default();
        busy.insert(name.to_owned(), Arc::downgrade(&lock));
        lock
    }

    async fn make_room(&self, bytes: u64) -> io::Result<()> {
        let weight = bytes.max(LEAST_INPUT_BYTES);
        let every = self.retention.trim_inputs_every().0;
        let is_due = self.untrimmed.fetch_add(weight, Ordering::Relaxed) + weight >= every;
        if is_due {
            self.untrimmed.store(0, Ordering::Relaxed);
        }
        let (folder, retention, busy) = (self.folder.clone(), self.retention, self.busy.clone());
        self.disk
            .run(move || {
                create_private_folder(&folder)?;
                if is_due { trim(&folder, retention, Some(weight), &busy) } else { Ok(()) }
            })
            .await
    }
}

fn link(file: &Path, place: &Path) -> io::Result<()> {
    place.parent().map_or(Ok(()), fs::create_dir_all)?;
    // A copy over an earlier link would write into the cache.
    if let Err(error) = fs::remove_file(place)
        && error.kind() != ErrorKind::NotFound
    {
        return Err(error);
    }
    fs::hard_link(file, place).or_else(|_| fs::copy(file, place).map(drop))
}

/// Removes the files that were used longest ago, but none that is in use.
fn trim(folder: &Path, retention: Retention, coming: Option<u64>, busy: &Mutex<Busy>) -> io::Result<()> {
    let (disk, files) = (rustix::fs::statvfs(folder)?, shelf::list(folder));
    let room = disk.f_bavail * disk.f_frsize + files.iter().map(|cached| cached.bytes).sum::<u64>();
    retention.of_inputs(Size(room)).enforce(&files, coming, |file| {
        let name = file.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let lock = Arc::new(tokio::sync::Mutex::new(()));
        let _mine = lock.try_lock();
        let is_mine = file.found.nlink() == 1 && {
            let mut busy = locked(busy);
            let is_free = busy.get(&name).is_none_or(|lock| lock.strong_count() == 0);
            busy.extend(is_free.then(|| (name, Arc::downgrade(&lock))));
            is_free
        };
        is_mine && fs::remove_file(&file.path).is_ok()
    });
    Ok(())
}
