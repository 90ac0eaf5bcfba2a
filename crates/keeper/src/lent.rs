//! The folder that holds what a keeper lends to its tasks: the working folder, the checkpoint folder and the metrics file.
//!
//! For tasks of the agent's own user that is the slot. A pool's `user` must not get there, so such a slot has a link to a
//! folder elsewhere on the same mount. That folder is root's, and only its entries are the user's. So no task can put a
//! link in the place of one.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use muster_user::User;

use crate::{
    layout::{Slot, create_private_file},
    remove_tree,
    workdir::ABANDONED,
};

const LINK: &str = "lent";
/// Beside a checkpoint folder of a pool's `user`.
const GUARD: &str = "guarded";
/// Any user may pass through, and none may list it.
pub const PASSAGE: u32 = 0o711;

pub fn folder_of(slot: &Path) -> PathBuf {
    fs::read_link(slot.join(LINK)).unwrap_or_else(|_| slot.to_owned())
}

/// It stays the same through a reboot, and differs for a copy of the slot.
fn name(slot: &Slot) -> io::Result<String> {
    Ok(format!("muster-{}-{:x}", slot.name.trim_start_matches('.'), fs::metadata(&slot.path)?.ino()))
}

/// Gives the slot a folder under `base`, which may be open to all as `/tmp` is.
pub fn create(slot: &Slot, base: &Path) -> io::Result<()> {
    let folder = base.join(name(slot)?);
    // First, so that a folder never lacks the link by which it is removed.
    symlink(&folder, slot.path.join(LINK))?;
    DirBuilder::new().mode(0o700).create(&folder)?;
    guard(&folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(PASSAGE))
}

/// systemd's cleaner of temporary folders passes over one that is locked.
pub(crate) fn hold(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.try_lock_shared().is_ok())
}

/// For a slot whose keeper is gone.
pub fn remove(slot: &Slot) -> io::Result<()> {
    match fs::read_link(slot.path.join(LINK)) {
        Ok(folder) if folder.ends_with(name(slot)?) => give_up(slot, &folder),
        _ => Ok(()),
    }
}

/// The working folders in a lent one that a keeper could not remove.
pub fn abandoned_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let notes = entries.filter(|path| path.extension().is_some_and(|it| it == ABANDONED));
    notes.map(|note| note.with_extension("")).filter(|folder| folder.symlink_metadata().is_ok()).collect()
}

/// The link goes too, since anybody may take the folder's name.
pub(crate) fn give_up(slot: &Slot, folder: &Path) -> io::Result<()> {
    remove_tree(folder).and_then(|()| remove_tree(&slot.path.join(LINK)))
}

/// Says that root must read only the user's own files from the checkpoint folder in `parent`.
pub(crate) fn guard(parent: &Path) -> io::Result<()> {
    create_private_file(&parent.join(GUARD)).map(drop)
}

pub(crate) fn is_guarded(checkpoint: &Path) -> io::Result<bool> {
    fs::exists(checkpoint.with_file_name(GUARD))
}

/// An empty folder that only the task's user can enter.
pub(crate) fn create_folder(path: &Path, user: Option<&User>) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    user.map_or(Ok(()), |user| lchown(path, Some(user.uid), Some(user.gid)))
}

/// For a tree that no task can reach yet.
pub(crate) fn give_tree(path: &Path, user: &User) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give_tree(&entry?.path(), user))?;
    }
    lchown(path, Some(user.uid), Some(user.gid))
}
