//! The built-in check of the disk that holds the keepers' folders and the spool.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use muster_keeper::layout::{create_private_file, create_private_folder};
use muster_model::{Size, Span};
use rustix::{fs::statvfs, process::geteuid};

use crate::{
    disk::{self, Disk},
    errand::Outcome,
};

/// Heavy load is no fault.
const DEADLINE: Span = Span::seconds(60);
/// A small disk needs only a twentieth of its size.
const LEAST_FREE: Size = Size::mib(16);

pub struct WorkDisk {
    folder: PathBuf,
    disk: Disk,
}

impl WorkDisk {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, disk: Disk::with_threads(1) }
    }

    pub async fn check(&self) -> Outcome {
        let folder = self.folder.clone();
        let outcome = disk::within(DEADLINE, self.disk.run(move || probe(&folder))).await;
        outcome
            .ok_or_else(|| format!("the work disk at {:?} hangs, with no answer in {DEADLINE}", self.folder))?
            .map_err(|error| format!("the work disk at {:?} cannot be written: {error}", self.folder))
    }
}

/// Without a sync, which would take seconds on a busy disk, and tasks need none.
fn probe(folder: &Path) -> io::Result<()> {
    let path = folder.join("probe");
    create_private_folder(folder)?;
    let written = create_private_file(&path).and_then(|mut file| file.write_all(&[1; 4096]));
    written.and(fs::remove_file(&path))?;
    // A file system that gives no figures has taken the write at least.
    let Ok(space) = statvfs(folder) else { return Ok(()) };
    let free = if geteuid().is_root() { space.f_bfree } else { space.f_bavail };
    let least = Size(LEAST_FREE.0.min(space.f_blocks.saturating_mul(space.f_frsize) / 20));
    if free.saturating_mul(space.f_frsize) < least.0 {
        return Err(io::Error::other(format!("it is full, with less than {least} of space left")));
    }
    Ok(())
}
