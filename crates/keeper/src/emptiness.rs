//! Whether a folder that is lent to task after task is still empty. Mostly one `stat` tells.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

/// Two changes this far apart never get the same time, even if the file system counts in whole seconds.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_secs(3);
/// ext4, XFS, Btrfs, tmpfs and overlayfs. Some network and FUSE mounts do not note the time of a folder's change.
const TRUSTED: [u32; 5] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0x794C_7630];

/// The device, the inode, and the time of the last change, which a task cannot set.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
pub struct Emptiness {
    /// And since when the folder has had it.
    seen: Option<(Stamp, Instant)>,
    /// The folder was found empty so long after its last change that any further one shows in the stamp.
    is_proved: bool,
}

impl Emptiness {
    /// `found` is what the folder's `stat` has just said.
    pub fn holds(&mut self, path: &Path, found: &Metadata) -> bool {
        let stamp = (found.dev(), found.ino(), found.ctime(), found.ctime_nsec());
        if self.seen.take_if(|(seen, _)| *seen != stamp).is_some() {
            self.is_proved = false;
        }
        if self.is_proved {
            return true;
        }
        let age = self.seen.get_or_insert_with(|| (stamp, Instant::now())).1.elapsed();
        let is_empty = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
        let tick = if found.ctime_nsec() == 0 { COARSE_TICK } else { FINE_TICK };
        self.is_proved = is_empty && age > tick && is_trusted(path);
        is_empty
    }
}

fn is_trusted(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| TRUSTED.contains(&(found.f_type as u32)))
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_file_is_found_even_if_the_folders_time_is_set_back() {
        let (folder, mut emptiness) = (tempfile::tempdir().unwrap(), Emptiness::default());
        let (path, stat) = (folder.path(), || fs::metadata(folder.path()).unwrap());
        while is_trusted(path) && !emptiness.is_proved {
            assert!(emptiness.holds(path, &stat()));
            std::thread::sleep(FINE_TICK);
        }

        let before = stat().modified().unwrap();
        fs::write(path.join("left"), "").unwrap();
        File::open(path).unwrap().set_modified(before).unwrap();
        assert!(!emptiness.holds(path, &stat()));
    }

    #[test]
    fn a_change_within_the_tick_of_the_last_is_found() {
        let (folder, mut emptiness) = (tempfile::tempdir().unwrap(), Emptiness::default());
        let stat = fs::metadata(folder.path()).unwrap();
        assert!(emptiness.holds(folder.path(), &stat));

        fs::write(folder.path().join("left"), "").unwrap();
        assert!(!emptiness.holds(folder.path(), &stat));
    }
}
