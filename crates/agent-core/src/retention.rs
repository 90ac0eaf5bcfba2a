//! What the agent keeps on its disk, by age and by size.

use muster_model::{Size, Span};

const SHORTEST_INTERVAL: Span = Span::millis(100);
const LONGEST_INTERVAL: Span = Span::minutes(1);
/// Archives that are in use stay, even beyond this and the size.
const MOST_UPLOADS: usize = 256;
/// By default the inputs take one part in this many of the room that the disk has for them.
const SHARE_OF_DISK: u64 = 4;
/// A smaller input counts as this much, which bounds their number.
pub const LEAST_INPUT_BYTES: u64 = 256 << 10;
const TRIM_EVERY: Size = Size::mib(256);

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The cache of jobs' `upload` and pools' `files`.
    pub uploads: Size,
    /// `None` is a share of the disk.
    pub inputs: Option<Size>,
    /// Since a file's last use.
    pub cache_age: Span,
    pub log_size: Size,
    pub log_age: Span,
}

impl Retention {
    pub const DEFAULT: Self = Self {
        uploads: Size::gib(4),
        inputs: None,
        cache_age: Span::minutes(7 * 24 * 60),
        log_size: Size::mib(20),
        log_age: Span::minutes(30 * 24 * 60),
    };

    /// Between two sweeps.
    pub fn interval(&self) -> Span {
        (self.cache_age.min(self.log_age) / 8).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }

    /// The inputs are also trimmed once for this much that is downloaded.
    pub fn trim_inputs_every(&self) -> Size {
        self.inputs.map_or(TRIM_EVERY, |size| TRIM_EVERY.min(Size(size.0 / 8)))
    }

    pub fn of_uploads(&self) -> Bounds {
        Bounds { bytes: self.uploads.0, age: self.cache_age, least_weight: 0, files: MOST_UPLOADS }
    }

    /// `room` is the disk's free space, with what the inputs take.
    pub fn of_inputs(&self, room: Size) -> Bounds {
        let bytes = self.inputs.map_or(room.0 / SHARE_OF_DISK, |size| size.0);
        Bounds { bytes, age: self.cache_age, least_weight: LEAST_INPUT_BYTES, files: usize::MAX }
    }

    /// An agent may return to another cluster, so its caches go only for their age.
    pub fn of_another_cluster(&self) -> Bounds {
        Bounds { bytes: u64::MAX, age: self.cache_age, least_weight: 0, files: usize::MAX }
    }

    /// The log is kept in two halves.
    pub fn half_of_log(&self) -> (Size, Span) {
        (Size(self.log_size.0 / 2), self.log_age / 2)
    }
}

/// Of one cache.
pub struct Bounds {
    bytes: u64,
    age: Span,
    /// A smaller file counts as this much.
    least_weight: u64,
    files: usize,
}

pub struct Cached<F> {
    pub file: F,
    pub bytes: u64,
    pub unused_for: Span,
}

impl Bounds {
    /// Offers `remove` what is beyond the bounds. It refuses a file that is in use, and the next goes in its place.
    /// Those used longest ago must come first.
    ///
    /// Unless room is needed for what is `coming`, the last file stays whatever its size, so that the tasks of a job do
    /// not each download it again.
    pub fn enforce<F>(&self, files: &[Cached<F>], coming: Option<u64>, mut remove: impl FnMut(&F) -> bool) {
        let weight = |cached: &Cached<F>| cached.bytes.max(self.least_weight);
        let (mut count, mut bytes) = (files.len(), coming.unwrap_or(0) + files.iter().map(weight).sum::<u64>());
        for (place, cached) in files.iter().enumerate() {
            let is_spared = coming.is_none() && place + 1 == files.len();
            let is_surplus = !is_spared && (bytes > self.bytes || count > self.files);
            if (is_surplus || cached.unused_for > self.age) && remove(&cached.file) {
                (count, bytes) = (count - 1, bytes - weight(cached));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Files of ten bytes, named for the hours since their last use. The one of three hours is in use.
    fn removed(bytes: u64, files: usize, hours: u64, coming: Option<u64>) -> String {
        let cached = [7, 5, 3, 1].map(|file| Cached { file, bytes: 10, unused_for: Span::minutes(60 * file) });
        let mut names = String::new();
        Bounds { bytes, age: Span::minutes(60 * hours), least_weight: 0, files }.enforce(&cached, coming, |&file| {
            names.extend((file != 3).then(|| file.to_string()));
            file != 3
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
}
