//! One file for each job: a header, then chunks of any of its streams as they arrive. The store has the index.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Mutex, MutexGuard},
};

use muster_model::JobId;
use muster_store::Chunk;
use rustix::fs::{Advice, fadvise};

use crate::{
    folder::{DataFolder, private_file, remove_if_there, sync_folder},
    vitals::lock,
};

const HEADER: &[u8; 16] = b"muster-pack 001\n";
/// An append this large is part of a flood, which must not push the database out of the page cache.
const FLOOD_BYTES: u64 = 2 << 20;

pub struct Packs {
    folder: PathBuf,
    /// Keeps a removal from falling between the check that a job exists and the write to its pack.
    writing: Mutex<()>,
}

impl Packs {
    pub fn open(folder: &DataFolder) -> anyhow::Result<Self> {
        Ok(Self { folder: folder.subfolder("output")?, writing: Mutex::default() })
    }

    pub fn read(&self, job: JobId, chunks: &[Chunk]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if !chunks.is_empty() {
            let pack = File::open(self.path(job))?;
            check_header(&pack)?;
            for chunk in chunks {
                let start = bytes.len();
                bytes.resize(start + chunk.length as usize, 0);
                pack.read_exact_at(&mut bytes[start..], chunk.position)?;
            }
        }
        Ok(bytes)
    }

    /// For a job that has been deleted.
    pub fn remove(&self, job: JobId) -> io::Result<()> {
        let _writing = self.writing();
        remove_if_there(&self.path(job))
    }

    pub(super) fn writing(&self) -> MutexGuard<'_, ()> {
        lock(&self.writing)
    }

    /// Makes the pieces durable, one after another, and gives the position of the first.
    pub(super) fn append<'a>(&self, job: JobId, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<u64> {
        let pack = private_file().read(true).open(self.path(job))?;
        let mut start = pack.metadata()?.len();
        if start <= HEADER.len() as u64 {
            pack.write_all_at(HEADER, 0)?;
            pack.sync_data()?;
            sync_folder(&self.folder)?;
            start = HEADER.len() as u64;
        }
        check_header(&pack)?;
        let written =
            pieces.try_fold(start, |at, piece| pack.write_all_at(piece, at).map(|()| at + piece.len() as u64));
        let end = written.and_then(|end| pack.sync_data().map(|()| end)).inspect_err(|_| {
            // On a full disk, leave the room to the database.
            let _ = pack.set_len(start);
        })?;
        if end - start >= FLOOD_BYTES {
            let _ = fadvise(&pack, start, None, Advice::DontNeed);
        }
        Ok(start)
    }

    fn path(&self, job: JobId) -> PathBuf {
        self.folder.join(format!("{job}.pack"))
    }
}

fn check_header(pack: &File) -> io::Result<()> {
    let mut header = [0; HEADER.len()];
    pack.read_exact_at(&mut header, 0)?;
    if header == *HEADER { Ok(()) } else { Err(io::Error::other("the pack file is damaged, or from a newer Muster")) }
}
