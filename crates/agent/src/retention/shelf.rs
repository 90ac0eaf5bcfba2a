//! The files of a cache. A file's modification time is its last use, so the order outlasts the agent.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use muster_agent_core::retention::Cached;
use muster_model::Span;

pub struct Shelved {
    pub path: PathBuf,
    pub found: Metadata,
}

pub fn note_use(path: &Path) -> io::Result<()> {
    File::open(path)?.set_modified(SystemTime::now())
}

/// Those used longest ago come first.
pub fn list(folder: &Path) -> Vec<Cached<Shelved>> {
    let cached = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some(Cached {
            bytes: found.len(),
            unused_for: age(found.modified()),
            file: Shelved { path: entry.path(), found },
        })
    };
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(cached).collect();
    files.sort_by_key(|cached| cached.file.found.modified().ok());
    files
}

/// A time far ahead counts too, or a clock that was once wrong would keep its files for ever.
pub fn age(time: io::Result<SystemTime>) -> Span {
    time.map_or(Span::ZERO, |time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()).into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn files_come_in_the_order_of_their_use_and_one_from_the_far_future_is_old() {
        let (folder, now, hour) = (tempfile::tempdir().unwrap(), SystemTime::now(), Duration::from_secs(3600));
        for (name, used) in [("a", now - hour), ("b", now + hour * 5), ("c", now - hour * 7)] {
            File::create(folder.path().join(name)).unwrap().set_modified(used).unwrap();
        }
        let hours = |cached: &Cached<_>| (cached.unused_for.0 as f64 / 3_600_000.0).round();
        assert_eq!(list(folder.path()).iter().map(hours).collect::<Vec<_>>(), [7.0, 1.0, 5.0]);
    }
}
