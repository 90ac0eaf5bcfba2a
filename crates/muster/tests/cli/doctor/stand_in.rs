//! Servers of one authority that answer every request alike: a standby, another release, a wrong clock.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::Arc,
    thread,
};

use muster_trust::{Fingerprint, SERVER_NAME, Token};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivatePkcs8KeyDer};

pub struct StandIns {
    tls: Arc<ServerConfig>,
    pub token: String,
}

impl StandIns {
    pub fn new() -> Self {
        let [authority_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        let authority = params.self_signed(&authority_key).unwrap();
        let leaf = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap();
        let leaf = leaf.signed_by(&key, &Issuer::new(params, authority_key)).unwrap();
        let token = Token::generate(Fingerprint::of(authority.der())).reveal();
        let tls = ServerConfig::builder_with_provider(muster_trust::crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.into(), authority.into()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            );
        Self { tls: Arc::new(tls.unwrap()), token }
    }

    /// `head` is the status and any headers. Gives the address.
    pub fn serve(&self, head: &str, body: &str) -> String {
        let answer = format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let (listener, tls) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.tls.clone());
        let address = listener.local_addr().unwrap().to_string();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
                if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                    let _ = stream.write_all(answer.as_bytes()).and_then(|()| stream.flush());
                }
            }
        });
        address
    }
}
