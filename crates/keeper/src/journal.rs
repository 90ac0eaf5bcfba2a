//! A keeper's record of its attempts. It is never synced: it has to survive `kill -9`, but not a reboot.
//!
//! A record is its length, a checksum of the length, a checksum of the body, and the body. The length has a checksum of
//! its own so that damage cannot pass for a write that was cut short.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::{AssignmentId, Resources, exit::Exit};
use muster_protocol::wire;
use muster_user::User;
use serde::{Deserialize, Serialize};

use crate::{cgroups::Cgroups, layout::replace_private_file, processes::Process};

const VERSION: u32 = 1;
const PREFIX_BYTES: usize = 12;
/// The journal is written afresh once it has grown by this much, and to twice its size.
const COMPACT_AFTER_BYTES: usize = 256 << 10;

/// The agent writes it when it makes the slot, and the keeper adds itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// See [`crate::processes::boot`].
    pub boot: String,
    /// See [`crate::layout::Slot::mark`].
    pub mark: String,
    pub node: String,
    pub cgroups: Cgroups,
    /// The soft limit that the agent had before it raised its own.
    pub open_files: Option<u64>,
    pub keeper: Option<Process>,
    /// Who runs its tasks, if not the keeper's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Arc<User>>,
}

/// One that may have been spawned, and has not been forgotten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AssignmentId,
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    pub ok_codes: Vec<u8>,
    /// See [`muster_model::RunSpec::host_paths`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// The header's, for the next agent to store its files as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Arc<User>>,
    /// Its first process, once it has run for a moment.
    pub first: Option<Process>,
    pub exit: Option<Exit>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Version(u32),
    Header(Header),
    Started(Attempt),
    Running(AssignmentId, Process),
    Exited(AssignmentId, Exit),
    Forgotten(Vec<AssignmentId>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("its journal cannot be read: {0}")]
    Unreadable(String),
    #[error("its journal is damaged at byte {0}")]
    Damaged(usize),
    #[error("its journal has version {0}, from a newer release of Muster")]
    Newer(u32),
}

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub header: Option<Header>,
    pub attempts: BTreeMap<AssignmentId, Attempt>,
}

impl Contents {
    /// Gives what came before the flaw, if there is one.
    pub fn read(path: &Path) -> (Self, Option<Flaw>) {
        let mut contents = Self::default();
        let outcome = fs::read(path).map_err(|error| Flaw::Unreadable(error.to_string()));
        let flaw = outcome.and_then(|bytes| contents.replay(&bytes)).err();
        (contents, flaw)
    }

    fn replay(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        let mut rest = bytes;
        while let Some((prefix, after)) = rest.split_first_chunk::<PREFIX_BYTES>() {
            let damaged = Flaw::Damaged(bytes.len() - rest.len());
            let word = |at: usize| u32::from_be_bytes([prefix[at], prefix[at + 1], prefix[at + 2], prefix[at + 3]]);
            if crc32fast::hash(&prefix[..4]) != word(4) {
                return Err(damaged);
            }
            let Some((body, after)) = after.split_at_checked(word(0) as usize) else { break };
            if crc32fast::hash(body) != word(8) {
                return Err(damaged);
            }
            match wire::decode(body).map_err(|_| damaged)? {
                Record::Version(version) if version > VERSION => return Err(Flaw::Newer(version)),
                record => self.apply(record),
            }
            rest = after;
        }
        // The header arrives by a rename, so it is never torn.
        self.header.as_ref().map(drop).ok_or(Flaw::Damaged(0))
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Version(_) => {}
            Record::Header(header) => self.header = Some(header),
            Record::Started(attempt) => drop(self.attempts.insert(attempt.id, attempt)),
            Record::Running(id, first) => drop(self.attempts.entry(id).and_modify(|it| it.first = Some(first))),
            Record::Exited(id, exit) => drop(self.attempts.entry(id).and_modify(|it| it.exit = Some(exit))),
            Record::Forgotten(ids) => ids.iter().for_each(|id| drop(self.attempts.remove(id))),
        }
    }
}

