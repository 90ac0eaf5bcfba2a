//! An attempt's metrics, from the file that its task appends to, to the spool. There each line is one whole point.
//!
//! Nothing that goes wrong here fails the task: it ends in a remark on its standard error.

mod tail;

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io, mem,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use muster_model::{
    AssignmentId, Size, Stream, counted,
    metrics::{self, Line, MOST_NAMES, Point, VARIABLE},
};
use muster_user::User;

use self::tail::Tail;
use crate::{
    layout::{Layout, create_private_file},
    remove_tree,
};

/// Where a container sees the file.
pub const IN_A_CONTAINER: &str = "/muster/metrics.jsonl";
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// While there is no file, looks become as rare as this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_LINE: Size = Size(64 << 10);
/// Past this much in the spool, points are merged into one for each [`MERGE_FOR`]; past twice as much, into a last one.
const KEPT_WHOLE: Size = Size::mib(8);
const MERGE_FOR: Duration = Duration::from_secs(10);

/// Each attempt has its own, so it never finds another's lines.
pub fn path(lent: &Path, id: AssignmentId) -> PathBuf {
    lent.join(format!("metrics-{id}.jsonl"))
}

/// Docker mounts only what exists. On the host, the slot around it keeps other users out.
pub fn create_for_any_user(path: &Path) -> io::Result<()> {
    create_private_file(path)?.set_permissions(Permissions::from_mode(0o666))
}

/// A pool's user cannot make it, nor put a link in its place.
pub fn create_for(user: &User, path: &Path) -> io::Result<()> {
    user.give(create_private_file(path)?)
}

pub struct Metrics {
    tail: Tail,
    spool_path: PathBuf,
    spool: Option<File>,
    spooled: u64,
    look_at: Instant,
    pause: Duration,
    /// `None` within a line that is being skipped.
    line: Option<Vec<u8>>,
    lines: u64,
    names: BTreeSet<String>,
    merged: Point,
    merged_until: Instant,
    /// How many lines had a flaw, and the first of them.
    flaws: Option<(u64, String)>,
    is_thinned: bool,
    failure: Option<io::Error>,
}

impl Metrics {
    /// It touches no file.
    pub fn new(layout: &Layout, lent: &Path, id: AssignmentId) -> Self {
        let now = Instant::now();
        Self {
            tail: Tail::new(path(lent, id)),
            spool_path: layout.spooled(id, Stream::Metrics),
            spool: None,
            spooled: 0,
            look_at: now + LOOK_EVERY,
            pause: LOOK_EVERY,
            line: Some(Vec::new()),
            lines: 0,
            names: BTreeSet::new(),
            merged: Point::new(),
            merged_until: now,
            flaws: None,
            is_thinned: false,
            failure: None,
        }
    }

    pub fn spooled(&self) -> u64 {
        self.spooled
    }

    pub fn look_at(&self) -> Instant {
        self.look_at
    }

    pub fn tend(&mut self, now: Instant) {
        if now < self.look_at {
            return;
        }
        self.look();
        if self.merged_until <= now && self.spooled < 2 * KEPT_WHOLE.0 {
            self.merged_until = now + MERGE_FOR;
            self.spool_merged();
        }
        self.pause = if self.tail.has_begun() { LOOK_EVERY } else { LONGEST_PAUSE.min(self.pause + self.pause / 16) };
        self.look_at = Instant::now() + self.pause;
    }

    /// Reads the rest and removes the file. Gives what its user should know.
    pub fn finish(&mut self) -> Vec<String> {
        if fs::symlink_metadata(&self.tail.path).is_err() && !self.tail.has_begun() {
            return Vec::new();
        }
        // A process that could not be ended may still be writing.
        (0..tail::READS_TO_CATCH_UP).take_while(|_| self.look()).count();
        self.take(b"\n");
        self.spool_merged();
        // What stays goes with the slot.
        let _ = remove_tree(&self.tail.path);
        let remarks = [
            self.flaws.take().map(|(count, first)| {
                format!("{} of {VARIABLE} could not be read in full; first, {first}", counted(count, "line"))
            }),
            self.is_thinned.then(|| format!("{VARIABLE} grew past {KEPT_WHOLE}, so not all of its lines were kept")),
            self.failure.take().map(|error| format!("some metrics may be missing: {error}")),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// Whether there was anything new.
    fn look(&mut self) -> bool {
        let piece = match self.tail.read() {
            Ok(piece) => piece,
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    self.failure = Some(error);
                }
                return false;
            }
        };
        if piece.is_of_a_new_file {
            self.take(b"\n");
            self.lines = 0;
        }
        if piece.follows_a_gap {
            (self.line, self.is_thinned) = (None, true);
        }
        self.take(&piece.bytes);
        !piece.bytes.is_empty()
    }

