//! An attempt's output on disk, within its limit.
//!
//! The first four fifths of the limit are appended to the streams' files, which the agent ships as they grow. Later
//! bytes go round a ring for each stream, and what the rings hold is appended at the end.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use muster_model::{AssignmentId, Size, Stream, exit::StreamSizes};

use crate::layout::{Layout, create_private_file};

pub const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];
/// Room for the longest marker.
const MARKER_BYTES: u64 = 128;

pub struct Spool {
    limit: Size,
    head_room: u64,
    tail_room: u64,
    tracks: [Track; 2],
}

struct Track {
    head: LazyFile,
    length: u64,
    ring: LazyFile,
    /// All that went into the ring, overwritten or not.
    overflow: u64,
}

struct LazyFile {
    path: PathBuf,
    file: Option<File>,
}

impl LazyFile {
    fn open(&mut self) -> io::Result<&mut File> {
        let file = self.file.take().map_or_else(|| create_private_file(&self.path), Ok)?;
        Ok(self.file.insert(file))
    }
}

impl Spool {
    pub fn new(layout: &Layout, id: AssignmentId, limit: Size) -> Self {
        let tracks = STREAMS.map(|stream| Track {
            head: LazyFile { path: layout.spooled(id, stream), file: None },
            length: 0,
            ring: LazyFile { path: layout.ring(id, stream), file: None },
            overflow: 0,
        });
        let tail_room = limit.0 / 5;
        Self { limit, head_room: limit.0 - tail_room, tail_room, tracks }
    }

    /// `stream` is an index into [`STREAMS`].
    pub fn write(&mut self, stream: usize, bytes: &[u8]) -> io::Result<()> {
        let track = &mut self.tracks[stream];
        let (head, rest) = bytes.split_at(self.head_room.min(bytes.len() as u64) as usize);
        self.head_room -= head.len() as u64;
        track.append(head)?;
        track.circle(rest, self.tail_room)
    }

    pub fn sizes(&self) -> StreamSizes {
        StreamSizes { stdout: self.tracks[0].length, stderr: self.tracks[1].length, ..StreamSizes::default() }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let overflows = [self.tracks[0].overflow, self.tracks[1].overflow];
        let fits = overflows[0] + overflows[1] <= self.tail_room;
        let room = if fits { self.tail_room } else { self.tail_room.saturating_sub(2 * MARKER_BYTES) };
        for (track, other) in self.tracks.iter_mut().zip([overflows[1], overflows[0]]) {
            // A flood on one stream leaves the other its half, so the error that explains the flood is kept.
            let kept = track.overflow.min(room.saturating_sub(other).max(room / 2));
            if kept < track.overflow {
                let (dropped, limit) = (track.overflow - kept, self.limit);
                let marker =
                    format!("\n[muster: {dropped} bytes dropped here; an attempt's output is limited to {limit}]\n");
                track.append(marker.as_bytes())?;
            }
            track.append_newest(kept, self.tail_room)?;
        }
        Ok(())
    }
}

impl Track {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !bytes.is_empty() {
            self.head.open()?.write_all(bytes)?;
            self.length += bytes.len() as u64;
        }
        Ok(())
    }

    fn circle(&mut self, bytes: &[u8], capacity: u64) -> io::Result<()> {
        let (skipped, mut bytes) = bytes.split_at((bytes.len() as u64).saturating_sub(capacity) as usize);
        self.overflow += skipped.len() as u64;
        while !bytes.is_empty() {
            let at = self.overflow % capacity;
            let (part, rest) = bytes.split_at((capacity - at).min(bytes.len() as u64) as usize);
            self.ring.open()?.write_all_at(part, at)?;
            self.overflow += part.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    fn append_newest(&mut self, mut count: u64, capacity: u64) -> io::Result<()> {
        while count > 0 {
            let at = (self.overflow - count) % capacity;
            let part = count.min(capacity - at);
            let ring = self.ring.open()?;
            ring.seek(SeekFrom::Start(at))?;
            if io::copy(&mut Read::take(ring, part), self.head.open()?)? < part {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.length += part;
            count -= part;
        }
        Ok(())
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        if self.ring.file.is_some() {
            // Otherwise it goes when the attempt is forgotten.
            let _ = fs::remove_file(&self.ring.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spooled(limit: u64, writes: &[(usize, &[u8])]) -> [Vec<u8>; 2] {
        let folder = tempfile::tempdir().unwrap();
        let (layout, id) = (Layout(folder.path().to_owned()), AssignmentId(1));
        fs::create_dir(layout.spool()).unwrap();
        let mut spool = Spool::new(&layout, id, Size(limit));
        for (stream, bytes) in writes {
            bytes.chunks(777).for_each(|chunk| spool.write(*stream, chunk).unwrap());
            let on_disk: u64 =
                fs::read_dir(layout.spool()).unwrap().map(|it| it.unwrap().metadata().unwrap().len()).sum();
            assert!(on_disk <= limit + limit / 5);
        }
        spool.finish().unwrap();
        let sizes = spool.sizes();
        drop(spool);
        STREAMS.map(|stream| {
            let bytes = fs::read(layout.spooled(id, stream)).unwrap_or_default();
            assert_eq!(bytes.len() as u64, sizes.of(stream));
            assert!(!layout.ring(id, stream).exists());
            bytes
        })
    }

    fn counting(length: usize) -> Vec<u8> {
        (0..).flat_map(|number: u32| format!("{number} ").into_bytes()).take(length).collect()
    }

    #[test]
    fn output_at_the_limit_is_exact() {
        for split in [0, 1, 7999, 8000, 8001, 9500, 10_000] {
            let (out, err) = (counting(split), counting(10_000 - split));
            assert_eq!(spooled(10_000, &[(0, &out), (1, &err)]), [out, err]);
        }
    }

    #[test]
    fn past_the_limit_the_start_and_the_end_are_kept() {
        for length in [10_001, 12_000, 123_457] {
            let bytes = counting(length);
            let [out, _] = spooled(10_000, &[(0, &bytes)]).map(|bytes| String::from_utf8(bytes).unwrap());
            let [head, marker, tail] = out.split('\n').collect::<Vec<_>>()[..] else { panic!("{out}") };

            assert!(out.len() <= 10_000 && head.len() == 8000 && tail.len() > 1500);
            assert!(bytes.starts_with(head.as_bytes()) && bytes.ends_with(tail.as_bytes()));
            assert!(marker.contains(&format!(" {} bytes dropped", length - head.len() - tail.len())), "{marker}");
        }
    }

    #[test]
    fn a_flood_does_not_push_out_the_other_stream() {
        let flood = counting(50_000);
        let [_, err] = spooled(10_000, &[(0, &flood), (1, b"the cause"), (0, &flood)]);
        assert_eq!(err, b"the cause");
    }

    #[test]
    fn a_limit_of_nothing_leaves_the_marker() {
        let [out, _] = spooled(0, &[(0, b"hello")]);
        assert!(String::from_utf8(out).unwrap().contains(" 5 bytes dropped"));
    }
}
