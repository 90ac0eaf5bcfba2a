//! Making a backup.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use muster_store::{Candidate, Setting, Store};
use tempfile::TempDir;
use tokio::{runtime::Handle, sync::OwnedRwLockWriteGuard};

use super::{FORMAT, MANIFEST, Manifest, SUMS, TOKEN_FILES, sum_line};
use crate::{
    authority::{Authority, CERTIFICATE_FILE, KEY_FILE},
    blocking::blocking,
    clock,
    config::{DATABASE_FILE, Database},
    folder::{DRAFTS, DataFolder},
    hashing::Hashing,
    pairing,
    vault::{Choice, Vault},
};

/// A copy of the records, and the names of the files. No file is removed while it lives.
pub struct Backup {
    manifest: Manifest,
    scratch: TempDir,
    keys: Vec<(&'static str, String)>,
    files: Vec<(String, u64)>,
    vault: Arc<Vault>,
    _kept: OwnedRwLockWriteGuard<()>,
}

impl Backup {
    /// Blocks. A file is stored before a record names it, so the list that follows the copy has all that the copy names.
    pub fn begin(
        folder: &DataFolder,
        store: &Store,
        vault: Arc<Vault>,
        kept: OwnedRwLockWriteGuard<()>,
    ) -> Result<Self> {
        let manifest = Manifest { format: FORMAT, muster: crate::VERSION.to_owned(), made: clock::wall() };
        let scratch = TempDir::new_in(folder.subfolder(DRAFTS)?)?;
        store.copy_to_file(&scratch.path().join(DATABASE_FILE)).context("cannot copy the database")?;
        let key = if store.is_shared() {
            store.read(|view| view.setting(Setting::Authority))?
        } else {
            folder.read(KEY_FILE)?
        };
        let mut keys = vec![(KEY_FILE, key.with_context(|| format!("{KEY_FILE} is missing"))?)];
        for name in TOKEN_FILES {
            keys.extend(folder.read(name)?.map(|token| (name, token)));
        }
        let files = vault.list_all().context("cannot list the stored files")?;
        Ok(Self { manifest, scratch, keys, files, vault, _kept: kept })
    }

    /// Blocks.
    pub fn write(self, sink: impl Write) -> Result<()> {
        let mut archive = Archive {
            tar: tar::Builder::new(BufWriter::with_capacity(256 << 10, sink)),
            sums: String::new(),
            seconds: (self.manifest.made.0 / 1000).unsigned_abs(),
        };
        archive.add_text(MANIFEST, &serde_json::to_string(&self.manifest)?)?;
        let database = File::open(self.scratch.path().join(DATABASE_FILE))?;
        archive.add(DATABASE_FILE, database.metadata()?.len(), database)?;
        drop(self.scratch);
        self.keys.iter().try_for_each(|(name, text)| archive.add_text(name, text))?;
        for (name, size) in &self.files {
            archive.add(name, *size, self.vault.reader(name, *size)).with_context(|| format!("cannot copy {name}"))?;
        }
        let sums = std::mem::take(&mut archive.sums);
        archive.add_text(SUMS, &sums)?;
        Ok(archive.tar.into_inner()?.flush()?)
    }
}

struct Archive<W: Write> {
    tar: tar::Builder<W>,
    sums: String,
    seconds: u64,
}

impl<W: Write> Archive<W> {
    fn add(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(self.seconds);
        header.set_uid(0);
        header.set_gid(0);
        let mut content = Hashing::new(content);
        self.tar.append_data(&mut header, name, &mut content)?;
        self.sums += &sum_line(content, name);
        Ok(())
    }

    fn add_text(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.add(name, text.len() as u64, text.as_bytes())
    }
}

/// Of a cluster that has no server now, so that nothing can happen after it. `db` is needed only for PostgreSQL.
pub async fn of_stopped_server(data_dir: &Path, db: Option<String>, sink: File) -> Result<()> {
    const RUNNING: &str = "to back up a cluster that runs, leave out --data-dir";
    ensure!(data_dir.join(CERTIFICATE_FILE).exists(), "{} is not a server's data folder", data_dir.display());
    let database = match (pairing::database_of(data_dir)?, db) {
        (Some(path), _) => Database::Sqlite(path),
        (None, Some(url)) => Database::named(Some(&url), data_dir)?,
        (None, None) => bail!("{} belongs to a cluster on PostgreSQL; give its --db too", data_dir.display()),
    };
    let folder = DataFolder::lock(data_dir).await.context(RUNNING)?;
    blocking(move || {
        let scratch = TempDir::new_in(folder.subfolder(DRAFTS)?)?;
        let open = || match &database {
            Database::Sqlite(path) => Ok(Store::open_copy(path, &scratch.path().join(DATABASE_FILE))?),
            Database::Postgres(address) => {
                let mut candidate = Candidate::new((**address).clone());
                Authority::check_pairing(&folder, candidate.read(|view| view.setting(Setting::Authority))?.flatten())?;
                candidate.try_to_lead()?.with_context(|| format!("a server leads it; stop every server, or {RUNNING}"))
            }
        };
        let store = Arc::new(open().with_context(|| format!("cannot use the database {database}"))?);
        let objects = Choice::of(store.read(|view| view.setting(Setting::Storage))?, None)?.follow(&folder)?;
        let vault = Arc::new(Vault::new(&folder, store.clone(), objects));
        let kept = Handle::current().block_on(vault.keep_all());
        Backup::begin(&folder, &store, vault, kept)?.write(sink)
    })
    .await
}
