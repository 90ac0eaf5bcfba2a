//! What no task will use again: folders that could not be removed in their time, and the caches of other clusters.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use muster_keeper::{layout::Layout, lent, remove_tree};
use rustix::process::geteuid;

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

fn abandoned_workdirs(slot: &Path) -> Vec<PathBuf> {
    let lent = lent::folder_of(slot);
    let abandoned = lent::abandoned_in(&lent);
    // In a public place, the name may have become another user's at any time up to that listing.
    let is_own = |found: fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw();
    if lent == slot || lent.symlink_metadata().is_ok_and(is_own) { abandoned } else { Vec::new() }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use muster_keeper::ABANDONED;

    use super::*;

    #[test]
    fn a_link_in_the_place_of_a_lent_folder_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let (slot, at) = (Layout(root.path().join("data/cluster")).slot("a"), |name| root.path().join(name));
        fs::create_dir_all(&slot.path).and(fs::create_dir(at("public"))).unwrap();
        lent::create(&slot, &at("public")).unwrap();
        let lent = lent::folder_of(&slot.path);
        fs::write(lent.join("work"), "").and(fs::write(lent.join("work").with_extension(ABANDONED), "")).unwrap();
        assert_eq!(abandoned_workdirs(&slot.path).len(), 1);

        fs::rename(&lent, at("elsewhere")).and_then(|()| symlink(at("elsewhere"), &lent)).unwrap();
        sweep(&slot.layout, Retention::DEFAULT);

        assert!(at("elsewhere/work").exists());
    }
}
