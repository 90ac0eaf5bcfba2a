//! One call at a time for each machine, also between a server and what the one before it left running.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use muster_keeper::layout::{create_private_file, create_private_folder};

const PAUSE: Duration = Duration::from_millis(20);

/// A locked file that exists only while it is held.
pub struct Turn {
    path: Box<Path>,
    _lock: File,
}

impl Turn {
    pub fn take(folder: &Path, name: &str, deadline: Instant) -> io::Result<Self> {
        let path = folder.join(format!("{name}.turn"));
        let cannot = |error| io::Error::other(format!("cannot lock {path:?}: {error}"));
        create_private_folder(folder).map_err(cannot)?;
        loop {
            let file = create_private_file(&path).map_err(cannot)?;
            let inode = file.metadata()?.ino();
            match file.try_lock() {
                // The last holder may have removed it since it was opened.
                Ok(()) if fs::metadata(&path).is_ok_and(|named| named.ino() == inode) => {
                    return Ok(Self { path: path.into(), _lock: file });
                }
                Err(TryLockError::Error(error)) => return Err(cannot(error)),
                _ if deadline <= Instant::now() => {
                    return Err(io::Error::other(format!("an earlier call for {name} has not ended yet")));
                }
                _ => thread::sleep(PAUSE),
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // One that stays is taken over by the next call.
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether a living process has locked the file for itself alone.
pub fn is_held(path: &Path) -> io::Result<bool> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}