fn encode(record: &impl Serialize, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; PREFIX_BYTES]);
    rmp_serde::encode::write_named(buffer, record).expect("a record can always be written to memory");
    let (prefix, body) = buffer[start..].split_at_mut(PREFIX_BYTES);
    let length = u32::try_from(body.len()).expect("records are far smaller than 4 GiB").to_be_bytes();
    prefix[..4].copy_from_slice(&length);
    prefix[4..8].copy_from_slice(&crc32fast::hash(&length).to_be_bytes());
    prefix[8..].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
}

pub struct Journal {
    path: PathBuf,
    contents: Contents,
    /// `None` after a failed write. Nothing is appended to a torn record: the next flush starts a new file.
    file: Option<File>,
    unwritten: Vec<u8>,
    length: usize,
    compact_at: usize,
}

impl Journal {
    pub fn create(path: PathBuf, header: Header) -> io::Result<Self> {
        let contents = Contents { header: Some(header), attempts: BTreeMap::new() };
        let mut journal = Self { path, contents, file: None, unwritten: Vec::new(), length: 0, compact_at: 0 };
        journal.rewrite()?;
        Ok(journal)
    }

    pub(crate) fn attempts(&self) -> &BTreeMap<AssignmentId, Attempt> {
        &self.contents.attempts
    }

    /// It reaches the file with the next [`Self::flush`] that succeeds.
    pub(crate) fn note(&mut self, record: Record) {
        encode(&record, &mut self.unwritten);
        self.contents.apply(record);
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        if self.length > self.compact_at && self.file.is_some() && self.rewrite().is_err() {
            self.compact_at = self.length + COMPACT_AFTER_BYTES;
        }
        let Some(file) = &mut self.file else {
            self.unwritten.clear();
            return self.rewrite();
        };
        let outcome = file.write_all(&self.unwritten);
        self.length += self.unwritten.len();
        self.unwritten.clear();
        outcome.inspect_err(|_| self.file = None)
    }

