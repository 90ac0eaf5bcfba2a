//! A client that sends and reads only what a test tells it to.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    sync::Arc,
};

use muster_testkit::{Cluster, PATIENCE, wait_for_some};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};

pub struct Raw(StreamOwned<ClientConnection, TcpStream>);

impl Raw {
    /// Trusts `ca.pem`, and says hello as a Muster without ALPN does. It dials again if it was itself too slow.
    #[track_caller]
    pub fn connect(cluster: &Cluster) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(cluster.server().data_dir().join("ca.pem")).unwrap()).unwrap();
        let tls = ClientConfig::builder_with_provider(muster_trust::crypto_provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let tls = Arc::new(tls.with_no_client_auth());
        wait_for_some("a handshake", || {
            let mut socket = TcpStream::connect(cluster.address()).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut session = ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
            match session.complete_io(&mut socket) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => panic!("{error}"),
                shaken => shaken.ok().map(|_| Self(StreamOwned::new(session, socket))),
            }
        })
    }

    /// Whether it has arrived shows by what comes back.
    pub fn send(&mut self, text: &str) -> &mut Self {
        let _ = self.0.write_all(text.as_bytes()).and_then(|()| self.0.flush());
        self
    }

    /// `route` is a method and a path. Each of the further headers ends its own line.
    pub fn ask(&mut self, route: &str, token: &str, headers: &str) -> &mut Self {
        self.send(&format!("{route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{headers}\r\n"))
    }

    /// The status and the body, or 0 if the connection has ended.
    pub fn answer(&mut self) -> (u16, String) {
        self.read_answer().unwrap_or_default()
    }

    fn read_answer(&mut self) -> Option<(u16, String)> {
        let (mut head, mut byte) = (String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            self.0.read_exact(&mut byte).ok()?;
            head.push(byte[0].into());
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).ok()?;
        Some((head[9..12].parse().unwrap(), String::from_utf8_lossy(&body).into_owned()))
    }

    pub fn socket(&self) -> &TcpStream {
        &self.0.sock
    }
}

/// By the server. It reads nothing.
pub fn is_closed(socket: &TcpStream) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}
