//! What an agent leaves for the next one of the same boot: which preparation is complete, and which step it started last.
//!
//! A memo that is missing, damaged or of another version only costs one more preparation. It is never synced, since it
//! does not count after a reboot.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
};

use muster_keeper::{layout::replace_private_file, processes::Process};
use muster_model::{Place, Revision};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const VERSION: u32 = 1;

pub struct Memo(watch::Sender<Contents>);

#[derive(Clone, Serialize, Deserialize)]
struct Contents {
    version: u32,
    place: Place,
    /// Steps see these two.
    node: String,
    pool: String,
    prepared: Option<Revision>,
    step: Option<Process>,
}

impl Memo {
    /// For the agent's start. It kills a step that has outlived both its agent and its errand.
    pub fn open(folder: &Path, place: Place, node: &str, pool: &str) -> Self {
        let path = folder.join("prepared.json");
        let saved = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Contents>(&bytes).ok());
        let saved = saved.filter(|saved| saved.version == VERSION && saved.place == place);
        if saved.as_ref().and_then(|saved| saved.step).is_some_and(Process::kill_group) {
            tracing::info!("killed a step that the last agent left running");
        }
        let prepared = saved.filter(|saved| saved.node == node && saved.pool == pool).and_then(|saved| saved.prepared);
        let (node, pool) = (node.to_owned(), pool.to_owned());
        let (memo, changes) = watch::channel(Contents { version: VERSION, place, node, pool, prepared, step: None });
        if let Err(error) = thread::Builder::new().name("memo".into()).spawn(move || keep_saved(path, changes)) {
            tracing::warn!("the next agent may prepare this node again, as a thread cannot start: {error}");
        }
        Self(memo)
    }

    pub fn prepared(&self) -> Option<Revision> {
        self.0.borrow().prepared
    }

    pub fn note_prepared(&self, prepared: Option<Revision>) {
        self.0.send_modify(|contents| contents.prepared = prepared);
    }

    pub fn note_step(&self, shell: Process) {
        self.0.send_modify(|contents| contents.step = Some(shell));
    }
}

fn keep_saved(path: PathBuf, mut changes: watch::Receiver<Contents>) {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().build() else { return };
    while runtime.block_on(changes.changed()).is_ok() {
        let contents = changes.borrow_and_update().clone();
        if let Err(error) = save(&path, &contents) {
            // The old one is no longer true, and removing it takes no space.
            let _ = fs::remove_file(&path);
            if contents.prepared.is_some() {
                tracing::warn!("cannot save {path:?}: {error}; the next agent will prepare this node again");
            }
        }
    }
}

fn save(path: &Path, contents: &Contents) -> io::Result<()> {
    replace_private_file(path, &serde_json::to_vec(contents)?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memo_counts_only_whole_and_for_the_same_boot_node_and_pool() {
        let folder = tempfile::tempdir().unwrap();
        let (path, place) = (folder.path().join("prepared.json"), Place { boot: 1, folder: 2 });
        let prepared = Some(Revision(u64::MAX));
        let contents = Contents { version: VERSION, place, node: "a".into(), pool: "p".into(), prepared, step: None };
        let read = |place, node, pool| Memo::open(folder.path(), place, node, pool).prepared();

        save(&path, &contents).unwrap();
        assert_eq!(read(place, "a", "p"), prepared);
        assert_eq!(
            [read(Place { boot: 3, ..place }, "a", "p"), read(place, "b", "p"), read(place, "a", "q")],
            [None; 3]
        );

        save(&path, &Contents { version: VERSION + 1, ..contents }).unwrap();
        assert_eq!(read(place, "a", "p"), None);
        fs::write(&path, b"\xff{").unwrap();
        assert_eq!(read(place, "a", "p"), None);
    }
}
