//! The certificates that the cluster's authority gives the server. Their keys never leave memory.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use muster_trust::SERVER_NAME;
use rcgen::{
    CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    date_time_ymd,
};
use rustls::{
    pki_types::{CertificateDer, PrivatePkcs8KeyDer},
    sign::CertifiedKey,
};

use crate::{clock, vitals::lock};

const DAY: i64 = 24 * 3600;
const LIFE: i64 = 90 * DAY;
const RENEWED_AFTER: i64 = 60 * DAY;
/// For a browser whose clock is behind the server's.
const BACKDATED: i64 = DAY;

/// The authority, as far as it takes to sign.
#[derive(Debug)]
pub struct Signer {
    pub issuer: Issuer<'static, KeyPair>,
    pub certificate: CertificateDer<'static>,
}

impl Signer {
    /// With the authority's own dates.
    pub(super) fn undated(&self, name: &str) -> Result<Arc<CertifiedKey>> {
        let mut leaf = CertificateParams::new([name.to_owned()])?;
        (leaf.not_before, leaf.not_after) = (date_time_ymd(2000, 1, 1), date_time_ymd(2200, 1, 1));
        self.sign(leaf)
    }

    fn dated(&self, names: &[String], now: i64) -> Result<Arc<CertifiedKey>> {
        let date = |second: i64| date_time_ymd(1970, 1, 1) + Duration::from_secs(second.clamp(0, 1 << 37) as u64);
        let mut leaf = CertificateParams::new(names)?;
        (leaf.not_before, leaf.not_after) = (date(now - BACKDATED), date(now + LIFE));
        self.sign(leaf)
    }

    /// The chain holds the authority too: a client with only a token finds it there by its fingerprint.
    fn sign(&self, mut leaf: CertificateParams) -> Result<Arc<CertifiedKey>> {
        leaf.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        leaf.use_authority_key_identifier_extension = true;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.into(), self.certificate.clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        Ok(Arc::new(CertifiedKey::from_der(chain, key, &muster_trust::crypto_provider())?))
    }
}

/// Each handshake looks at the clock, so no timer can be late after a jump of it or a freeze.
#[derive(Debug)]
pub struct Renewing {
    signer: Signer,
    names: Vec<String>,
    /// With the second in which it was made.
    latest: Mutex<(i64, Arc<CertifiedKey>)>,
}

impl Renewing {
    pub fn new(signer: Signer, names: Vec<String>) -> Result<Self> {
        let now = now();
        Ok(Self { latest: Mutex::new((now, signer.dated(&names, now)?)), signer, names })
    }

    pub fn current(&self) -> Arc<CertifiedKey> {
        let (mut latest, now) = (lock(&self.latest), now());
        if !(-BACKDATED / 2..RENEWED_AFTER).contains(&(now - latest.0)) {
            match self.signer.dated(&self.names, now) {
                Ok(renewed) => {
                    *latest = (now, renewed);
                    tracing::info!("renewed the server's certificate, for {} days", LIFE / DAY);
                }
                Err(error) => tracing::warn!("cannot renew the server's certificate for now: {error:#}"),
            }
        }
        latest.1.clone()
    }
}

fn now() -> i64 {
    Timestamp::from(clock::wall()).as_second()
}
