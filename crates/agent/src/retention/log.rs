//! The log of a detached agent, in two halves: `agent.log`, and before it `agent.old`.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
};

use muster_keeper::layout::create_private_file;
use rustix::fs::{OFlags, fcntl_getfl};

use super::{Retention, shelf};
use crate::detach;

/// Does nothing unless that log is this process's standard error. Any other is bounded by whoever collects it.
pub fn rotate(data_dir: &Path, retention: Retention) -> io::Result<()> {
    let path = data_dir.join(detach::LOG);
    let (Ok(found), Ok(own)) = (fs::metadata(&path), io::stderr().as_fd().try_clone_to_owned().map(File::from)) else {
        return Ok(());
    };
    let is_own = own.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (found.dev(), found.ino()));
    // The supervisor writes to it too, so it is emptied in place, which only a writer that appends can bear.
    if !is_own || !fcntl_getfl(&own)?.contains(OFlags::APPEND) {
        return Ok(());
    }
    let old = path.with_extension("old");
    let begun = fs::metadata(&old).and_then(|old| old.modified()).or_else(|_| found.created());
    let (size, age) = retention.half_of_log();
    let is_due = found.len() > size.0 || shelf::age(begun) > age;
    if !is_due {
        // Where the file system has no time of birth, this notes the beginning.
        return if found.created().is_ok() || old.exists() { Ok(()) } else { create_private_file(&old).map(drop) };
    }
    // No line of this process may come between the copy and the cut.
    let _quiet = io::stderr().lock();
    let kept = File::open(&path).and_then(|mut log| {
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(size.0)))?;
        io::copy(&mut log, &mut create_private_file(&old)?)
    });
    // On a full disk, most of all.
    own.set_len(0).and(kept).map(drop)
}
