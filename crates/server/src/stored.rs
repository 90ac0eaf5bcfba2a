//! What the database and the files hold when a server takes the lead.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use muster_core::RetentionLimits;
use muster_model::records::Snapshot;
use muster_store::{Setting, Store};

use crate::{
    Config,
    authority::Authority,
    checkpoints::Checkpoints,
    files::Files,
    folder::DataFolder,
    output::Packs,
    pairing,
    secrets::Secrets,
    sessions::Sessions,
    tokens::Tokens,
    vault::{Choice, Vault},
};

pub struct Stored {
    pub store: Arc<Store>,
    pub snapshot: Snapshot,
    pub authority: Authority,
    pub tokens: Tokens,
    pub secrets: Secrets,
    pub sessions: Sessions,
    pub vault: Arc<Vault>,
    pub files: Arc<Files>,
    pub packs: Arc<Packs>,
    pub checkpoints: Checkpoints,
    pub kept: RetentionLimits,
}

/// Every call blocks.
impl Stored {
    pub fn on_sqlite(folder: &DataFolder, database: &Path, config: &Config) -> Result<Self> {
        let cannot_use = || format!("cannot use the database {}", database.display());
        pairing::check(folder, database)?;
        let store = Arc::new(Store::open(database).with_context(cannot_use)?);
        let snapshot = store.snapshot().with_context(cannot_use)?;
        pairing::note(folder, database)?;
        Self::open(folder, store, snapshot, Authority::open(folder)?, config)
    }

    pub fn on_postgres(folder: &DataFolder, store: Arc<Store>, config: &Config) -> Result<Self> {
        let (snapshot, authority) = (store.snapshot()?, Authority::shared(folder, &store)?);
        Self::open(folder, store, snapshot, authority, config)
    }

    fn open(
        folder: &DataFolder,
        store: Arc<Store>,
        snapshot: Snapshot,
        authority: Authority,
        config: &Config,
    ) -> Result<Self> {
        folder.empty_scratch()?;
        let storage = Choice::of(store.read(|view| view.setting(Setting::Storage))?, config.storage.as_ref())?;
        let vault = Arc::new(Vault::new(folder, store.clone(), storage.make(folder, &store, authority.fingerprint())?));
        let tokens = Tokens::open(store.clone(), folder, &authority, &config.admin_name)?;
        // Whoever takes the port of a local cluster that has left is sent a page's session, which must be void by then.
        let sessions = Sessions::open((!config.is_local).then(|| store.clone())).context("cannot read the sessions")?;
        let files = Arc::new(Files::open(folder, vault.clone())?);
        let packs = Arc::new(Packs::open(folder, vault.clone())?);
        let checkpoints = Checkpoints::open(folder, vault.clone(), config.checkpoint_limit)?;
        let kept = config.retention.settle(&store)?;
        folder.sync()?;
        let secrets = Secrets::open(store.clone(), authority.sealing_key()).context("cannot read the secrets")?;
        Ok(Self { secrets, store, snapshot, authority, tokens, sessions, vault, files, packs, checkpoints, kept })
    }
}
