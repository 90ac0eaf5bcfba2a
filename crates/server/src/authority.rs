//! The cluster's certificate authority.

use anyhow::{Context, Result, bail, ensure};
use muster_store::{Setting, Store};
use muster_trust::Fingerprint;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    certificates::{self, OwnCertificate, Signer},
    folder::DataFolder,
};

/// Holds the key and then the certificate, so that the two come into being together.
pub const KEY_FILE: &str = "ca.key";
/// A copy of the certificate, for clients.
pub const CERTIFICATE_FILE: &str = "ca.pem";
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

pub struct Authority {
    key: KeyPair,
    certificate: CertificateDer<'static>,
    pem: String,
}

impl Authority {
    /// Makes one if the folder has none.
    pub fn open(folder: &DataFolder) -> Result<Self> {
        let (key_path, published) = (folder.path(KEY_FILE), folder.read(CERTIFICATE_FILE)?);
        let stored = match folder.read(KEY_FILE)? {
            Some(stored) => stored,
            None if published.is_some() => bail!(
                "{} is missing; restore it, or delete {CERTIFICATE_FILE} too for a new authority, which voids every token",
                key_path.display()
            ),
            None => create(folder)?,
        };
        Self::parse(&stored).with_context(|| format!("{} is damaged; restore it from a backup", key_path.display()))?;
        Self::publish(folder, &stored)
    }

    /// The one that PostgreSQL holds for all its servers. Makes one if it has none.
    pub fn shared(folder: &DataFolder, store: &Store) -> Result<Self> {
        let stored = store.read(|view| view.setting(Setting::Authority))?;
        Self::check_pairing(folder, stored.clone())?;
        let stored = match stored {
            Some(stored) => stored,
            None => generate().and_then(|new| Ok(store.set(Setting::Authority, Some(&new)).map(|()| new)?))?,
        };
        Self::publish(folder, &stored)
    }

    /// Refuses a folder that has served another cluster than the one with this authority.
    pub fn check_pairing(folder: &DataFolder, stored: Option<String>) -> Result<()> {
        let Some(published) = folder.read(CERTIFICATE_FILE)? else { return Ok(()) };
        let held = if stored.is_some() {
            "another cluster than the data folder's"
        } else {
            "no cluster, but the data folder has served one"
        };
        ensure!(
            stored.is_some_and(|stored| stored.ends_with(&published)),
            "it holds {held}; correct --db, or give another --data-dir"
        );
        Ok(())
    }

    /// Reads a key and its certificate, and gives the folder its copy of the latter.
    pub fn publish(folder: &DataFolder, stored: &str) -> Result<Self> {
        let authority = Self::parse(stored).context("the authority is damaged")?;
        if folder.read(CERTIFICATE_FILE)?.as_ref() != Some(&authority.pem) {
            folder.replace(CERTIFICATE_FILE, &authority.pem, 0o644)?;
        }
        Ok(authority)
    }

    fn parse(stored: &str) -> Result<Self> {
        let (key, pem) = stored.split_at(stored.find(CERTIFICATE_START).context("it holds no certificate")?);
        let (key, certificate) = (KeyPair::from_pem(key)?, CertificateDer::from_pem_slice(pem.as_bytes())?);
        let public = key.public_key_raw();
        ensure!(certificate.windows(public.len()).any(|bytes| bytes == public), "its certificate is of another key");
        Ok(Self { key, certificate, pem: pem.to_owned() })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.certificate)
    }

    pub fn pem(&self) -> String {
        self.pem.clone()
    }

    /// From which machines' tokens are derived. It comes from the key, so a backup needs no other file for it.
    pub fn machine_secret(&self) -> [u8; 32] {
        muster_trust::sha256(&[b"muster machine tokens\0", self.key.serialized_der()].concat())
    }

    /// From which the tokens in a data folder are derived, so that each server of a cluster can write them.
    pub fn folder_secret(&self) -> [u8; 32] {
        muster_trust::sha256(&[b"muster folder tokens\0", self.key.serialized_der()].concat())
    }

    /// With which the values of secrets are sealed in the database.
    pub fn sealing_key(&self) -> [u8; 32] {
        muster_trust::sha256(&[b"muster sealed secrets\0", self.key.serialized_der()].concat())
    }

    /// From which the secrets of gangs are derived.
    pub fn gang_secret(&self) -> [u8; 32] {
        muster_trust::sha256(&[b"muster gang secrets\0", self.key.serialized_der()].concat())
    }

    /// TLS for the server's port. Its certificates renew themselves.
    pub fn serve(&self, names: Vec<String>, own: Option<OwnCertificate>) -> Result<rustls::ServerConfig> {
        let issuer = Issuer::new(identity(&self.key), KeyPair::try_from(self.key.serialized_der())?);
        certificates::server_config(Signer { issuer, certificate: self.certificate.clone() }, names, own)
    }
}

/// The default, P-384, is slow in ring, and browsers take no Ed25519.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn generate() -> Result<String> {
    let key = new_key()?;
    Ok(key.serialize_pem() + &identity(&key).self_signed(&key)?.pem())
}

fn create(folder: &DataFolder) -> Result<String> {
    let stored = generate()?;
    folder.replace(KEY_FILE, &stored, 0o600)?;
    folder.sync()?;
    Ok(stored)
}

/// Every leaf names its issuer as this does, so for a given key it must never change.
fn identity(key: &KeyPair) -> CertificateParams {
    let name = format!("Muster authority {:.16}", Fingerprint::of(key.public_key_raw()).to_string());
    let mut params = lasting(CertificateParams::default(), &name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// The dates are fixed, so that a wrong clock on either side voids nothing.
fn lasting(mut params: CertificateParams, name: &str) -> CertificateParams {
    params.not_before = rcgen::date_time_ymd(2000, 1, 1);
    params.not_after = rcgen::date_time_ymd(2200, 1, 1);
    params.distinguished_name.push(DnType::CommonName, name);
    params.use_authority_key_identifier_extension = true;
    params
}
