//! Unpacks archives into one folder, and remembers whose each file is. All of it blocks.
//!
//! A member of a gang saves only its own files. Otherwise its stale copy of another's could outlive the newer one.
//! Where it removes a file that hid another member's, it saves a mark that goes on hiding that.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use muster_keeper::{
    checkpoints::listing::{Listing, Root, Stamp},
    layout::create_private_folder,
};
use muster_model::{TaskIndex, checkpoints::Archive};
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::archive::stays_inside;

const ORIGINS: &str = "origins.json";
/// The mark of a removed file. No pipe is ever saved.
pub const REMOVED: EntryType = EntryType::Fifo;

/// What a folder held when its task started.
#[derive(Default)]
pub struct Origins {
    found: BTreeMap<PathBuf, Origin>,
    /// Other members' files that lost to one of this member's, with the attempt that wrote the winner.
    hidden: BTreeMap<PathBuf, u32>,
}

/// JSON's keys cannot hold every path.
type Pairs<T> = Vec<(OsString, T)>;

#[derive(Serialize, Deserialize)]
struct Origin {
    stamp: Stamp,
    attempt: u32,
    is_own: bool,
}

impl Origins {
    /// Without the file, everything in the folder is the attempt's own.
    pub fn read(spool: &Path) -> Self {
        let bytes = fs::read(spool.join(ORIGINS)).unwrap_or_default();
        let (found, hidden): (Pairs<Origin>, Pairs<u32>) = serde_json::from_slice(&bytes).unwrap_or_default();
        Self {
            found: found.into_iter().map(|(path, origin)| (path.into(), origin)).collect(),
            hidden: hidden.into_iter().map(|(path, attempt)| (path.into(), attempt)).collect(),
        }
    }

    pub fn restored(&self) -> Listing {
        self.own(self.found.iter().map(|(path, origin)| (path.clone(), origin.stamp.clone())).collect())
    }

    /// Without what other members saved, unless the attempt has changed it.
    pub fn own(&self, mut listing: Listing) -> Listing {
        listing.retain(|path, stamp| self.found.get(path).is_none_or(|origin| origin.is_own || origin.stamp != *stamp));
        listing
    }

    /// The earlier attempt that wrote it, if it is unchanged.
    pub fn attempt_of(&self, path: &Path, stamp: &Stamp) -> Option<u32> {
        self.found.get(path).filter(|origin| origin.stamp == *stamp).map(|origin| origin.attempt)
    }

    /// The marks to save. Each has the attempt of the file that it stands for, so it wins only where that did.
    pub fn removed(&self, listing: &Listing) -> impl Iterator<Item = (&PathBuf, u32)> {
        self.hidden.iter().filter(|(path, _)| !listing.contains_key(*path)).map(|(path, attempt)| (path, *attempt))
    }
}

pub fn is_intact(path: &Path, archive: Archive) -> io::Result<bool> {
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 20, File::open(path)?), crc32fast::Hasher::new());
    while !reader.fill_buf()?.is_empty() {
        hasher.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(reader.stream_position()? == archive.bytes && hasher.finalize() == archive.checksum)
}

struct Entry<'a> {
    path: PathBuf,
    attempt: u32,
    rank: TaskIndex,
    content: Content<'a>,
}

enum Content<'a> {
    Removed,
    Folder,
    Link(PathBuf),
    File { archive: &'a Path, offset: u64, bytes: u64, mode: u32, modified_s: u64 },
}

/// Of two entries that cannot both be there, that of the later attempt wins, and then that of the lower rank.
pub fn unpack(archives: &[(TaskIndex, PathBuf)], own: TaskIndex, folder: &Path, spool: &Path) -> io::Result<()> {
    let mut entries = Vec::new();
    for (rank, archive) in archives {
        read_entries(*rank, archive, &mut entries)?;
    }
    entries.sort_by_key(|entry| (Reverse(entry.attempt), entry.rank));
    create_private_folder(folder)?;
    let mut placed: HashMap<&Path, (&Entry, bool)> = HashMap::new();
    let (mut removed, mut hidden) = (HashMap::<&Path, &Entry>::new(), Pairs::new());
    for entry in &entries {
        let parents: Vec<_> = entry.path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()).collect();
        // So nothing is ever written through a link.
        let blocker = parents.iter().find_map(|parent| placed.get(parent).filter(|(_, is_folder)| !is_folder));
        let winner = blocker.or(placed.get(&*entry.path)).map(|(winner, _)| *winner);
        if let Some(winner) = removed.get(&*entry.path).copied().or(winner) {
            if winner.rank == own && matches!(entry.content, Content::File { .. } | Content::Link(_)) {
                hidden.push((entry.path.clone().into(), winner.attempt));
            }
            continue;
        }
        if matches!(entry.content, Content::Removed) {
            removed.insert(&entry.path, entry);
            continue;
        }
        for parent in parents.into_iter().rev() {
            if !placed.contains_key(parent) {
                fs::create_dir(folder.join(parent))?;
                placed.insert(parent, (entry, true));
            }
        }
        place(&entry.content, &folder.join(&entry.path))?;
        placed.insert(&entry.path, (entry, matches!(entry.content, Content::Folder)));
    }
    let origin = |(path, stamp): (PathBuf, Stamp)| {
        let (entry, _) = placed.get(&*path)?;
        Some((OsString::from(path), Origin { stamp, attempt: entry.attempt, is_own: entry.rank == own }))
    };
    let origins: Vec<_> = Root::open(folder)?.list()?.into_iter().filter_map(origin).collect();
    fs::write(spool.join(ORIGINS), serde_json::to_vec(&(origins, hidden))?)
}

