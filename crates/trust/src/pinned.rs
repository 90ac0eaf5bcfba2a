//! An HTTPS client that trusts one authority, known by its fingerprint.

use std::{error::Error, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::Fingerprint;

/// Every server certificate carries this name, so a server can be reached under any address or tunnel.
pub const SERVER_NAME: &str = "server.muster.internal";
/// Offered in the handshake, and never chosen. It asks for the authority's certificate where the server has the user's
/// own too, and leaves the dialled name in place for whatever routes by it.
pub const PINNED_PROTOCOL: &[u8] = b"muster-pinned/1";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with no more than a C compiler")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // A server would choose P-384 in any order. In ring it is so slow that a pool which starts at once would hold it up.
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    Arc::new(provider)
}

/// A builder that speaks only HTTPS, to a server of this authority, through no proxy and no redirect.
pub fn https_client(authority: Fingerprint) -> reqwest::ClientBuilder {
    let provider = crypto_provider();
    let verifier = Pinned { authority, algorithms: provider.signature_verification_algorithms };
    let mut tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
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

#[derive(Debug)]
struct Pinned {
    authority: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority =
            chain.iter().find(|certificate| Fingerprint::of(certificate) == self.authority).ok_or_else(|| {
                rustls::Error::General("the token is for another cluster: this server has a different authority".into())
            })?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone())?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        let verify_at = |time| verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], time, self.algorithms.all);
        // A wrong wall clock, here or on the server, must not cut a node off. So the dates are not held against it.
        match verify_at(now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidYetContext { not_before: time, .. }
                | CertificateError::ExpiredContext { not_after: time, .. },
            )) => verify_at(time)?,
            other => other?,
        }
        verify_server_name(&leaf, &ServerName::try_from(SERVER_NAME).expect("a valid name"))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