    /// A line waits for its end.
    fn take(&mut self, bytes: &[u8]) {
        let (mut whole, ends_line) = (Vec::new(), |byte: &u8| matches!(byte, b'\n' | b'\r'));
        for piece in bytes.split_inclusive(ends_line) {
            self.line.iter_mut().for_each(|line| line.extend(piece));
            if self.line.take_if(|line| line.len() as u64 > LONGEST_LINE.0).is_some() {
                self.note_flaw(&format!("longer than {LONGEST_LINE}"));
            }
            if piece.last().is_some_and(ends_line) {
                let line = self.line.replace(Vec::new()).unwrap_or_default();
                self.take_line(Line::read(&line), &mut whole);
                self.lines += u64::from(piece.ends_with(b"\n"));
            }
        }
        self.write(&whole);
    }

    fn take_line(&mut self, Line { points, mut flaw }: Line, whole: &mut Vec<u8>) {
        for mut point in points {
            point.retain(|name, _| {
                let fits =
                    self.names.contains(name) || self.names.len() < MOST_NAMES && self.names.insert(name.clone());
                flaw = flaw.take().or_else(|| (!fits).then(|| format!("more names than the limit of {MOST_NAMES}")));
                fits
            });
            if self.spooled + whole.len() as u64 >= KEPT_WHOLE.0 {
                self.is_thinned = true;
                metrics::merge(&mut self.merged, point);
            } else {
                encode(&point, whole);
            }
        }
        flaw.iter().for_each(|cause| self.note_flaw(cause));
    }

    fn note_flaw(&mut self, cause: &str) {
        self.flaws.get_or_insert_with(|| (0, format!("line {}: {cause}", self.lines + 1))).0 += 1;
    }

    fn spool_merged(&mut self) {
        let mut line = Vec::new();
        encode(&mem::take(&mut self.merged), &mut line);
        self.write(&line);
    }

    /// A write that fails is not counted, and the next goes over it.
    fn write(&mut self, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let spool = self.spool.take().map_or_else(|| create_private_file(&self.spool_path), Ok);
        match spool.and_then(|spool| self.spool.insert(spool).write_all_at(lines, self.spooled)) {
            Ok(()) => self.spooled += lines.len() as u64,
            Err(error) => self.failure = Some(error),
        }
    }
}

fn encode(point: &Point, lines: &mut Vec<u8>) {
    if !point.is_empty() && serde_json::to_writer(&mut *lines, point).is_ok() {
        lines.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::layout::create_private_folder;

    fn metrics_in(folder: &Path) -> Metrics {
        let slot = Layout(folder.to_owned()).slot("a");
        [&slot.path, &slot.layout.spool()].into_iter().for_each(|folder| create_private_folder(folder).unwrap());
        Metrics::new(&slot.layout, &slot.path, AssignmentId(1))
    }

    fn append(metrics: &mut Metrics, text: &str) {
        File::options().create(true).append(true).open(&metrics.tail.path).unwrap().write_all(text.as_bytes()).unwrap();
        while metrics.look() {}
    }

    fn spooled(metrics: &Metrics) -> String {
        fs::read_to_string(&metrics.spool_path).unwrap_or_default()
    }

    #[test]
    fn a_line_waits_for_its_end_and_a_file_that_is_written_afresh_is_read_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let mut metrics = metrics_in(folder.path());
        append(&mut metrics, "{\"a\": 1}\r\n{\"a\": 2");
        assert_eq!(spooled(&metrics), "{\"a\":1}\n");
        append(&mut metrics, "5}");
        fs::write(&metrics.tail.path, "{\"b\": 3.000000000000000000}").unwrap();

        assert_eq!(metrics.finish(), [""; 0]);
        assert_eq!(spooled(&metrics), "{\"a\":1}\n{\"a\":25}\n{\"b\":3.000000000000000000}\n");
        assert!(!metrics.tail.path.exists());
    }

    #[test]
    fn a_long_flood_fills_no_more_than_its_share_and_ends_with_the_last_values() {
        let folder = tempfile::tempdir().unwrap();
        let mut metrics = metrics_in(folder.path());
        let line = format!("{{\"{}\": \"{}\"}}\n", "n".repeat(70), "v".repeat(70));
        (0..10).for_each(|_| append(&mut metrics, &line.repeat(7000)));
        append(&mut metrics, "{\"last\": 1}\n");

        assert!(metrics.finish().concat().contains("grew past 8"));
        assert!((KEPT_WHOLE.0..KEPT_WHOLE.0 + 1000).contains(&metrics.spooled()));
        assert!(spooled(&metrics).lines().last().unwrap().starts_with("{\"last\":1,"));
    }
}
