//! The values that jobs name in `secrets`. The database holds them sealed, and only memory holds them open.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use muster_model::secrets::{MOST_IN_A_CLUSTER, Value};
use muster_protocol::api;
use muster_store::{SecretRecord, Store};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SystemRandom, generate},
};

use crate::{clock, events, vitals::lock};

/// The first byte of a sealed value. A random nonce follows, and then the value under AES-256-GCM.
const SEAL_VERSION: u8 = 1;

pub struct Secrets {
    store: Arc<Store>,
    seal: Seal,
    /// Without a value if that cannot be unsealed.
    by_name: Mutex<BTreeMap<String, (api::Secret, Option<Value>)>>,
    /// Held across a change's commit, so that `by_name` never is.
    changing: Mutex<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("there is no secret {0}; an admin sets it with: muster secret set {0}")]
    Unknown(String),
    #[error("the stored value of the secret {0} is damaged; an admin sets it again with: muster secret set {0}")]
    Damaged(String),
    #[error("the cluster has {MOST_IN_A_CLUSTER} secrets, which is the limit; delete one first")]
    TooMany,
    #[error("the server cannot seal the value")]
    Unsealed,
    #[error(transparent)]
    Store(#[from] muster_store::Error),
}

impl Secrets {
    /// Blocks.
    pub fn open(store: Arc<Store>, key: [u8; 32]) -> muster_store::Result<Self> {
        let seal = Seal::new(key);
        let entry = |record: SecretRecord| {
            let value = seal.open(&record.name, &record.sealed);
            if value.is_none() {
                tracing::warn!("{}", SecretError::Damaged(record.name.clone()));
            }
            (record.name.clone(), (present(record), value))
        };
        let by_name = Mutex::new(store.read(|view| view.secrets())?.into_iter().map(entry).collect());
        Ok(Self { store, seal, by_name, changing: Mutex::default() })
    }

    /// By name.
    pub fn list(&self) -> Vec<api::Secret> {
        lock(&self.by_name).values().map(|(secret, _)| secret.clone()).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        lock(&self.by_name).contains_key(name)
    }

    /// All of them, or none.
    pub fn values(&self, names: &[String]) -> Result<Vec<(String, Value)>, SecretError> {
        let by_name = lock(&self.by_name);
        let value = |name: &String| match by_name.get(name) {
            Some((_, Some(value))) => Ok((name.clone(), value.clone())),
            Some((_, None)) => Err(SecretError::Damaged(name.clone())),
            None => Err(SecretError::Unknown(name.clone())),
        };
        names.iter().map(value).collect()
    }

    /// Blocks.
    pub fn set(&self, name: String, value: Value, by: &str) -> Result<api::Secret, SecretError> {
        let _changing = lock(&self.changing);
        let is_new = !self.has(&name);
        if is_new && lock(&self.by_name).len() >= MOST_IN_A_CLUSTER {
            return Err(SecretError::TooMany);
        }
        let message = format!("{by} {} the secret {name}", if is_new { "set" } else { "changed" });
        let events = [events::now("secret_set", Some(by), message)];
        let sealed = self.seal.close(&name, &value).ok_or(SecretError::Unsealed)?;
        let record = SecretRecord { name: name.clone(), sealed, author: by.to_owned(), updated: clock::wall() };
        events::log(&events, &self.store.put_secret(&record, &events)?);
        let secret = present(record);
        lock(&self.by_name).insert(name, (secret.clone(), Some(value)));
        Ok(secret)
    }

    /// Blocks.
    pub fn delete(&self, name: String, by: &str) -> Result<(), SecretError> {
        let _changing = lock(&self.changing);
        if !self.has(&name) {
            return Err(SecretError::Unknown(name));
        }
        let events = [events::now("secret_deleted", Some(by), format!("{by} deleted the secret {name}"))];
        events::log(&events, &self.store.delete_secret(&name, &events)?);
        lock(&self.by_name).remove(&name);
        Ok(())
    }
}

fn present(SecretRecord { name, author, updated, .. }: SecretRecord) -> api::Secret {
    api::Secret { name, author, updated: updated.into() }
}

/// A value opens only under the name that it was sealed with.
struct Seal(LessSafeKey);

impl Seal {
    fn new(key: [u8; 32]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).expect("the key has the cipher's length")))
    }

    fn close(&self, name: &str, value: &Value) -> Option<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).ok()?.expose();
        let mut bytes = value.reveal().as_bytes().to_vec();
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut bytes).ok()?;
        Some([&[SEAL_VERSION][..], &nonce, &bytes].concat())
    }

    fn open(&self, name: &str, sealed: &[u8]) -> Option<Value> {
        let (nonce, bytes) = sealed.strip_prefix(&[SEAL_VERSION])?.split_first_chunk()?;
        let mut bytes = bytes.to_vec();
        let opened = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut bytes).ok()?;
        Value::new(opened.to_vec()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_whole_and_with_its_own_key_and_name() {
        let (seal, value) = (Seal::new([1; 32]), Value::new(b"correct horse".to_vec()).unwrap());
        let sealed = seal.close("A", &value).unwrap();

        assert_ne!(seal.close("A", &value).unwrap(), sealed);
        assert_eq!(seal.open("A", &sealed), Some(value));
        assert_eq!([seal.open("B", &sealed), Seal::new([2; 32]).open("A", &sealed)], [None, None]);
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!([seal.open("A", &changed), seal.open("A", &sealed[..at])], [None, None], "byte {at}");
        }
    }
}
