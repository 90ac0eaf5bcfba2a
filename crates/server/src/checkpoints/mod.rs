//! The archives of the checkpoints that the server keeps. Which of them counts is the core's decision.
//!
//! ```text
//! checkpoints/drafts/ASSIGNMENT   one that is arriving
//! checkpoints/JOB/INDEX/ID.tar    a task's checkpoint, and for a moment its successor
//! ```

pub mod freeing;

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use muster_model::{AssignmentId, JobId, Size, TaskId, checkpoints::Archive};
use muster_protocol::wire;
use tokio::sync::{OwnedMutexGuard, Semaphore};

use crate::{
    blocking::in_turn,
    folder::{DataFolder, private_file, remove_if_there, unless_gone},
    vault::Vault,
    vitals::lock,
};

pub const DRAFTS: &str = "checkpoints/drafts";
const THREADS: usize = 16;

pub struct Checkpoints {
    pub limit: Size,
    shelves: Shelves,
    threads: Arc<Semaphore>,
    turns: Mutex<HashMap<TaskId, Weak<tokio::sync::Mutex<()>>>>,
}

/// Every call blocks.
#[derive(Clone)]
pub struct Shelves {
    vault: Arc<Vault>,
    drafts: PathBuf,
}

impl Checkpoints {
    pub fn open(folder: &DataFolder, vault: Arc<Vault>, limit: Size) -> anyhow::Result<Self> {
        let shelves = Shelves { vault, drafts: folder.subfolder(DRAFTS)? };
        Ok(Self { limit, shelves, threads: Arc::new(Semaphore::new(THREADS)), turns: Mutex::default() })
    }

    /// A task's files are written by one request at a time.
    pub async fn turn(&self, task: TaskId) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&task).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(task, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    pub async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Shelves) -> T + Send + 'static) -> T {
        let shelves = self.shelves.clone();
        in_turn(&self.threads, move || work(&shelves)).await
    }
}

impl Shelves {
    fn draft(&self, id: AssignmentId) -> PathBuf {
        self.drafts.join(id.to_string())
    }

    /// False if the bytes before `offset` are not there.
    pub fn write_draft(&self, id: AssignmentId, offset: u64, bytes: &[u8]) -> io::Result<bool> {
        let draft = private_file().truncate(offset == 0).open(self.draft(id))?;
        if draft.metadata()?.len() < offset {
            return Ok(false);
        }
        // One that has filled the disk must not keep the database from it.
        draft.write_all_at(bytes, offset).map(|()| true).inspect_err(|_| drop(self.remove_draft(id)))
    }

    /// Puts the draft durably beside the task's checkpoint. False if it is not this archive.
    pub fn shelve(&self, id: AssignmentId, task: TaskId, archive: Archive) -> io::Result<bool> {
        let Some(draft) = unless_gone(File::open(self.draft(id)))? else { return Ok(false) };
        if draft.metadata()?.len() != archive.bytes || checksum(&draft)? != archive.checksum {
            return Ok(false);
        }
        self.vault.put(&name(task, archive), &self.draft(id))?;
        self.remove_draft(id).map(|()| true)
    }

    pub fn read(&self, task: TaskId, archive: Archive, offset: u64) -> io::Result<Vec<u8>> {
        let start = offset.min(archive.bytes);
        self.vault.read_one(&name(task, archive), start..archive.bytes.min(start + wire::MAX_CHUNK_BYTES as u64))
    }

    pub fn keep_only(&self, task: TaskId, archive: Archive) -> io::Result<()> {
        let names = self.vault.list(&of_task(task))?.into_iter().map(|(name, _)| name);
        self.vault.remove(&names.filter(|other| *other != name(task, archive)).collect::<Vec<_>>())
    }

    pub fn remove(&self, task: TaskId, archive: Archive) -> io::Result<()> {
        self.vault.remove(&[name(task, archive)])
    }

    pub fn remove_task(&self, task: TaskId) -> io::Result<()> {
        self.vault.remove_under(&of_task(task))
    }

    pub fn remove_job(&self, job: JobId) -> io::Result<()> {
        self.vault.remove_under(&format!("checkpoints/{job}"))
    }

    fn drafts(&self) -> io::Result<Vec<AssignmentId>> {
        let entries = unless_gone(fs::read_dir(&self.drafts))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    fn remove_draft(&self, id: AssignmentId) -> io::Result<()> {
        remove_if_there(&self.draft(id))
    }
}

fn of_task(task: TaskId) -> String {
    format!("checkpoints/{}/{}", task.job, task.index)
}

fn name(task: TaskId, archive: Archive) -> String {
    format!("{}/{}", of_task(task), archive.file_name())
}

fn checksum(file: &File) -> io::Result<u32> {
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 20, file), crc32fast::Hasher::new());
    while !reader.fill_buf()?.is_empty() {
        hasher.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(hasher.finalize())
}

#[cfg(test)]
mod tests {
    use muster_model::TaskIndex;

    use super::*;

    #[tokio::test]
    async fn only_a_draft_that_arrived_whole_is_shelved() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataFolder::lock(root.path()).await.unwrap();
        let store = Arc::new(muster_store::Store::open(&folder.path("muster.db")).unwrap());
        let shelves = Shelves { vault: Arc::new(Vault::new(&folder, store, None)), drafts: root.path().into() };
        let (id, task) = (AssignmentId(7), TaskId { job: JobId(1), index: TaskIndex(0) });
        let archive = Archive { id: 1, bytes: 4, files: 1, checksum: crc32fast::hash(b"abcd") };

        assert!(!shelves.shelve(id, task, archive).unwrap());
        assert!(shelves.write_draft(id, 0, b"ab").unwrap() && !shelves.write_draft(id, 3, b"d").unwrap());
        assert!(!shelves.shelve(id, task, archive).unwrap());
        assert!(shelves.write_draft(id, 2, b"xx").unwrap() && !shelves.shelve(id, task, archive).unwrap());
        assert!(shelves.write_draft(id, 2, b"cd").unwrap() && shelves.shelve(id, task, archive).unwrap());
        assert_eq!(shelves.read(task, archive, 1).unwrap(), b"bcd");
    }
}
