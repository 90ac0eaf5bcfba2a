//! Which files of a checkpoint folder are being written. Once a process is dead nothing tells, so that is noted before
//! each signal that may kill one.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use muster_model::AssignmentId;
use muster_protocol::wire;

use super::listing::{Root, Stamp, is_log};
use crate::{layout::Slot, sys};

/// Where the kernel will not say, a file counts as open for this long after a write.
const RECENT: Duration = Duration::from_secs(1);

/// By any process, in any container, also through a mapping. A log does not count, as any start of it is of use.
pub fn open_for_writing(root: &Root, path: &Path, stamp: &Stamp) -> bool {
    let Stamp::File { modified_ns, .. } = stamp else { return false };
    if is_log(path) {
        return false;
    }
    root.file(path).ok().and_then(|file| sys::has_writer(&file)).unwrap_or_else(|| {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (now.as_nanos() as i128 - modified_ns).unsigned_abs() < RECENT.as_nanos()
    })
}

/// Its notes are in the slot, since a container's signals come from its minder.
#[derive(Clone)]
pub struct Witness {
    slot: PathBuf,
    id: AssignmentId,
}

/// The paths and inodes of files that were open.
type Notes = Vec<(OsString, u64)>;

impl Witness {
    pub fn new(slot: &Slot, id: AssignmentId) -> Self {
        Self::of(slot.path.clone(), id)
    }

    pub fn of(slot: PathBuf, id: AssignmentId) -> Self {
        Self { slot, id }
    }

    fn folder(&self) -> PathBuf {
        crate::lent::folder_of(&self.slot).join(crate::layout::CHECKPOINT)
    }

    fn notes(&self) -> PathBuf {
        self.slot.join(format!("{}.writers", self.id))
    }

    pub fn has_files(&self) -> bool {
        fs::read_dir(self.folder()).is_ok_and(|mut entries| entries.next().is_some())
    }

    /// A note that cannot be written for lack of space stays empty, which counts against every file.
    pub fn note(&self) {
        let Ok(root) = Root::open(&self.folder()) else { return };
        let mut notes: Notes = Vec::new();
        for (path, stamp) in root.list().unwrap_or_default() {
            if let Stamp::File { inode, .. } = stamp
                && open_for_writing(&root, &path, &stamp)
            {
                notes.push((path.into(), inode));
            }
        }
        if !notes.is_empty() {
            notes.extend(self.read().flatten().unwrap_or_default());
            let _ = fs::write(self.notes(), rmp_serde::to_vec(&notes).unwrap_or_default());
        }
    }

    fn read(&self) -> Option<Option<Notes>> {
        fs::read(self.notes()).ok().map(|bytes| wire::decode(&bytes).ok())
    }

    /// A file that was open at a signal, and has not been renamed, replaced or removed since.
    pub fn take_torn(&self) -> Option<PathBuf> {
        let notes = self.read()?;
        let _ = fs::remove_file(self.notes());
        let listing = Root::open(&self.folder()).and_then(|root| root.list()).ok()?;
        let Some(notes) = notes else { return listing.into_keys().next() };
        let is_there = |(path, noted): &(OsString, u64)| matches!(listing.get(Path::new(path)), Some(Stamp::File { inode, .. }) if inode == noted);
        notes.into_iter().find(is_there).map(|(path, _)| path.into())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_file_is_torn_if_it_was_open_at_the_signal_and_is_still_in_its_place() {
        let slot = tempfile::tempdir().unwrap();
        let witness = Witness::of(slot.path().to_owned(), AssignmentId(1));
        let at = |name: &str| witness.folder().join(name);
        fs::create_dir(witness.folder()).unwrap();
        let torn_after = |name: &str, handler: &dyn Fn()| {
            let _open = File::create(at(name)).unwrap();
            witness.note();
            handler();
            witness.take_torn()
        };

        assert_eq!(torn_after("state", &|| ()), Some("state".into()));
        fs::remove_file(at("state")).unwrap();
        assert_eq!(torn_after("state.tmp", &|| ()), None);
        assert_eq!(torn_after("next", &|| fs::rename(at("next"), at("state")).unwrap()), None);
    }
}
