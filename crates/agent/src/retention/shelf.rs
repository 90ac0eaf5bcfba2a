//! Which files of a cache go. A file's modification time is its last use, so the order outlasts the agent.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use muster_model::Span;

pub struct Shelved {
    pub path: PathBuf,
    pub found: Metadata,
}

pub struct Bounds {
    pub bytes: u64,
    pub age: Span,
    /// A smaller file counts as this much.
    pub least_weight: u64,
    pub files: usize,
}

pub fn note_use(path: &Path) -> io::Result<()> {
    File::open(path)?.set_modified(SystemTime::now())
}

/// Those used longest ago come first.
pub fn list(folder: &Path) -> Vec<Shelved> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some(Shelved { found: entry.metadata().ok()?, path: entry.path() })).collect();
    files.sort_by_key(|file| file.found.modified().ok());
    files
}

/// A time far ahead counts too, or a clock that was once wrong would keep its files for ever.
pub fn is_older(time: io::Result<SystemTime>, age: Span) -> bool {
    time.is_ok_and(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) > Duration::from(age))
}

impl Bounds {
    /// Offers `remove` what is beyond the bounds. It refuses a file that is in use, and the next goes in its place.
    ///
    /// Unless room is needed for what is `coming`, the last file stays whatever its size, so that the tasks of a job do
    /// not each download it again.
    pub fn enforce(&self, files: &[Shelved], coming: Option<u64>, mut remove: impl FnMut(&Shelved) -> bool) {
        let weight = |file: &Shelved| file.found.len().max(self.least_weight);
        let (mut count, mut bytes) = (files.len(), coming.unwrap_or(0) + files.iter().map(weight).sum::<u64>());
        for (place, file) in files.iter().enumerate() {
            let is_spared = coming.is_none() && place + 1 == files.len();
            let is_surplus = !is_spared && (bytes > self.bytes || count > self.files);
            if (is_surplus || is_older(file.found.modified(), self.age)) && remove(file) {
                (count, bytes) = (count - 1, bytes - weight(file));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Files of ten bytes, named for the hours since their last use. The one of three hours is in use.
    fn removed(bytes: u64, files: usize, hours: u64, coming: Option<u64>) -> String {
        let folder = tempfile::tempdir().unwrap();
        for age in [1, 7, 3, 5] {
            let path = folder.path().join(age.to_string());
            fs::write(&path, [0; 10]).unwrap();
            File::open(path).unwrap().set_modified(SystemTime::now() - HOUR * age).unwrap();
        }
        let mut names = String::new();
        let bounds = Bounds { bytes, age: Span::minutes(60 * hours), least_weight: 0, files };
        bounds.enforce(&list(folder.path()), coming, |file| {
            names.extend(file.path.file_name().unwrap().to_str().filter(|name| *name != "3"));
            !file.path.ends_with("3")
        });
        names
    }

    #[test]
    fn the_oldest_go_until_every_bound_holds() {
        assert_eq!(removed(40, 4, 8, None), "");
        assert_eq!(removed(39, 4, 8, None), "7");
        assert_eq!(removed(40, 2, 8, None), "75");
        assert_eq!(removed(40, 4, 4, None), "75");
        assert_eq!(removed(40, 4, 8, Some(21)), "751");
    }

    #[test]
    fn the_last_file_goes_only_for_its_age_or_for_another() {
        assert_eq!(removed(1, 4, 8, None), "75");
        assert_eq!(removed(1, 4, 0, None), "751");
    }

    #[test]
    fn a_file_from_the_far_future_is_old() {
        assert!(is_older(Ok(SystemTime::now() + HOUR * 2), HOUR.into()));
        assert!(!is_older(Ok(SystemTime::now() + HOUR / 2), HOUR.into()));
    }
}
