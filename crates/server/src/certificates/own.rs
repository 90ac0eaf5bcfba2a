//! The certificate of `--tls-cert` and `--tls-key`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use rustls::{
    CertificateError, RootCertStore,
    client::verify_server_cert_signed_by_trust_anchor,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

use crate::{clock, vitals::lock};

const FILE_BYTES: u64 = 1 << 20;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const WARNED_BEFORE: SignedDuration = SignedDuration::from_hours(14 * 24);
const WARNING_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// A pair of files, and what they held when they were last good.
#[derive(Clone, Debug)]
pub struct OwnCertificate {
    certificate_file: PathBuf,
    key_file: PathBuf,
    pair: Arc<CertifiedKey>,
    not_before: Timestamp,
    not_after: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    Early,
    Expiring,
    Expired,
}

impl OwnCertificate {
    /// The dates are no ground for a refusal: neither a late renewal nor a wrong clock may keep the nodes from a server.
    pub fn read(certificate_file: &Path, key_file: &Path) -> Result<Self> {
        let (certificate_name, key_name) = (certificate_file.display(), key_file.display());
        let text = contents(certificate_file).with_context(|| format!("--tls-cert: cannot read {certificate_name}"))?;
        let chain = CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>();
        let chain = chain.map_err(|_| anyhow!("--tls-cert: {certificate_name} is damaged or cut short"))?;
        ensure!(!chain.is_empty(), "--tls-cert: {certificate_name} holds no certificate in PEM form");
        let (not_before, not_after) = dates(&chain[0])
            .with_context(|| format!("--tls-cert: the first certificate in {certificate_name} is no valid X.509 v3"))?;

        // The parser's errors are not repeated, as they may quote the key.
        let text = contents(key_file).with_context(|| format!("--tls-key: cannot read {key_name}"))?;
        let key = PrivateKeyDer::from_pem_slice(&text)
            .map_err(|_| anyhow!("--tls-key: {key_name} holds no whole, unencrypted private key in PEM form"))?;
        let pair = match CertifiedKey::from_der(chain, key, &muster_trust::crypto_provider()) {
            Ok(pair) => Arc::new(pair),
            Err(rustls::Error::InconsistentKeys(_)) => {
                bail!("--tls-key: {key_name} is not the key of the first certificate in {certificate_name}")
            }
            Err(_) => bail!("--tls-key: {key_name} is not a key of RSA (2048 to 4096 bits), P-256, P-384 or Ed25519"),
        };
        Ok(Self { certificate_file: certificate_file.into(), key_file: key_file.into(), pair, not_before, not_after })
    }

    /// One that lives for days is renewed all the time, so it is only in doubt in its last sixth.
    fn doubt(&self, now: Timestamp) -> Option<Doubt> {
        let margin = WARNED_BEFORE.min(self.not_after.duration_since(self.not_before) / 6);
        match self.not_after.duration_since(now) {
            left if left.is_negative() => Some(Doubt::Expired),
            left if left < margin => Some(Doubt::Expiring),
            _ => (now < self.not_before).then_some(Doubt::Early),
        }
    }

    fn warn(&self, doubt: Doubt) {
        let (name, Self { not_before, not_after, .. }) = (self.certificate_file.display(), self);
        match doubt {
            Doubt::Early => tracing::warn!("the certificate in {name} is not valid before {not_before}"),
            Doubt::Expiring => tracing::warn!("the certificate in {name} expires at {not_after}; replace the files"),
            Doubt::Expired => {
                tracing::warn!(
                    "the certificate in {name} expired at {not_after}, so browsers refuse it; replace the files"
                )
            }
        }
    }
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a plain file");
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_BYTES, "it is over the limit of 1MiB");
    Ok(bytes)
}

/// The verifier looks at the dates first, and names the one that a time is beyond. That saves a second X.509 parser.
fn dates(certificate: &CertificateDer<'_>) -> Option<(Timestamp, Timestamp)> {
    let parsed = ParsedCertificate::try_from(certificate).ok()?;
    let passed_at = |second| {
        let time = UnixTime::since_unix_epoch(Duration::from_secs(second));
        match verify_server_cert_signed_by_trust_anchor(&parsed, &RootCertStore::empty(), &[], time, &[]) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidYetContext { not_before: date, .. }
                | CertificateError::ExpiredContext { not_after: date, .. },
            )) => Some(Timestamp::from_second(date.as_secs() as i64).unwrap_or(Timestamp::MAX)),
            _ => None,
        }
    };
    Some((passed_at(0).unwrap_or(Timestamp::UNIX_EPOCH), passed_at(u64::MAX)?))
}

/// A thread of its own reads the files, so a disk that hangs holds up no handshake.
#[derive(Debug)]
pub struct Watched(Mutex<Arc<CertifiedKey>>);

impl Watched {
    pub fn start(own: OwnCertificate) -> io::Result<Arc<Self>> {
        let watched = Arc::new(Self(Mutex::new(own.pair.clone())));
        let weak = Arc::downgrade(&watched);
        thread::Builder::new().name("certificate".into()).spawn(move || watch(own, &weak))?;
        Ok(watched)
    }

    pub fn current(&self) -> Arc<CertifiedKey> {
        lock(&self.0).clone()
    }
}

/// It compares contents, as a link that is turned to another file need not change any time.
fn watch(mut own: OwnCertificate, watched: &Weak<Watched>) {
    let (mut trouble, mut warned) = (None::<(String, u32)>, None::<(Doubt, Instant)>);
    while watched.strong_count() > 0 {
        if let Some(doubt) = own.doubt(clock::wall().into())
            && warned.is_none_or(|(last, at)| last != doubt || at.elapsed() >= WARNING_INTERVAL)
        {
            own.warn(doubt);
            warned = Some((doubt, Instant::now()));
        }
        thread::sleep(LOOK_INTERVAL);
        match OwnCertificate::read(&own.certificate_file, &own.key_file).map_err(|error| format!("{error:#}")) {
            Ok(read) if read.pair.cert == own.pair.cert => trouble = None,
            Ok(read) => {
                let Some(watched) = watched.upgrade() else { return };
                *lock(&watched.0) = read.pair.clone();
                (own, trouble, warned) = (read, None, None);
                let name = own.certificate_file.display();
                tracing::info!("took the new certificate in {name}, which lasts until {}", own.not_after);
            }
            Err(cause) => {
                let looks = trouble.take().filter(|(last, _)| *last == cause).map_or(1, |(_, n)| n.saturating_add(1));
                // The first look may have fallen between the writing of the two files.
                if looks == 2 {
                    tracing::warn!("keeping the former certificate: {cause}");
                }
                trouble = Some((cause, looks));
            }
        }
    }
}
