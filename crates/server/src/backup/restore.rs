//! Making a cluster of a backup. It changes nothing that exists: the folder, the database and the prefix must be new.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use muster_model::{
    AssignmentId, JobId, LostAfter, NodeId, OnNodeFault, WallTime,
    records::{Batch, Counters, Event, HoldCause},
};
use muster_storage::Location;
use muster_store::{Candidate, Setting, Skips, Store};

use super::{
    STAGE, Summary, TOKEN_FILES,
    read::{self, is_stored_file},
};
use crate::{
    authority::{Authority, KEY_FILE},
    clock,
    config::{DATABASE_FILE, Database},
    folder::{DataFolder, LOCK_FILE, private_file, remove_folder, sync_folder},
    pairing,
    records::blocking,
    vault::{Objects, Vault},
};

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
        // The stage is the mark that all in the folder is ours. It stays after a failure.
        remove_folder(&folder.path(STAGE))?;
        let stage = folder.subfolder(STAGE)?;
        folder.sync()?;
        let restored = unpack(&backup, &folder, &stage, &database, to.storage.as_ref())?;
        remove_folder(&stage)?;
        folder.sync().map(|()| restored)
    })
    .await
}

fn open_empty(database: &Database, folder: &DataFolder) -> Result<Store> {
    let store = match database {
        Database::Sqlite(path) => {
            let is_ours = path.starts_with(folder.path("")) || pairing::database_of(&folder.path(""))?.is_some();
            ensure!(is_ours || !path.exists(), "it exists already; a restore replaces nothing, so name a new file");
            pairing::check(folder, path)?;
            pairing::note(folder, path)?;
            return Ok(Store::open(path)?);
        }
        Database::Postgres(address) => {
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
    database: &Database,
    storage: Option<&Location>,
) -> Result<Restored> {
    let store = Arc::new(open_empty(database, folder).with_context(|| format!("cannot use the database {database}"))?);
    let objects = storage.map(|prefix| Objects::new(prefix.clone(), folder)).transpose()?;
    if let Some((objects, prefix)) = objects.as_ref().zip(storage)
        && objects.owner().with_context(|| format!("cannot use the storage {prefix}"))?.is_some()
    {
        bail!("a cluster keeps its files under {prefix}; a restore replaces nothing, so name a new prefix");
    }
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
    let (jobs, held) = set_apart(&records, summary.made)?;

    let authority = Authority::publish(folder, &key)?;
    let keys = TOKEN_FILES.into_iter().chain((!store.is_shared()).then_some(KEY_FILE));
    for name in keys.filter(|name| stage.join(name).exists()) {
        folder.replace(name, &fs::read_to_string(stage.join(name))?, 0o600)?;
    }
    sync_folder(&folder.path(""))?;
    vault.objects().map_or(Ok(()), |objects| objects.claim(authority.fingerprint()))?;
    store.replace_with(&records).with_context(|| format!("cannot write to the database {database}"))?;
    Ok(Restored { summary, jobs, held })
}

fn save(content: &mut dyn Read, path: &Path) -> io::Result<u64> {
    io::copy(content, &mut private_file().truncate(true).open(path)?)
}

/// Nobody knows what happened after the backup. So ids move on, and tasks that must not start twice wait for a person.
fn set_apart(records: &Store, made: WallTime) -> Result<(usize, Vec<JobId>)> {
    let (now, snapshot) = (clock::wall(), records.snapshot()?);
    records.skip_ids(skips((now.0 - made.0) / 1000))?;
    let event = |kind: &str, message: String, job| Event {
        time: now,
        kind: kind.into(),
        message,
        job,
        node: None,
        pool: None,
        author: None,
    };
    let mut batch = Batch::default();
    batch.events.push(event(
        "restored",
        format!("the cluster was restored from a backup of {:.0}", Timestamp::from(made)),
        None,
    ));
    let jobs = snapshot.jobs.len() + snapshot.ended_jobs.len();
    for mut job in snapshot.jobs {
        let (id, spec) = (job.header.id, &job.header.spec);
        if spec.on_node_fault == OnNodeFault::Fail || spec.lost_after == Some(LostAfter::Never) {
            let cause = "the restore, since its pending tasks may have run after the backup";
            job.progress.held = Some(HoldCause::User(cause.to_owned()));
            batch.events.push(event("job_held", format!("job {id} is held by {cause}"), Some(id)));
            batch.progress.insert(id, job.progress);
        }
    }
    records.commit(&batch)?;
    Ok((jobs, batch.progress.into_keys().collect()))
}

/// Further than any cluster gets in the time since the backup. So a second restore also passes the ids of the first.
fn skips(seconds: i64) -> Skips {
    let seconds = seconds.max(0).unsigned_abs() + 60;
    let nodes = u32::try_from(seconds * 10).unwrap_or(u32::MAX).min(u32::MAX / 16);
    let counters = Counters {
        job: JobId(seconds * 5_000),
        node: NodeId(nodes),
        assignment: AssignmentId(seconds * 100_000),
        machine: seconds * 100,
    };
    Skips { counters, events: seconds * 20_000 }
}
