//! A task's outputs, unpacked so that nothing is written outside the folder.
//!
//! The archive comes from a node, and the folder may hold links. So every step goes from an open folder, by one
//! name, and follows no link.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, Mode, OFlags},
    io::Errno,
};
use tar::EntryType;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} is a link or a file, not a folder; remove it, or choose another folder", .0.display())]
    InTheWay(PathBuf),
    #[error("the archive for {} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: io::Error },
}

#[derive(Debug, Default)]
pub struct Unpacked {
    pub files: u64,
    pub bytes: u64,
    /// Paths and links that lead out of the folder, and entries that are no file, folder or symbolic link.
    pub left_out: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    handle: OwnedFd,
}

impl Folder {
    /// Makes it if need be. The user named this path, so its links are followed.
    pub fn create(path: &Path) -> Result<Self, UnpackError> {
        let opened = std::fs::create_dir_all(path).and_then(|()| File::open(path));
        let handle = opened.map_err(|cause| UnpackError::Write { path: path.to_owned(), cause })?.into();
        Ok(Self { path: path.to_owned(), handle })
    }

    /// Unpacks a tar archive into the folder `name` of this one. Files that are there already are replaced.
    pub fn unpack(&self, name: &str, archive: impl Read) -> Result<Unpacked, UnpackError> {
        let top = self.enter(name.as_ref())?;
        let damaged = |cause| UnpackError::Damaged { path: top.path.clone(), cause };
        let mut unpacked = Unpacked::default();
        for entry in tar::Archive::new(archive).entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let path = entry.path().map_err(damaged)?.into_owned();
            let link = entry.link_name().map_err(damaged)?.map(|link| link.into_owned());
            match (entry.header().entry_type(), names_in(&path).as_deref(), link) {
                (EntryType::Directory, Some(folders), _) => drop(top.descend(folders)?),
                (EntryType::Regular, Some([folders @ .., name]), _) => {
                    let mode = Mode::from_raw_mode(entry.header().mode().map_err(damaged)? & 0o777);
                    let bytes = top.descend(folders)?.replace(name, |folder| {
                        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                        io::copy(&mut entry, &mut File::from(rustix::fs::openat(folder, *name, flags, mode)?))
                    })?;
                    if bytes < entry.size() {
                        return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
                    }
                    unpacked.files += 1;
                    unpacked.bytes += bytes;
                }
                (EntryType::Symlink, Some([folders @ .., name]), Some(link)) if stays_inside(&link, folders.len()) => {
                    top.descend(folders)?.replace(name, |folder| Ok(rustix::fs::symlinkat(&link, folder, *name)?))?;
                    unpacked.files += 1;
                }
                _ => unpacked.left_out.push(path.clone()),
            }
        }
        Ok(unpacked)
    }

    fn descend(&self, names: &[&OsStr]) -> Result<Self, UnpackError> {
        let handle = self.handle.try_clone().map_err(|cause| UnpackError::Write { path: self.path.clone(), cause })?;
        names.iter().try_fold(Self { path: self.path.clone(), handle }, |folder, name| folder.enter(name))
    }

    fn enter(&self, name: &OsStr) -> Result<Self, UnpackError> {
        let path = self.path.join(name);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = match rustix::fs::mkdirat(&self.handle, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => rustix::fs::openat(&self.handle, name, flags, Mode::empty()),
            Err(errno) => Err(errno),
        };
        match opened {
            Ok(handle) => Ok(Self { path, handle }),
            Err(Errno::NOTDIR | Errno::LOOP) => Err(UnpackError::InTheWay(path)),
            Err(errno) => Err(UnpackError::Write { path, cause: errno.into() }),
        }
    }

    /// Removes the old entry first: writing into it could reach another file, through a link of either kind.
    fn replace<T>(&self, name: &OsStr, create: impl FnOnce(&OwnedFd) -> io::Result<T>) -> Result<T, UnpackError> {
        let created = match rustix::fs::unlinkat(&self.handle, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => create(&self.handle),
            Err(errno) => Err(errno.into()),
        };
        created.map_err(|cause| UnpackError::Write { path: self.path.join(name), cause })
    }
}

/// `None` if the path is absolute or goes up.
fn names_in(path: &Path) -> Option<Vec<&OsStr>> {
    let steps = path.components().filter(|step| *step != Component::CurDir);
    steps.map(|step| if let Component::Normal(name) = step { Some(name) } else { None }).collect()
}

/// A link may go up only at its start, where the folders are known to be real ones.
fn stays_inside(link: &Path, depth: usize) -> bool {
    let ups = link.components().take_while(|step| *step == Component::ParentDir).count();
    ups <= depth && names_in(&link.components().skip(ups).collect::<PathBuf>()).is_some()
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    /// Each entry is a kind, a path, and its content or target. The path is written unchecked.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, path, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o644);
            let content = if kind.is_file() { text.as_bytes() } else { &[] };
            if !kind.is_file() {
                header.set_link_name_literal(text).unwrap();
            }
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn what_leads_outside_is_left_out() {
        let root = tempfile::tempdir().unwrap();
        let absolute = root.path().join("absolute").display().to_string();
        let bytes = archive(&[
            (EntryType::Regular, "../../up", "x"),
            (EntryType::Regular, &absolute, "x"),
            (EntryType::Symlink, "out", "../.."),
            (EntryType::Symlink, "round", "a/../.."),
            (EntryType::Link, "hard", "../../up"),
            (EntryType::Regular, "./out/kept", "kept"),
            (EntryType::Symlink, "a/latest", "../out/kept"),
        ]);
        let unpacked = Folder::create(&root.path().join("results")).unwrap().unpack("0", &bytes[..]).unwrap();

        assert_eq!((unpacked.files, unpacked.left_out.len()), (2, 5));
        assert_eq!(fs::read_to_string(root.path().join("results/0/a/latest")).unwrap(), "kept");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_link_that_is_already_there_is_never_followed() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let precious = outside.path().join("precious");
        fs::write(&precious, "old").unwrap();
        fs::create_dir(root.path().join("0")).unwrap();
        symlink(&precious, root.path().join("0/precious")).unwrap();
        symlink(outside.path(), root.path().join("1")).unwrap();
        let (folder, bytes) =
            (Folder::create(root.path()).unwrap(), archive(&[(EntryType::Regular, "precious", "new")]));

        folder.unpack("0", &bytes[..]).unwrap();
        assert!(matches!(folder.unpack("1", &bytes[..]), Err(UnpackError::InTheWay(_))));
        assert_eq!(fs::read_to_string(root.path().join("0/precious")).unwrap(), "new");
        assert_eq!(fs::read_to_string(precious).unwrap(), "old");
    }

    #[test]
    fn an_archive_that_is_cut_short_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        let bytes = archive(&[(EntryType::Regular, "file", "content")]);
        let result = Folder::create(root.path()).unwrap().unpack("0", &bytes[..515]);
        assert!(matches!(result, Err(UnpackError::Damaged { .. })), "{result:?}");
    }
}
