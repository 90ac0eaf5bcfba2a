//! TLS to PostgreSQL, checked as far as `sslmode` asks.

use muster_trust::Presented;
use rustls::{
    ClientConfig, Error, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::ParsedCertificate,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Authority,
    AuthorityAndName,
}

#[derive(Default)]
pub struct Files {
    /// Without them, or with `system`, the machine's own.
    pub roots: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

pub fn config(check: Check, files: &Files) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match files.roots.as_deref() {
        _ if check == Check::Nothing => Vec::new(),
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => certificates(path)?,
    });
    let builder = muster_trust::tls_client(move |presented| verify(check, &roots, presented));
    match (&files.certificate, &files.key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(path)) => {
            let key = PrivateKeyDer::from_pem_file(path).map_err(|error| format!("cannot read {path}: {error}"))?;
            builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|error| format!("{path}: {error}"))
        }
        _ => Err("sslcert and sslkey need each other".to_owned()),
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{path} holds no certificate")),
        found => found.map_err(|error| format!("cannot read {path}: {error}")),
    }
}

fn verify(check: Check, roots: &RootCertStore, presented: Presented<'_>) -> Result<(), Error> {
    if check == Check::Nothing {
        return Ok(());
    }
    let Presented { leaf, chain, dialled, now, algorithms } = presented;
    let leaf = ParsedCertificate::try_from(leaf)?;
    verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, algorithms)?;
    if check == Check::AuthorityAndName { verify_server_name(&leaf, dialled) } else { Ok(()) }
}
