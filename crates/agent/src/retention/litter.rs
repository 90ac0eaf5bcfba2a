//! What no task will use again: folders that could not be removed in their time, and the caches of other clusters.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use muster_keeper::{ABANDONED, layout::Layout, lent, remove_tree};

use super::{Retention, shelf};

/// Past this, the rest are left to the next agent.
const MOST_NOTED: usize = 10_000;

static STUBBORN: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn stubborn() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    STUBBORN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a path that is never used again.
pub fn remove_later(path: &Path) {
    let mut noted = stubborn();
    if noted.len() < MOST_NOTED {
        noted.insert(path.to_owned());
    }
}

pub fn sweep(layout: &Layout, retention: Retention) {
    let noted = stubborn().clone();
    for path in noted.into_iter().chain(entries(&layout.slots()).flat_map(|slot| abandoned_workdirs(&slot))) {
        if remove_tree(&path).is_ok() {
            tracing::info!("removed {path:?}, which could not be removed before");
            stubborn().remove(&path);
        }
    }
    // This agent's lock covers them too. Their slots and spools stay, for an agent that returns to that cluster.
    let others =
        layout.0.parent().into_iter().flat_map(entries).filter(|path| *path != layout.0 && is_a_clusters(path));
    for cache in others.map(Layout).flat_map(|other| [other.cache(), other.objects()]) {
        retention.of_another_cluster().enforce(&shelf::list(&cache), None, |file| fs::remove_file(&file.path).is_ok());
    }
}

/// The user may keep anything else in the data folder.
fn is_a_clusters(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.len() == 16 && name.iter().all(u8::is_ascii_hexdigit) && path.join("identity.json").is_file()
}

fn abandoned_workdirs(slot: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let notes = entries(&lent::folder_of(slot)).filter(|path| path.extension().is_some_and(|it| it == ABANDONED));
    notes.map(|note| note.with_extension("")).filter(|folder| folder.symlink_metadata().is_ok())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
