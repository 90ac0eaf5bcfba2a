//! Follows a file that a task appends to, writes afresh, or fills faster than it can be read.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use muster_model::{Size, metrics::VARIABLE};

const BYTES_IN_A_READ: u64 = 256 << 10;
/// The keeper skips ahead if the task is further in front.
const MOST_UNREAD: Size = Size::mib(8);
pub const READS_TO_CATCH_UP: u64 = MOST_UNREAD.0 / BYTES_IN_A_READ + 1;
const REMEMBERED_BYTES: usize = 1024;

pub struct Tail {
    pub path: PathBuf,
    /// The file as it was when all of it had been read.
    seen: Option<Stamp>,
    offset: u64,
    /// The bytes before `offset`, which show whether the file has been written afresh.
    last_read: Vec<u8>,
}

#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    pub is_of_a_new_file: bool,
    pub follows_a_gap: bool,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self { path, seen: None, offset: 0, last_read: Vec::new() }
    }

    pub fn has_begun(&self) -> bool {
        self.offset > 0
    }

    pub fn read(&mut self) -> io::Result<Piece> {
        let found = fs::symlink_metadata(&self.path)?;
        if !found.is_file() {
            return Err(io::Error::other(format!("{VARIABLE} is not a plain file")));
        }
        if self.seen == Some(stamp(&found)) {
            return Ok(Piece::default());
        }
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&self.path)?;
        let is_of_a_new_file =
            read_at(&file, self.offset - self.last_read.len() as u64, self.offset)? != self.last_read;
        let unread = if is_of_a_new_file { 0 } else { self.offset };
        let follows_a_gap = found.len().saturating_sub(unread) > MOST_UNREAD.0;
        let start = if follows_a_gap { found.len() - BYTES_IN_A_READ } else { unread };
        let bytes = read_at(&file, start, found.len().min(start + BYTES_IN_A_READ))?;

        if is_of_a_new_file || follows_a_gap {
            self.last_read.clear();
        }
        self.offset = start + bytes.len() as u64;
        self.seen = (self.offset == found.len()).then(|| stamp(&found));
        self.last_read.extend(&bytes[bytes.len().saturating_sub(REMEMBERED_BYTES)..]);
        self.last_read.drain(..self.last_read.len().saturating_sub(REMEMBERED_BYTES));
        Ok(Piece { bytes, is_of_a_new_file, follows_a_gap })
    }
}

/// Empty if the file is shorter than that.
fn read_at(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.saturating_sub(start) as usize];
    match file.read_exact_at(&mut bytes, start) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Vec::new()),
        read => read.map(|()| bytes),
    }
}
