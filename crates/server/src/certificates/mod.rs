//! Which certificate a client is shown.

mod issued;
mod own;

use std::sync::Arc;

use anyhow::Result;
use muster_trust::{PINNED_PROTOCOL, SERVER_NAME};
use rustls::{
    NamedGroup,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use self::{issued::Renewing, own::Watched};
pub use self::{issued::Signer, own::OwnCertificate};

/// The certificates in it are renewed and read again by themselves, for as long as a clone of it lives.
pub fn server_config(signer: Signer, names: Vec<String>, own: Option<OwnCertificate>) -> Result<rustls::ServerConfig> {
    let certificates = Certificates {
        for_booting: signer.undated(SERVER_NAME)?,
        built_in: Renewing::new(signer, names)?,
        own: own.map(Watched::start).transpose()?,
    };
    let mut tls = rustls::ServerConfig::builder_with_provider(muster_trust::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(certificates));
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(tls)
}

#[derive(Debug)]
struct Certificates {
    /// For `user_data`, which has the authority, but cannot tell `curl` or `wget` to overlook a wrong clock.
    for_booting: Arc<CertifiedKey>,
    built_in: Renewing,
    own: Option<Arc<Watched>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(match &self.own {
            _ if hello.server_name() == Some(SERVER_NAME) => self.for_booting.clone(),
            Some(own) if !is_pinned(&hello) => own.current(),
            _ => self.built_in.current(),
        })
    }
}

fn is_pinned(hello: &ClientHello<'_>) -> bool {
    match hello.alpn() {
        Some(mut protocols) => protocols.any(|protocol| protocol == PINNED_PROTOCOL),
        // An older Muster names no protocol. Every common TLS library also offers P-384.
        None => hello.named_groups() == Some(&[NamedGroup::X25519, NamedGroup::secp256r1]),
    }
}
