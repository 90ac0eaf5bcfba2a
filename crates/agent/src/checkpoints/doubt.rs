//! Which files may have been abandoned half written. A launcher such as `torchrun` outlives a worker that is killed,
//! and then exits with an ordinary code, so neither a closed file nor that code shows that a save was finished.
//! All of it blocks.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use muster_keeper::checkpoints::listing::{Listing, Root, Stamp, is_log};

/// How long a launcher may take to notice a death and leave.
const LAUNCHER: Duration = Duration::from_secs(10);
/// `torchrun` waits 30 s for workers that ignore SIGTERM.
const SLOWEST_LAUNCHER: Duration = Duration::from_secs(60);
/// A buffered writer hands over this much in one piece.
const ONE_WRITE_BYTES: u64 = 4096;
/// The last record of a zip file, with the longest comment.
const ZIP_END_BYTES: u64 = 22 + 65_535;

pub struct Doubt {
    pub path: PathBuf,
    /// Its format shows that the end is missing.
    pub is_cut: bool,
    /// A task that still runs by then has not died of it.
    pub until: SystemTime,
}

/// The gravest doubt that lasts beyond `at`, among the files that have changed since `before`.
pub fn find(root: &Root, before: &Listing, listing: &Listing, at: SystemTime) -> Option<Doubt> {
    let changed = listing.iter().filter(|(path, stamp)| {
        matches!(stamp, Stamp::File { .. }) && before.get(*path) != Some(stamp) && !is_log(path)
    });
    // A file that cannot be read fails the copy, which gives the cause.
    let doubts = changed.filter_map(|(path, _)| examine(root, path, before.get(path).map_or(0, Stamp::bytes)).ok()?);
    doubts.filter(|doubt| doubt.until > at).max_by_key(|doubt| (doubt.is_cut, doubt.until))
}

/// When the file, or its name or mode, last changed.
pub fn touched(found: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32)
}

fn examine(root: &Root, path: &Path, bytes_before: u64) -> io::Result<Option<Doubt>> {
    let file = root.file(path)?;
    let found = file.metadata()?;
    let (written, bytes) = (found.modified()?, found.len());
    let doubt = |is_cut, patience| Doubt { path: path.to_owned(), is_cut, until: written + patience };
    // It was renamed or given its mode afterwards.
    if touched(&found) != written {
        return Ok(None);
    }
    if let Some(has_end) = zip_has_end(&file, bytes)? {
        return Ok((!has_end).then(|| doubt(true, SLOWEST_LAUNCHER)));
    }
    if (bytes_before.max(1)..=ONE_WRITE_BYTES).contains(&bytes) {
        return Ok(None);
    }
    // A rename may share its tick of the clock with the last write, or be that of a folder above. Either stamps a folder.
    // So does making a file, which is all that a marker such as `DONE` needs, but only the start of `model.pt`.
    let is_unwritten = bytes == 0 && path.extension().is_some();
    for folder in path.ancestors().skip(1) {
        let changed = root.file(folder)?.metadata()?.modified()?;
        if changed > written || changed == written && !is_unwritten {
            return Ok(None);
        }
    }
    Ok(Some(doubt(false, LAUNCHER)))
}

/// `None` if it is no zip file. PyTorch, Keras and NumPy write such.
fn zip_has_end(file: &File, bytes: u64) -> io::Result<Option<bool>> {
    let mut start = [0; 4];
    if file.read_exact_at(&mut start, 0).is_err() || start != *b"PK\x03\x04" {
        return Ok(None);
    }
    let mut tail = vec![0; bytes.min(ZIP_END_BYTES) as usize];
    file.read_exact_at(&mut tail, bytes.saturating_sub(ZIP_END_BYTES))?;
    Ok(Some(tail.windows(4).any(|it| it == b"PK\x05\x06")))
}
