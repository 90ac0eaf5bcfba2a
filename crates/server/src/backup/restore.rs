//! Making a cluster of a backup. It changes nothing that exists: the folder, the database and the prefix must be new.

use std::{
    fs,
    io::{self, Read},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use muster_core::Restoration;
use muster_model::{JobId, WallTime};
use muster_storage::Location;
use muster_store::{Candidate, Setting, Skips, Store, TokenRecord};

use super::{
    STAGE, Summary, TOKEN_FILES,
    read::{self, is_stored_file},
};
use crate::{
    authority::{Authority, CERTIFICATE_FILE, KEY_FILE},
    blocking::blocking,
    clock,
    config::{DATABASE_FILE, Database},
    events,
    folder::{DataFolder, LOCK_FILE, private_file, remove_folder, remove_if_there},
    pairing, tokens,
    vault::{Objects, SHELVES, Vault},
};

/// The file that holds the prefix which this restore found free.
fn claim_file() -> String {
    format!("{STAGE}/storage")
}

pub struct Destination {
    pub data_dir: PathBuf,
    /// As for the server.
    pub db: Option<String>,
    pub storage: Option<Location>,
}

pub struct Restored {
    pub summary: Summary,
    pub jobs: usize,
    /// Unfinished jobs whose tasks must not start twice.
    pub held: Vec<JobId>,
}

pub async fn restore(backup: PathBuf, to: Destination) -> Result<Restored> {
    let database = Database::named(to.db.as_deref(), &to.data_dir)?;
    let is_again = to.data_dir.join(STAGE).exists();
    let mut entries = fs::read_dir(&to.data_dir).into_iter().flatten().flatten();
    ensure!(
        is_again || entries.all(|entry| [LOCK_FILE, "lost+found"].iter().any(|name| entry.file_name() == *name)),
        "{} is not empty; a restore replaces nothing, so name a new folder",
        to.data_dir.display()
    );
    let path = backup.clone();
    blocking(move || read::verify(&path)).await.with_context(|| format!("cannot use {}", backup.display()))?;
    let folder = DataFolder::lock(&to.data_dir).await?;
    blocking(move || {
        let earlier = Earlier::clear(&folder)?;
        let stage = folder.subfolder(STAGE)?;
        folder.sync()?;
        let restored = unpack(&backup, &folder, &stage, &earlier, &database, to.storage.as_ref())?;
        remove_folder(&stage)?;
        folder.sync().map(|()| restored)
    })
    .await
}

/// What a restore into this folder that did not end has made outside it. Only that may be replaced.
struct Earlier {
    database: Option<PathBuf>,
    prefix: Option<String>,
}

impl Earlier {
    /// The stage, which stays after a failure, is the mark that the server's files in the folder are a restore's.
    fn clear(folder: &DataFolder) -> Result<Self> {
        let database = pairing::database_of(&folder.path(""))?.map(path::absolute).transpose()?;
        SHELVES.iter().try_for_each(|shelf| remove_folder(&folder.path(shelf)))?;
        for name in [KEY_FILE, CERTIFICATE_FILE].iter().chain(&TOKEN_FILES) {
            remove_if_there(&folder.path(name))?;
        }
        for entry in fs::read_dir(folder.path(STAGE)).into_iter().flatten() {
            let path = entry?.path();
            if path != folder.path(&claim_file()) {
                fs::remove_file(path)?;
            }
        }
        Ok(Self { database, prefix: folder.read(&claim_file())? })
    }
}

fn open_empty(database: &Database, folder: &DataFolder, earlier: &Earlier) -> Result<Store> {
    let store = match database {
        Database::Sqlite(path) => {
            let whole = path::absolute(path)?;
            let is_ours =
                earlier.database.as_ref() == Some(&whole) || whole == path::absolute(folder.path(DATABASE_FILE))?;
            ensure!(is_ours || !path.exists(), "it exists already; a restore replaces nothing, so name a new file");
            let store = Store::open(path)?;
            return pairing::note(folder, path).map(|()| store);
        }
        Database::Postgres(address) => {
            remove_if_there(&folder.path(pairing::NOTE))?;
            let mut candidate = Candidate::new((**address).clone());
            let is_used = candidate.read(|view| view.setting(Setting::Authority))?.flatten().is_some();
            if is_used { None } else { candidate.try_to_lead()? }
        }
    };
    store.context("it holds a cluster already; a restore replaces nothing, so name a new database")
}

fn unpack(
    backup: &Path,
    folder: &DataFolder,
    stage: &Path,
    earlier: &Earlier,
    database: &Database,
    storage: Option<&Location>,
) -> Result<Restored> {
    let store =
        Arc::new(open_empty(database, folder, earlier).with_context(|| format!("cannot use the database {database}"))?);
    let objects = storage.map(|prefix| Objects::new(prefix.clone(), folder)).transpose()?;
    if let Some((objects, prefix)) = objects.as_ref().zip(storage)
        && earlier.prefix != Some(prefix.to_string())
        && objects.owner().with_context(|| format!("cannot use the storage {prefix}"))?.is_some()
    {
        bail!("a cluster keeps its files under {prefix}; a restore replaces nothing, so name a new prefix");
    }
    storage.map_or(Ok(()), |prefix| folder.replace(&claim_file(), &prefix.to_string(), 0o600))?;
    let vault = Vault::new(folder, store.clone(), objects);
    let summary = read::read(backup, |name, content| {
        let draft = stage.join(if is_stored_file(name) { "file" } else { name });
        save(content, &draft).with_context(|| format!("cannot write {}", draft.display()))?;
        if is_stored_file(name) {
            vault.put(name, &draft).with_context(|| format!("cannot store {name}"))
        } else {
            Ok(())
        }
    })?;

    let records = Store::open(&stage.join(DATABASE_FILE)).context("cannot use the backup's database")?;
    let key = fs::read_to_string(stage.join(KEY_FILE))?;
    records.set(Setting::Authority, store.is_shared().then_some(&key))?;
    records.set(Setting::Storage, storage.map(Location::to_string).as_deref())?;
    // The server would replace a token whose file is missing, and so void it.
    let is_fileless = |token: &TokenRecord| token.in_data_folder && !stage.join(tokens::file_of(token.role)).exists();
    let fileless = records.read(|view| view.tokens())?.into_iter().filter(is_fileless);
    let fileless: Vec<_> = fileless.map(|token| TokenRecord { in_data_folder: false, ..token }).collect();
    records.change_tokens(&[], &fileless, &[])?;
    let (jobs, held) = set_apart(&records, summary.made)?;

    let authority = Authority::publish(folder, &key)?;
    let keys = TOKEN_FILES.into_iter().chain((!store.is_shared()).then_some(KEY_FILE));
    for name in keys.filter(|name| stage.join(name).exists()) {
        folder.replace(name, &fs::read_to_string(stage.join(name))?, 0o600)?;
    }
    folder.sync()?;
    vault.objects().map_or(Ok(()), |objects| objects.claim(authority.fingerprint()))?;
    store.replace_with(&records).with_context(|| format!("cannot write to the database {database}"))?;
    Ok(Restored { summary, jobs, held })
}

fn save(content: &mut dyn Read, path: &Path) -> io::Result<u64> {
    io::copy(content, &mut private_file().truncate(true).open(path)?)
}

/// Gives the number of jobs, and those that it holds.
fn set_apart(records: &Store, made: WallTime) -> Result<(usize, Vec<JobId>)> {
    let snapshot = records.snapshot()?;
    let jobs = snapshot.jobs.len() + snapshot.ended_jobs.len();
    let Restoration { skipped_ids, skipped_events, mut holds } = Restoration::of(snapshot.jobs, made, clock::wall());
    records.skip_ids(Skips { counters: skipped_ids, events: skipped_events })?;
    let message = format!("the cluster was restored from a backup of {:.0}", Timestamp::from(made));
    holds.events.insert(0, events::now("restored", None, message));
    records.commit(&holds)?;
    Ok((jobs, holds.progress.into_keys().collect()))
}
