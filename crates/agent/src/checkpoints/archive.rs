//! Copies a checkpoint folder into a tar file, unless it is being written. All of it blocks.
//!
//! An entry's `uid` holds the number of the attempt that wrote it, which settles who wins in a gang's union.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use muster_keeper::{
    checkpoints::{
        IN_CONTAINER,
        listing::{Listing, Root, Stamp, changes},
        open_for_writing,
    },
    layout::create_private_file,
};
use muster_model::checkpoints::Archive;
use tar::{Builder, EntryType, Header};
use tokio_util::sync::CancellationToken;

use super::union::{Origins, REMOVED};

pub struct Copier {
    pub id: u64,
    pub folder: PathBuf,
    pub to: PathBuf,
    pub attempt: u32,
    pub wanted: CancellationToken,
}

pub enum Outcome {
    /// With a link that was left out, if any was.
    Copied(Archive, Option<PathBuf>),
    Open(PathBuf),
    Changed,
}

struct Sink<'a> {
    file: File,
    hasher: crc32fast::Hasher,
    wanted: &'a CancellationToken,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.wanted.is_cancelled() {
            return Err(io::Error::other("the copy is no longer needed"));
        }
        self.file.write(bytes).inspect(|count| self.hasher.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Copier {
    /// `listing` is what the attempt's own files were a moment ago.
    pub fn make(&self, listing: &Listing, origins: &Origins) -> io::Result<Outcome> {
        let root = Root::open(&self.folder)?;
        if let Some((path, _)) = listing.iter().find(|(path, stamp)| open_for_writing(&root, path, stamp)) {
            return Ok(Outcome::Open(path.clone()));
        }
        self.make_of(&root, listing, origins)
    }

    /// For a folder whose task has ended.
    pub fn make_last(&self, listing: &Listing, origins: &Origins) -> io::Result<Outcome> {
        self.make_of(&Root::open(&self.folder)?, listing, origins)
    }

    fn make_of(&self, root: &Root, listing: &Listing, origins: &Origins) -> io::Result<Outcome> {
        let packed = self.pack(root, listing, origins);
        if changes(listing, &origins.own(root.list()?)).next().is_none() { packed } else { Ok(Outcome::Changed) }
    }

    fn pack(&self, root: &Root, listing: &Listing, origins: &Origins) -> io::Result<Outcome> {
        let sink =
            Sink { file: create_private_file(&self.to)?, hasher: crc32fast::Hasher::new(), wanted: &self.wanted };
        let mut builder = Builder::new(BufWriter::with_capacity(1 << 20, sink));
        let (mut files, mut left_out) = (0, None);
        for (path, stamp) in listing {
            let mut header = Header::new_gnu();
            header.set_uid(origins.attempt_of(path, stamp).unwrap_or(self.attempt).into());
            header.set_gid(0);
            header.set_mode(0o755);
            header.set_size(0);
            match stamp {
                Stamp::Folder => {
                    header.set_entry_type(EntryType::Directory);
                    builder.append_data(&mut header, path, io::empty())?;
                }
                Stamp::Link(target) => match portable(path, Path::new(target)) {
                    Some(target) => {
                        header.set_entry_type(EntryType::Symlink);
                        builder.append_link(&mut header, path, target)?;
                    }
                    None => left_out = Some(path.clone()),
                },
                Stamp::File { bytes, .. } => {
                    let file = root.file(path)?;
                    let found = file.metadata()?;
                    header.set_mode(found.mode() & 0o777);
                    header.set_mtime(found.mtime().max(0) as u64);
                    header.set_size(*bytes);
                    let mut content = file.take(*bytes);
                    builder.append_data(&mut header, path, &mut content)?;
                    // A log that was cut and has grown again would pass the next listing.
                    if content.limit() > 0 {
                        return Ok(Outcome::Changed);
                    }
                    files += 1;
                }
            }
        }
        for (path, attempt) in origins.removed(listing) {
            let mut header = Header::new_gnu();
            header.set_entry_type(REMOVED);
            header.set_uid(attempt.into());
            header.set_gid(0);
            header.set_mode(0);
            header.set_size(0);
            builder.append_data(&mut header, path, io::empty())?;
        }
        let Sink { file, hasher, .. } = builder.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
        let archive = Archive { id: self.id, bytes: file.metadata()?.len(), files, checksum: hasher.finalize() };
        Ok(Outcome::Copied(archive, left_out))
    }
}

/// The folder has another path in each attempt, so a link into it is made relative.
fn portable(link: &Path, target: &Path) -> Option<PathBuf> {
    let below = target.strip_prefix(IN_CONTAINER).ok().or_else(|| below_a_slot(target));
    let up: PathBuf = link.iter().skip(1).map(|_| Component::ParentDir).collect();
    Some(below.map_or_else(|| target.to_owned(), |below| up.join(below))).filter(|target| stays_inside(link, target))
}

/// The rest of `/…/slots/NAME/checkpoint/REST`.
fn below_a_slot(target: &Path) -> Option<&Path> {
    let is_folder =
        |it: &&Path| it.ends_with("checkpoint") && it.ancestors().nth(2).is_some_and(|it| it.ends_with("slots"));
    target.strip_prefix(target.ancestors().find(is_folder).filter(|_| target.is_absolute())?).ok()
}

/// A `..` after a name could undo another link, so they must all come first.
pub fn stays_inside(link: &Path, target: &Path) -> bool {
    let steps: Vec<_> = target.components().filter(|step| *step != Component::CurDir).collect();
    let ups = steps.iter().take_while(|step| **step == Component::ParentDir).count();
    let descends = steps[ups..].iter().all(|step| matches!(step, Component::Normal(_)));
    !target.as_os_str().is_empty() && ups < link.iter().count() && descends
}
