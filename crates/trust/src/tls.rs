//! The cryptography behind every TLS connection, and clients that judge a certificate in their own way.

use std::{fmt, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime},
};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with no more than a C compiler")]
fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn crypto_provider() -> Arc<CryptoProvider> {
    let mut provider = ring();
    // A server would choose P-384 in any order. In ring it is so slow that a pool which starts at once would hold it up.
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    Arc::new(provider)
}

/// Comes before any client that a library configures, even one for plain HTTP.
pub fn install_default_crypto() {
    // It fails only if one is installed already.
    let _ = ring().install_default();
}

/// What a server has shown in its handshake, and the means to judge it.
pub struct Presented<'a> {
    pub leaf: &'a CertificateDer<'a>,
    pub chain: &'a [CertificateDer<'a>],
    pub dialled: &'a ServerName<'a>,
    pub now: UnixTime,
    pub algorithms: &'static [&'static dyn SignatureVerificationAlgorithm],
}

/// `check` alone judges the certificate. That the server holds its key is verified as usual.
pub fn tls_client(
    check: impl Fn(Presented<'_>) -> Result<(), Error> + Send + Sync + 'static,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = crypto_provider();
    let verifier = Verifier { check, algorithms: provider.signature_verification_algorithms };
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
}

struct Verifier<C> {
    check: C,
    algorithms: WebPkiSupportedAlgorithms,
}

impl<C> fmt::Debug for Verifier<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}

impl<C: Fn(Presented<'_>) -> Result<(), Error> + Send + Sync> ServerCertVerifier for Verifier<C> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.check)(Presented { leaf, chain, dialled, now, algorithms: self.algorithms.all })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