fn read_entries<'a>(rank: TaskIndex, archive: &'a Path, entries: &mut Vec<Entry<'a>>) -> io::Result<()> {
    for entry in tar::Archive::new(File::open(archive)?).entries_with_seek()? {
        let entry = entry?;
        let (header, path) = (entry.header(), entry.path()?.components().collect::<PathBuf>());
        let is_plain = path.file_name().is_some() && path.components().all(|it| matches!(it, Component::Normal(_)));
        let content = match (header.entry_type(), entry.link_name()?) {
            (REMOVED, _) if is_plain => Content::Removed,
            (EntryType::Directory, _) if is_plain => Content::Folder,
            (EntryType::Symlink, Some(target)) if is_plain && stays_inside(&path, &target) => {
                Content::Link(target.into())
            }
            (EntryType::Regular, _) if is_plain => {
                let (offset, bytes) = (entry.raw_file_position(), entry.size());
                Content::File { archive, offset, bytes, mode: header.mode()?, modified_s: header.mtime()? }
            }
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{path:?} leads out of its folder"))),
        };
        entries.push(Entry { attempt: u32::try_from(header.uid()?).unwrap_or(0), path, rank, content });
    }
    Ok(())
}

fn place(content: &Content, path: &Path) -> io::Result<()> {
    match *content {
        Content::Removed => Ok(()),
        Content::Folder => fs::create_dir(path),
        Content::Link(ref target) => symlink(target, path),
        Content::File { archive, offset, bytes, mode, modified_s } => {
            let mut source = File::open(archive)?;
            source.seek(SeekFrom::Start(offset))?;
            let mut file = File::options().write(true).create_new(true).mode(mode & 0o777 | 0o400).open(path)?;
            io::copy(&mut source.take(bytes), &mut file)?;
            let modified = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(modified_s));
            file.set_modified(modified.unwrap_or(SystemTime::UNIX_EPOCH))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unpacks one archive for each rank, of entries of (kind, path, link), into `ROOT/folder`.
    fn unpacked(ranks: &[&[(EntryType, &str, &str)]]) -> (tempfile::TempDir, io::Result<()>) {
        let root = tempfile::tempdir().unwrap();
        let pack = |(rank, entries): (u32, &&[(EntryType, &str, &str)])| {
            let archive = root.path().join(format!("{rank}.tar"));
            let mut builder = tar::Builder::new(File::create(&archive).unwrap());
            for (kind, path, link) in *entries {
                let mut header = tar::Header::new_gnu();
                header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
                header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
                header.set_entry_type(*kind);
                header.set_mode(0o644);
                header.set_uid(1);
                header.set_size(0);
                header.set_cksum();
                builder.append(&header, io::empty()).unwrap();
            }
            builder.finish().unwrap();
            (TaskIndex(rank), archive)
        };
        let archives: Vec<_> = (0..).zip(ranks).map(pack).collect();
        let outcome = unpack(&archives, TaskIndex(0), &root.path().join("folder"), root.path());
        (root, outcome)
    }

    #[test]
    fn an_archive_that_leads_out_of_its_folder_is_refused() {
        use EntryType::{Link, Regular, Symlink};
        for entry in
            [(Regular, "../x", ""), (Symlink, "a", ".."), (Symlink, "a/b", "../c/../.."), (Link, "a", "../0.tar")]
        {
            let (root, outcome) = unpacked(&[&[entry]]);
            assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::InvalidData, "{entry:?}");
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1, "{entry:?}");
        }
    }

    #[test]
    fn one_members_link_is_no_folder_for_anothers_files() {
        let linker = [(EntryType::Symlink, "a", ".")];
        let (root, outcome) =
            unpacked(&[&linker, &[(EntryType::Symlink, "a/up", ".."), (EntryType::Regular, "b/c", "")]]);

        outcome.unwrap();
        let listing = Root::open(&root.path().join("folder")).unwrap().list().unwrap();
        assert_eq!(listing.keys().collect::<Vec<_>>(), ["a", "b", "b/c"].map(Path::new));
        assert_eq!(Origins::read(root.path()).restored().keys().collect::<Vec<_>>(), [Path::new("a")]);
    }
}
