//! Pack files: a header, then chunks of any of a job's streams as they arrive. The store has the index.
//!
//! In the data folder a job has one, which grows. Elsewhere each write makes one of its own, a *segment*.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use muster_model::JobId;
use muster_store::Chunk;
use rustix::fs::{Advice, fadvise};
use tempfile::NamedTempFile;

use crate::{
    folder::{DRAFTS, DataFolder, private_file, sync_folder},
    vault::Vault,
    vitals::lock,
};

const HEADER: &[u8; 16] = b"muster-pack 001\n";
const FIRST: u64 = HEADER.len() as u64;
/// An append this large is part of a flood, which must not push the database out of the page cache.
const FLOOD_BYTES: u64 = 2 << 20;
/// Of one read, where each costs a request.
const MOST_SEGMENTS: usize = 256;

pub struct Packs {
    vault: Arc<Vault>,
    drafts: PathBuf,
    /// Keeps a removal from falling between the check that a job exists and the write to its pack.
    writing: Mutex<()>,
}

/// Where the first of the pieces lies.
pub(super) struct Written {
    pub segment: u64,
    pub position: u64,
}

fn name(job: JobId, segment: u64) -> String {
    if segment == 0 { format!("output/{job}.pack") } else { format!("output/{job}/{segment:016x}.pack") }
}

impl Packs {
    pub fn open(folder: &DataFolder, vault: Arc<Vault>) -> anyhow::Result<Self> {
        if vault.folder().is_some() {
            folder.subfolder("output")?;
        }
        Ok(Self { vault, drafts: folder.subfolder(DRAFTS)?, writing: Mutex::default() })
    }

    pub fn is_local(&self) -> bool {
        self.vault.folder().is_some()
    }

    /// How many chunks a page should have at most.
    pub fn chunks_at_once(&self) -> usize {
        if self.is_local() { usize::MAX } else { MOST_SEGMENTS }
    }

    /// A job's own pack always has its header checked, and a segment when its first chunk is read.
    pub fn read(&self, job: JobId, chunks: &[Chunk]) -> io::Result<Vec<u8>> {
        let header = Chunk { start: 0, length: 0, position: FIRST, segment: 0 };
        let chunks = || chunks.iter().any(|chunk| chunk.segment == 0).then_some(&header).into_iter().chain(chunks);
        let stretch = |chunk: &Chunk| {
            let start = if chunk.position == FIRST { 0 } else { chunk.position };
            (name(job, chunk.segment), start..chunk.position + chunk.length)
        };
        let mut bytes = Vec::new();
        for (chunk, found) in chunks().zip(self.vault.read(&chunks().map(stretch).collect::<Vec<_>>())?) {
            bytes.extend_from_slice(if chunk.position == FIRST { after_header(&found)? } else { &found });
        }
        Ok(bytes)
    }

    /// For a job that has been deleted.
    pub fn remove(&self, job: JobId) -> io::Result<()> {
        // No write that begins later finds the job.
        drop(self.writing());
        self.vault.remove(&[name(job, 0)])?;
        self.vault.remove_under(&format!("output/{job}"))
    }

    pub(super) fn writing(&self) -> MutexGuard<'_, ()> {
        lock(&self.writing)
    }

    /// Makes the pieces durable, one after another.
    pub(super) fn append<'a>(&self, job: JobId, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<Written> {
        if let Some(root) = self.vault.folder() {
            return Ok(Written { segment: 0, position: grow(&root.join(name(job, 0)), pieces)? });
        }
        // Random, so that a former leader's late write replaces nothing.
        let segment = fastrand::u64(1..1 << 63);
        let mut draft = NamedTempFile::new_in(&self.drafts)?;
        draft.write_all(HEADER)?;
        pieces.try_for_each(|piece| draft.write_all(piece))?;
        self.vault.put(&name(job, segment), draft.path())?;
        Ok(Written { segment, position: FIRST })
    }
}

fn grow<'a>(path: &Path, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<u64> {
    let pack = private_file().read(true).open(path)?;
    let mut start = pack.metadata()?.len();
    if start <= FIRST {
        pack.write_all_at(HEADER, 0)?;
        pack.sync_data()?;
        path.parent().map_or(Ok(()), sync_folder)?;
        start = FIRST;
    }
    check_header(&pack)?;
    let written = pieces.try_fold(start, |at, piece| pack.write_all_at(piece, at).map(|()| at + piece.len() as u64));
    let end = written.and_then(|end| pack.sync_data().map(|()| end)).inspect_err(|_| {
        // On a full disk, leave the room to the database.
        let _ = pack.set_len(start);
    })?;
    if end - start >= FLOOD_BYTES {
        let _ = fadvise(&pack, start, None, Advice::DontNeed);
    }
    Ok(start)
}

fn check_header(pack: &File) -> io::Result<()> {
    let mut header = [0; HEADER.len()];
    pack.read_exact_at(&mut header, 0)?;
    after_header(&header).map(drop)
}

fn after_header(bytes: &[u8]) -> io::Result<&[u8]> {
    bytes.strip_prefix(HEADER).ok_or_else(|| io::Error::other("the pack file is damaged, or from a newer Muster"))
}

#[cfg(test)]
mod tests {
    use muster_store::Store;

    use super::*;

    #[tokio::test]
    async fn fuzzed_packs_give_the_bytes_that_the_index_names_or_an_error() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = DataFolder::lock(scratch.path()).await.unwrap();
        let store = Arc::new(Store::open(&folder.path("muster.db")).unwrap());
        let (packs, job) = (Packs::open(&folder, Arc::new(Vault::new(&folder, store, None))).unwrap(), JobId(1));
        muster_fuzz::cases(500, |case| {
            let whole = [HEADER, case.text(&["a", "b", "\0", "muster-pack 001\n"], 40).as_bytes()].concat();
            let file = if case.bool() { case.mutated(&whole, &[]) } else { whole.clone() };
            std::fs::write(folder.path(&name(job, 0)), &file).unwrap();
            let stretches = [(); 3].map(|()| {
                let start = case.usize(HEADER.len()..=whole.len());
                start..case.usize(start..=whole.len())
            });
            let chunks = stretches.clone().map(|stretch| Chunk {
                start: 0,
                length: stretch.len() as u64,
                position: stretch.start as u64,
                segment: 0,
            });

            let read = case.parse(&file, (64 << 10, 0), || packs.read(job, &chunks)).ok();

            let named = stretches.into_iter().map(|stretch| file.get(stretch)).collect::<Option<Vec<_>>>();
            // Whether nothing can be read from beyond the end is of no matter.
            if named.is_some() || chunks.iter().all(|chunk| chunk.length > 0) {
                assert_eq!(read, named.filter(|_| file.starts_with(HEADER)).map(|pieces| pieces.concat()));
            }
        });
    }
}