    /// Replaces the file, and so also mends whatever happened to it.
    pub(crate) fn rewrite(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        let header = self.contents.header.clone().map(Record::Header);
        let attempts = self.contents.attempts.values().cloned().map(Record::Started);
        for record in [Record::Version(VERSION)].into_iter().chain(header).chain(attempts) {
            encode(&record, &mut bytes);
        }
        self.file = Some(replace_private_file(&self.path, &bytes)?);
        self.unwritten.clear();
        self.length = bytes.len();
        self.compact_at = 2 * bytes.len() + COMPACT_AFTER_BYTES;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use muster_model::exit::{End, Status};

    use super::*;

    fn started(id: u64) -> Record {
        let (id, resources) = (AssignmentId(id), Resources::default());
        Record::Started(Attempt {
            id,
            resources,
            gpus: Vec::new(),
            ok_codes: vec![0],
            paths: Vec::new(),
            user: None,
            first: None,
            exit: None,
        })
    }

    fn exited(id: u64) -> Record {
        Record::Exited(AssignmentId(id), End::Finished(Status::Code(3)).into())
    }

    fn journal_with(records: impl IntoIterator<Item = Record>) -> (tempfile::TempDir, Journal) {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(folder.path().join("journal"), Header::default()).unwrap();
        for record in records {
            journal.note(record);
            journal.flush().unwrap();
        }
        (folder, journal)
    }

    #[test]
    fn a_torn_last_record_never_happened() {
        let (_folder, mut journal) = journal_with([started(1)]);
        let (before, _) = Contents::read(&journal.path);
        let whole = journal.length;
        journal.note(exited(1));
        journal.flush().unwrap();
        let bytes = fs::read(&journal.path).unwrap();

        for length in whole..bytes.len() {
            let mut contents = Contents::default();
            assert_eq!(contents.replay(&bytes[..length]), Ok(()));
            assert_eq!(contents, before);
        }
        assert!(Contents::read(&journal.path).0.attempts[&AssignmentId(1)].exit.is_some());
    }

    #[test]
    fn any_changed_byte_is_noticed() {
        let (_folder, journal) = journal_with([started(1), exited(1), started(2)]);
        let bytes = fs::read(&journal.path).unwrap();
        for at in 0..bytes.len() {
            let mut bytes = bytes.clone();
            bytes[at] ^= 0x10;
            assert!(matches!(Contents::default().replay(&bytes), Err(Flaw::Damaged(_))), "byte {at}");
        }
        assert_eq!(Contents::default().replay(b""), Err(Flaw::Damaged(0)));
    }

    /// A keeper outlives an upgrade, so the next release reads this. It must never be changed.
    #[test]
    fn a_journal_of_version_1_is_read_whole() {
        let records = serde_json::json!([
            {"version": 1},
            {"header": {
                "boot": "b", "mark": "m", "node": "n", "open_files": 1024, "keeper": {"pid": 7, "start": 8},
                "cgroups": {"trees": "/trees", "memory": ["v1", "/memory"]},
            }},
            {"started": {
                "id": 1, "resources": {"cpus": 1000, "memory": 0}, "ok_codes": [0], "paths": ["/data"],
                "first": null, "exit": null,
            }},
            {"running": [1, {"pid": 9, "start": 10}]},
            {"exited": [1, {
                "end": {"finished": {"code": 3}},
                "usage": {"elapsed_us": 11, "cpu_us": 12, "peak_memory": 13},
                "output": {"spooled": {"stdout": 3, "stderr": 0, "outputs": 0, "metrics": 0}},
            }]},
            {"forgotten": [2]},
        ]);
        let (mut bytes, mut contents) = (Vec::new(), Contents::default());
        records.as_array().unwrap().iter().for_each(|record| encode(record, &mut bytes));

        assert_eq!(contents.replay(&bytes), Ok(()));
        let (attempt, header) = (&contents.attempts[&AssignmentId(1)], contents.header.as_ref().unwrap());
        let exit = attempt.exit.as_ref().unwrap();
        assert_eq!((&exit.end, exit.usage.cpu_us), (&End::Finished(Status::Code(3)), 12));
        assert!(attempt.first.is_some() && attempt.paths == ["/data"] && header.keeper.is_some());
    }

    #[test]
    fn a_newer_version_is_refused() {
        let mut bytes = Vec::new();
        encode(&Record::Version(VERSION + 1), &mut bytes);
        assert_eq!(Contents::default().replay(&bytes), Err(Flaw::Newer(VERSION + 1)));
    }

    #[test]
    fn it_stays_small_and_keeps_what_is_not_forgotten() {
        let churn = (2..5000).flat_map(|id| [started(id), exited(id), Record::Forgotten(vec![AssignmentId(id)])]);
        let (_folder, journal) = journal_with([started(1), exited(1)].into_iter().chain(churn));

        assert!(fs::metadata(&journal.path).unwrap().len() < COMPACT_AFTER_BYTES as u64 + 4096);
        let (contents, flaw) = Contents::read(&journal.path);
        assert_eq!((&contents, flaw), (&journal.contents, None));
        assert_eq!(contents.attempts.into_keys().collect::<Vec<_>>(), [AssignmentId(1)]);
    }

    #[test]
    fn a_record_that_met_a_full_disk_is_written_later() {
        let (_folder, mut journal) = journal_with([started(1)]);
        journal.file = Some(File::options().write(true).open("/dev/full").unwrap());
        journal.note(exited(1));
        assert!(journal.flush().is_err());

        journal.flush().unwrap();
        assert!(Contents::read(&journal.path).0.attempts[&AssignmentId(1)].exit.is_some());
    }
}
