//! An HTTPS client that trusts one authority, known by its fingerprint.

use std::error::Error;

use rustls::{
    CertificateError, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::ServerName,
    server::ParsedCertificate,
};

use crate::{Fingerprint, Presented, tls_client};

/// Every server certificate carries this name, so a server can be reached under any address or tunnel.
pub const SERVER_NAME: &str = "server.muster.internal";
/// Offered in the handshake, and never chosen. It asks for the authority's certificate where the server has the user's
/// own too, and leaves the dialled name in place for whatever routes by it.
pub const PINNED_PROTOCOL: &[u8] = b"muster-pinned/1";

/// A builder that speaks only HTTPS, to a server of this authority, through no proxy and no redirect.
pub fn https_client(authority: Fingerprint) -> reqwest::ClientBuilder {
    let mut tls = tls_client(move |presented| check(authority, presented)).with_no_client_auth();
    tls.alpn_protocols = vec![b"http/1.1".to_vec(), PINNED_PROTOCOL.to_vec()];
    reqwest::Client::builder()
        .use_preconfigured_tls(tls)
        .https_only(true)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tcp_nodelay(true)
}

/// The innermost cause of a failed request, which is the one that says what went wrong.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string();
    cause.trim_start_matches("unexpected error: ").to_owned()
}

fn check(authority: Fingerprint, presented: Presented<'_>) -> Result<(), rustls::Error> {
    let Presented { leaf, chain, now, algorithms, .. } = presented;
    let authority = chain.iter().find(|certificate| Fingerprint::of(certificate) == authority).ok_or_else(|| {
        rustls::Error::General("the token is for another cluster: this server has a different authority".into())
    })?;
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone())?;
    let leaf = ParsedCertificate::try_from(leaf)?;
    let verify_at = |time| verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], time, algorithms);
    // A wrong wall clock, here or on the server, must not cut a node off. So the dates are not held against it.
    match verify_at(now) {
        Err(rustls::Error::InvalidCertificate(
            CertificateError::NotValidYetContext { not_before: time, .. }
            | CertificateError::ExpiredContext { not_after: time, .. },
        )) => verify_at(time)?,
        other => other?,
    }
    verify_server_name(&leaf, &ServerName::try_from(SERVER_NAME).expect("a valid name"))
}
