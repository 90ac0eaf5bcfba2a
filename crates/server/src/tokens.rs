//! Who may call. Requests are checked against memory, and a change reaches the disk first.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use muster_model::{
    Role, names,
    records::{Digest, Event},
};
use muster_store::{Store, TokenRecord};
use muster_trust::{Fingerprint, Token};

use crate::{authority::Authority, clock, events, folder::DataFolder, vitals::lock};

pub struct Tokens {
    store: Arc<Store>,
    authority: Fingerprint,
    by_hash: Mutex<BTreeMap<Digest, TokenRecord>>,
    /// Held across a change's commit, so that `by_hash` never is.
    changing: Mutex<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("there is no token named {0:?}")]
    Unknown(String),
    #[error("there is a token named {0:?} already; revoke it, or choose another name")]
    NameTaken(String),
    #[error("{0:?} is the last admin token; create another one first")]
    LastAdmin(String),
    #[error(transparent)]
    Store(#[from] muster_store::Error),
}

impl Tokens {
    /// If `admin.token` or `join.token` holds no valid token, it gets a new one, and the one before is void.
    /// But where other servers have the same files, only a token that was revoked is replaced.
    pub fn open(store: Arc<Store>, folder: &DataFolder, issuer: &Authority, admin: &str) -> anyhow::Result<Self> {
        let known = store.read(|view| view.tokens()).context("cannot read the tokens")?;
        let authority = issuer.fingerprint();
        if store.is_shared() {
            copy_files(folder, issuer, &known)?;
        }
        let by_hash = Mutex::new(known.into_iter().map(|record| (record.hash, record)).collect());
        let tokens = Self { store, authority, by_hash, changing: Mutex::default() };
        let admin = if names::check("token", admin).is_ok() { admin } else { "admin" };
        // A standby takes the admin token as the sign that both are there.
        tokens.provide(folder, issuer, Role::Join, if admin == "join" { "join-2" } else { "join" })?;
        tokens.provide(folder, issuer, Role::Admin, admin)?;
        Ok(tokens)
    }

    fn provide(&self, folder: &DataFolder, issuer: &Authority, role: Role, name: &str) -> anyhow::Result<()> {
        let held = read_file(folder, role)?
            .filter(|token| token.authority() == self.authority)
            .and_then(|token| self.find(&token));
        if held.is_some_and(|record| record.role == role) {
            return Ok(());
        }
        let (replaced, others): (Vec<_>, Vec<_>) =
            self.list().into_iter().partition(|record| record.in_data_folder && record.role == role);
        if self.store.is_shared() && !replaced.is_empty() {
            return Ok(());
        }
        let mut free = name.to_owned();
        for number in (2..).take(others.len()) {
            if others.iter().any(|record| record.name == free) {
                free = format!("{name}-{number}");
            }
        }
        let (_, record) = self.generate(free, role, 1);
        let token = derive(issuer, &record);
        let record = TokenRecord { hash: Digest(token.hash()), in_data_folder: true, ..record };
        let event = events::now(
            "token_created",
            None,
            format!("{role} token {:?} created for the file {}", record.name, file_of(role)),
        );
        let replaced = replaced.into_iter().map(|record| record.name).collect::<Vec<_>>();
        self.change(&replaced, &[record], event).context("cannot store a token")?;
        write_file(folder, role, &token)
    }

    pub fn find(&self, token: &Token) -> Option<TokenRecord> {
        self.with_hash(Digest(token.hash()))
    }

    pub fn with_hash(&self, hash: Digest) -> Option<TokenRecord> {
        lock(&self.by_hash).get(&hash).cloned()
    }

    /// By name.
    pub fn list(&self) -> Vec<TokenRecord> {
        let mut records = lock(&self.by_hash).values().cloned().collect::<Vec<_>>();
        records.sort_by(|left, right| left.name.cmp(&right.name));
        records
    }

    /// Blocks.
    pub fn create(&self, name: String, role: Role, share: u32, by: &str) -> Result<(Token, TokenRecord), TokenError> {
        let _changing = lock(&self.changing);
        if self.list().iter().any(|record| record.name == name) {
            return Err(TokenError::NameTaken(name));
        }
        let event = events::now("token_created", Some(by), format!("{role} token {name:?} created by {by}"));
        let (token, record) = self.generate(name, role, share);
        self.change(&[], std::slice::from_ref(&record), event)?;
        Ok((token, record))
    }

    /// Blocks.
    pub fn revoke(&self, name: String, by: &str) -> Result<(), TokenError> {
        let _changing = lock(&self.changing);
        let (revoked, others): (Vec<_>, Vec<_>) = self.list().into_iter().partition(|record| record.name == name);
        let Some(TokenRecord { role, .. }) = revoked.first() else { return Err(TokenError::Unknown(name)) };
        if *role == Role::Admin && others.iter().all(|record| record.role != Role::Admin) {
            return Err(TokenError::LastAdmin(name));
        }
        let event = events::now("token_revoked", Some(by), format!("{role} token {name:?} revoked by {by}"));
        Ok(self.change(&[name], &[], event)?)
    }

    fn generate(&self, name: String, role: Role, share: u32) -> (Token, TokenRecord) {
        let token = Token::generate(self.authority);
        let hash = Digest(token.hash());
        (token, TokenRecord { name, role, hash, created: clock::wall(), in_data_folder: false, share })
    }

    fn change(&self, revoked: &[String], added: &[TokenRecord], event: Event) -> muster_store::Result<()> {
        let events = [event];
        let committed = self.store.change_tokens(revoked, added, &events)?;
        let mut by_hash = lock(&self.by_hash);
        by_hash.retain(|_, record| !revoked.contains(&record.name));
        by_hash.extend(added.iter().map(|record| (record.hash, record.clone())));
        drop(by_hash);
        events::log(&events, &committed);
        Ok(())
    }
}

fn derive(issuer: &Authority, record: &TokenRecord) -> Token {
    Token::derive(issuer.fingerprint(), &issuer.folder_secret(), &format!("{} {}", record.role, record.created.0))
}

/// Writes the `admin.token` and `join.token` that another server of the cluster has made.
pub fn copy_files(folder: &DataFolder, issuer: &Authority, known: &[TokenRecord]) -> anyhow::Result<()> {
    for record in known.iter().filter(|record| record.in_data_folder) {
        let token = derive(issuer, record);
        let is_its = |token: &Token| Digest(token.hash()) == record.hash;
        if read_file(folder, record.role)?.is_some_and(|held| is_its(&held)) {
            continue;
        }
        if is_its(&token) {
            write_file(folder, record.role, &token)?;
        } else {
            tracing::warn!(
                "this server cannot write {}; copy it from the data folder that has it",
                file_of(record.role)
            );
        }
    }
    Ok(())
}

pub fn file_of(role: Role) -> String {
    format!("{role}.token")
}

fn read_file(folder: &DataFolder, role: Role) -> anyhow::Result<Option<Token>> {
    Ok(folder.read(&file_of(role))?.and_then(|text| text.parse().ok()))
}

fn write_file(folder: &DataFolder, role: Role, token: &Token) -> anyhow::Result<()> {
    folder.replace(&file_of(role), &format!("{}\n", token.reveal()), 0o600)
}
