//! The empty folder that a task gets if it names no `workdir`.

use std::{
    error::Error,
    fs::{self, File, Permissions},
    io::{self, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::{RunSpec, exit::End};
use muster_user::{User, acting};
use rustix::{io::Errno, process::geteuid};

use crate::{
    emptiness::Emptiness,
    lent, mounts,
    program::{cannot_act, is_the_nodes},
};

const MODE: u32 = 0o700;
/// The extension of a note beside a folder that could not be removed, and is never used again. The agent tries later.
pub const ABANDONED: &str = "abandoned";

/// `None` for a job whose tasks are lent a folder, as those with an `upload` always are.
pub fn named_by(run: &RunSpec) -> Option<&str> {
    run.workdir.as_deref().filter(|_| run.upload.is_none())
}

pub struct Workdir {
    path: PathBuf,
    user: Option<Arc<User>>,
    state: State,
    emptiness: Emptiness,
    /// How many earlier folders could not be emptied.
    abandoned: u32,
}

#[derive(PartialEq)]
enum State {
    Missing,
    Empty,
    Used,
}

impl Workdir {
    pub fn new(lent: &Path, user: Option<Arc<User>>) -> Self {
        Self { path: lent.join("work"), user, state: State::Missing, emptiness: Emptiness::default(), abandoned: 0 }
    }

    pub fn lend(&mut self) -> io::Result<&Path> {
        self.tidy();
        if self.state == State::Missing {
            lent::create_folder(&self.path, self.user.as_deref())?;
        }
        self.state = State::Used;
        Ok(&self.path)
    }

    pub fn tidy(&mut self) {
        if self.state != State::Used {
            return;
        }
        let is_unchanged = |it: &fs::Metadata| it.is_dir() && it.permissions().mode() & 0o777 == MODE;
        if fs::symlink_metadata(&self.path).is_ok_and(|it| is_unchanged(&it) && self.emptiness.holds(&self.path, &it)) {
            self.state = State::Empty;
            return;
        }
        if remove_tree(&self.path).is_err() {
            // Without the note, the folder stays until its slot goes.
            let _ = File::create_new(self.path.with_extension(ABANDONED));
            self.abandoned += 1;
            self.path.set_file_name(format!("work-{}", self.abandoned));
        }
        self.state = State::Missing;
    }
}

/// Removes whatever is at `path`, even folders that were made unreadable. It follows no link and enters no mount.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return fs::remove_file(path),
        _ => {}
    }
    if let Some(mount) = mounts::all().into_iter().find(|mount| mount.point.starts_with(path)) {
        return Err(io::Error::other(format!("a file system is mounted on {:?}", mount.point)));
    }
    fs::remove_dir_all(path).or_else(|error| {
        // No mode is in root's way, and another user could put a link in the place of a folder meanwhile.
        if geteuid().is_root() {
            return Err(error);
        }
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            // If this fails, so does the removal, which gives the cause.
            let _ = fs::set_permissions(&folder, Permissions::from_mode(MODE));
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
        }
        fs::remove_dir_all(path)
    })
}

/// `tar` keeps every entry inside `folder`: it skips a path with `..`, and refuses to write through a link that leads out.
pub fn unpack(upload: &Path, folder: &Path, user: Option<&User>) -> Result<(), End> {
    let file = File::open(upload).map_err(|error| End::NodeFault(format!("cannot open the cached upload: {error}")))?;
    let unpack = || tar::Archive::new(BufReader::with_capacity(64 << 10, file)).unpack(folder);
    acting(user, unpack).map_err(cannot_act)?.map_err(|error| {
        let chain = || std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause: String =
            chain().last().map(ToString::to_string).unwrap_or_default().escape_debug().take(300).collect();
        let cause = format!("cannot unpack the upload: {cause}");
        let errno = chain().find_map(|error| Errno::from_io_error(error.downcast_ref()?));
        // Some of tar's errors keep only the kind.
        use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        if errno.is_some_and(is_the_nodes) || matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem) {
            End::NodeFault(cause)
        } else {
            End::CannotStart(cause)
        }
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tar::EntryType;

    use super::*;

    /// Unpacks entries of (kind, path, link) into `ROOT/work`, beside `ROOT/outside/file`.
    fn unpacked(entries: &[(EntryType, &str, &str)]) -> (tempfile::TempDir, Result<(), End>) {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        ["work", "outside"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        fs::write(at("outside/file"), "untouched").unwrap();
        let mut archive = tar::Builder::new(File::create(at("upload")).unwrap());
        for (kind, path, link) in entries {
            let path = path.replace("ROOT", root.path().to_str().unwrap());
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4751);
            header.set_size(0);
            header.set_cksum();
            archive.append(&header, io::empty()).unwrap();
        }
        archive.finish().unwrap();
        let outcome = unpack(&at("upload"), &at("work"), None);
        (root, outcome)
    }

    #[test]
    fn an_upload_keeps_its_modes_but_not_setuid() {
        let (root, outcome) = unpacked(&[(EntryType::Regular, "bin/run", "")]);
        assert_eq!(outcome, Ok(()));
        assert_eq!(fs::metadata(root.path().join("work/bin/run")).unwrap().permissions().mode() & 0o7777, 0o751);
    }

    #[test]
    fn an_upload_never_writes_outside_its_folder() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let archives: [&[_]; 6] = [
            &[(Regular, "../outside/file", "")],
            &[(Regular, "ROOT/outside/file", "")],
            &[(Symlink, "door", "../outside"), (Regular, "door/new", "")],
            &[(Symlink, "door", "../outside/file"), (Regular, "door", "")],
            &[(Symlink, "door", "../outside"), (Directory, "door", "")],
            &[(Link, "door", "../outside/file"), (Regular, "door", "")],
        ];
        for entries in archives {
            let (root, outcome) = unpacked(entries);
            let outside = root.path().join("outside");
            assert!(matches!(outcome, Ok(()) | Err(End::CannotStart(_))), "{entries:?}");
            assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "untouched", "{entries:?}");
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
            assert_ne!(fs::metadata(&outside).unwrap().permissions().mode() & 0o777, 0o751, "{entries:?}");
        }
    }

    #[test]
    fn the_next_task_gets_an_empty_folder_whatever_the_last_did() {
        let slot = tempfile::tempdir().unwrap();
        let precious = slot.path().join("precious");
        fs::create_dir_all(precious.join("data")).unwrap();
        let mut workdir = Workdir::new(slot.path(), None);

        let folder = workdir.lend().unwrap().to_owned();
        fs::create_dir_all(folder.join("locked/inner")).unwrap();
        symlink(&precious, folder.join("locked/link")).unwrap();
        fs::set_permissions(folder.join("locked"), Permissions::from_mode(0o000)).unwrap();
        assert_eq!(fs::read_dir(workdir.lend().unwrap()).unwrap().count(), 0);

        fs::remove_dir(&folder).unwrap();
        symlink(&precious, &folder).unwrap();
        assert_eq!(fs::read_dir(workdir.lend().unwrap()).unwrap().count(), 0);
        assert!(precious.join("data").exists());
    }
}
