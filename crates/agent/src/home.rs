//! The agent's data folder: its lock, and the node's identity in one cluster.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use muster_keeper::{
    layout::{Layout, create_private_file, create_private_folder},
    remove_tree,
};
use muster_model::Place;
use muster_trust::{Fingerprint, random_secret, sha256};
use serde::{Deserialize, Serialize};

const IDENTITY_VERSION: u32 = 1;
/// An agent that was killed a moment ago still holds the lock while it dies.
const LOCK_RETRIES: usize = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

pub struct Home {
    pub layout: Layout,
    pub credential: String,
    folder: u64,
    _lock: File,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    version: u32,
    name: String,
    credential: String,
    /// Stands for the records in the folder, and is replaced when they are lost.
    folder_id: String,
}

impl Home {
    pub fn open(data_dir: &Path, authority: Fingerprint, name: &str) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use the data folder {data_dir:?}");
        let data_dir = create_private_folder(data_dir).and_then(|()| data_dir.canonicalize()).with_context(unusable)?;
        let lock = lock(&data_dir)?;
        let layout = Layout(data_dir.join(&authority.to_string()[..16]));
        let inode = mend_folder(&layout.0).and_then(|()| fs::metadata(&layout.0)).with_context(unusable)?.ino();

        let path = layout.0.join("identity.json");
        let saved = Identity::read(&path)?;
        let has_records = layout.slots().is_dir();
        let identity = Identity {
            version: IDENTITY_VERSION,
            name: name.to_owned(),
            credential: saved.clone().filter(|it| it.name == name).map_or_else(random_secret, |it| it.credential),
            folder_id: saved.clone().filter(|_| has_records).map_or_else(random_secret, |it| it.folder_id),
        };
        if let Some(saved) = saved.as_ref().filter(|saved| saved.name != name) {
            tracing::info!("this data folder was node {:?}; it now joins as a new node", saved.name);
        }
        if saved.as_ref() != Some(&identity)
            && let Err(error) = identity.write(&path)
        {
            tracing::warn!("cannot save {path:?}: {error}; the next start will need a join token again");
            // Or the next start would take the old folder id for true.
            let _ = fs::remove_file(&path);
        }
        for folder in [layout.slots(), layout.spool(), layout.cache()] {
            if let Err(error) = mend_folder(&folder) {
                tracing::warn!("cannot make {folder:?}: {error}");
            }
        }
        let folder = number_from(&format!("{} {inode}", identity.folder_id));
        Ok(Self { layout, credential: identity.credential, folder, _lock: lock })
    }

    pub fn place(&self, boot: &str) -> Place {
        Place { boot: number_from(boot), folder: self.folder }
    }
}

pub fn number_from(text: &str) -> u64 {
    sha256(text.as_bytes()).into_iter().take(8).fold(0, |number, byte| number << 8 | u64::from(byte))
}

fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let path = data_dir.join("agent.lock");
    let file = File::options().append(true).create(true).mode(0o600).open(&path);
    // On a disk that has turned read-only, the node should still join and show that.
    let file = file.or_else(|error| File::open(&path).map_err(|_| error));
    let file = file.with_context(|| format!("cannot use the data folder {data_dir:?}"))?;
    for _ in 0..LOCK_RETRIES {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(error).with_context(|| format!("cannot lock {path:?}")),
        }
    }
    bail!("another agent is using the data folder {data_dir:?}; stop it, or give this one another --data-dir")
}

fn mend_folder(path: &Path) -> io::Result<()> {
    if path.is_file() {
        fs::remove_file(path)?;
    }
    create_private_folder(path)
}

impl Identity {
    /// Only an identity from a newer release is an error.
    fn read(path: &Path) -> anyhow::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let bytes = fs::read(path);
        if let Ok(bytes) = &bytes
            && let Ok(Versioned { version }) = serde_json::from_slice(bytes)
            && version > IDENTITY_VERSION
        {
            bail!(
                "{path:?} has version {version}, from a newer release of Muster; use that release, or another --data-dir"
            );
        }
        let is_secret = |text: &str| text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let cause = match bytes.map(|bytes| serde_json::from_slice::<Self>(&bytes)) {
            Ok(Ok(identity)) if is_secret(&identity.credential) => return Ok(Some(identity)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => error.to_string(),
            // The parser's own message could quote the credential.
            Ok(_) => "it is damaged".to_owned(),
        };
        tracing::warn!("cannot read {path:?}: {cause}; joining with a new credential");
        Ok(None)
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        let mut file = create_private_file(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.sync_all()?;
        if path.is_dir() {
            remove_tree(path)?;
        }
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(data_dir: &Path, name: &str) -> anyhow::Result<Home> {
        Home::open(data_dir, Fingerprint::of(b"cluster"), name)
    }

    /// The credential, the folder's number and the layout of one start.
    fn start(data_dir: &Path, name: &str) -> (String, u64, Layout) {
        let home = open(data_dir, name).unwrap();
        (home.credential, home.folder, home.layout)
    }

    #[test]
    fn a_node_keeps_its_credential_until_it_is_renamed() {
        let data = tempfile::tempdir().unwrap();
        let [first, again, renamed] = ["a", "a", "b"].map(|name| start(data.path(), name));
        assert_eq!((&first.0, first.1), (&again.0, again.1));
        assert_ne!(first.0, renamed.0);
        assert_eq!(fs::metadata(first.2.0.join("identity.json")).unwrap().mode() & 0o077, 0);
    }

    #[test]
    fn a_copy_or_a_folder_without_its_records_is_another_place() {
        let (data, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (credential, folder, layout) = start(data.path(), "a");
        fs::copy(layout.0.join("identity.json"), start(copy.path(), "a").2.0.join("identity.json")).unwrap();
        fs::remove_dir(layout.slots()).unwrap();

        for other in [start(copy.path(), "a"), start(data.path(), "a")] {
            assert_eq!(other.0, credential);
            assert_ne!(other.1, folder);
        }
    }

    #[test]
    fn a_damaged_identity_is_replaced_and_a_newer_one_is_left_alone() {
        let data = tempfile::tempdir().unwrap();
        let (credential, _, layout) = start(data.path(), "a");
        let path = layout.0.join("identity.json");

        fs::write(&path, b"\xff\0garbage").unwrap();
        assert_ne!(start(data.path(), "a").0, credential);

        fs::write(&path, r#"{"version": 2}"#).unwrap();
        assert!(open(data.path(), "a").err().unwrap().to_string().contains("newer release"));
        assert_eq!(fs::read_to_string(&path).unwrap(), r#"{"version": 2}"#);
    }

    #[test]
    fn a_second_agent_on_one_folder_is_refused() {
        let data = tempfile::tempdir().unwrap();
        let _first = open(data.path(), "a").unwrap();
        assert!(open(data.path(), "b").err().unwrap().to_string().starts_with("another agent is using"));
    }
}
