use std::{fs, net::Shutdown, os::unix::fs::PermissionsExt, sync::Arc};

use muster_server::{Config, Server};
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::cluster::*;

async fn refusal(config: Config) -> String {
    format!("{:#}", Server::start(config).await.err().expect("a refusal"))
}

#[tokio::test]
async fn the_data_folder_is_private_and_has_one_server() {
    let cluster = Cluster::start().await;
    for name in ["", "admin.token", "join.token", "ca.key", "muster.db", "muster.db-wal", "output"] {
        assert_eq!(fs::metadata(cluster.path(name)).unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    assert!(refusal(config(&cluster.folder)).await.contains("another server is using the data folder"));
}

fn trusting_ca_pem(cluster: &Cluster) -> TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(cluster.path("ca.pem")).unwrap()).unwrap();
    let tls = rustls::ClientConfig::builder_with_provider(muster_trust::crypto_provider());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    TlsConnector::from(Arc::new(tls))
}

#[tokio::test]
async fn a_handshake_takes_one_round_and_no_slow_curve() {
    let cluster = Cluster::start().await;
    let stream = TcpStream::connect(cluster.server.address()).await.unwrap();
    let stream = trusting_ca_pem(&cluster).connect("localhost".try_into().unwrap(), stream).await.unwrap();

    let session = stream.get_ref().1;
    assert_eq!(session.handshake_kind(), Some(rustls::HandshakeKind::Full));
    assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519);
    let key = rcgen::KeyPair::from_pem(&fs::read_to_string(cluster.path("ca.key")).unwrap()).unwrap();
    assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
}

#[tokio::test]
async fn a_client_with_only_ca_pem_verifies_every_name() {
    let cluster = Cluster::start().await.restart().await;
    let tls = trusting_ca_pem(&cluster);
    for (name, valid) in [("localhost", true), ("::1", true), ("muster.example", true), ("other.example", false)] {
        let stream = TcpStream::connect(cluster.server.address()).await.unwrap();
        assert_eq!(tls.connect(ServerName::try_from(name).unwrap(), stream).await.is_ok(), valid, "{name}");
    }
}

#[tokio::test]
async fn a_dial_that_was_given_up_costs_no_handshake() {
    let cluster = Cluster::start().await;
    let tls = trusting_ca_pem(&cluster).config().clone();
    for has_left in [true, false] {
        // The server shares this thread, so it sees none of this before the next `await`.
        let mut stream = std::net::TcpStream::connect(cluster.server.address()).unwrap();
        let mut client = rustls::ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
        client.write_tls(&mut stream).unwrap();
        if has_left {
            stream.shutdown(Shutdown::Write).unwrap();
        }
        stream.set_nonblocking(true).unwrap();

        let answer = TcpStream::from_std(stream).unwrap().read_u8().await;
        assert_eq!(answer.is_err(), has_left);
    }
}

#[tokio::test]
async fn plain_http_is_told_to_use_https() {
    let cluster = Cluster::start().await;
    let (mut stream, mut answer) = (TcpStream::connect(cluster.server.address()).await.unwrap(), String::new());
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("https://"), "{answer}");
}

#[tokio::test]
async fn a_token_file_is_kept_until_it_is_deleted_or_revoked() {
    let cluster = Cluster::start().await;
    let first = (cluster.admin.clone(), cluster.join_token());
    let cluster = cluster.restart().await;
    assert_eq!((cluster.admin.clone(), cluster.join_token()), first);

    cluster.ok("DELETE /v1/tokens/join").await;
    let namesake = cluster.token("join", "viewer").await;
    fs::remove_file(cluster.path("admin.token")).unwrap();
    let cluster = cluster.restart().await;
    for void in [first.0, first.1] {
        is_refused(cluster.request_as(&void, "GET /v1/whoami"), 401, "revoked").await;
    }
    for (token, name) in [(cluster.admin.clone(), "admin"), (cluster.join_token(), "join-2"), (namesake, "join")] {
        assert_eq!(succeeds(cluster.request_as(&token, "GET /v1/whoami")).await["name"], name);
    }
}

#[tokio::test]
async fn a_first_start_that_was_cut_short_is_completed() {
    let written_in_order = ["ca.key", "ca.pem", "admin.token", "join.token"];
    for reached in 0..written_in_order.len() {
        let cluster = Cluster::start().await;
        for name in &written_in_order[reached..] {
            fs::rename(cluster.path(name), cluster.path(&format!("{name}.new"))).unwrap();
        }
        let cluster = cluster.restart().await;
        assert_eq!(column(&cluster.ok("GET /v1/tokens").await, "name"), serde_json::json!(["admin", "join"]));
        assert!(written_in_order.iter().all(|name| cluster.path(name).exists()));
    }
}

#[tokio::test]
async fn a_lost_authority_is_not_replaced_in_silence() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("data")).unwrap();
    fs::write(folder.path().join("data/ca.pem"), "the old one").unwrap();
    assert!(refusal(config(&folder)).await.contains("ca.key is missing"));
    fs::write(folder.path().join("data/ca.key"), "half a key").unwrap();
    assert!(refusal(config(&folder)).await.contains("ca.key is damaged"));
}

#[tokio::test]
async fn a_bad_setting_changes_nothing() {
    let folder = TempDir::new().unwrap();
    for (url, cause) in [("mysql://ada:hunter2@localhost/m", "sqlite:PATH"), ("postgres://ada:hunter2@/m", "no host")] {
        let said = refusal(Config { db: Some(url.into()), ..config(&folder) }).await;
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
    assert!(refusal(Config { listen: "7420".into(), ..config(&folder) }).await.starts_with("--listen"));
    assert!(refusal(Config { advertise: vec!["http://a".into()], ..config(&folder) }).await.starts_with("--advertise"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let elsewhere = folder.path().join("state.db");
    Server::start(Config { db: Some(format!("sqlite://{}", elsewhere.display())), ..config(&folder) }).await.unwrap();
    assert!(elsewhere.exists() && !folder.path().join("data/muster.db").exists());
}

#[tokio::test]
async fn a_mistyped_database_is_refused_and_a_moved_one_is_followed() {
    let cluster = Cluster::start().await;
    let (admin, own) = (cluster.admin.clone(), cluster.path("muster.db"));
    let folder = cluster.stop();
    let other = folder.path().join("other.db");
    let start_with_other = async || {
        let config = || Config { db: Some(format!("sqlite:{}", other.display())), ..config(&folder) };
        eventually(async || match Server::start(config()).await.map_err(|error| format!("{error:#}")) {
            Err(error) if error.contains("another server") => None,
            started => Some(started),
        })
        .await
    };

    assert!(start_with_other().await.err().unwrap().contains("belongs to the database"));
    assert!(!other.exists());
    fs::write(&other, "").unwrap();
    assert!(start_with_other().await.err().unwrap().contains("belongs to the database"));

    eventually(async || fs::File::open(own.with_extension("db-lock")).unwrap().try_lock().ok()).await;
    fs::rename(&own, &other).unwrap();
    drop(start_with_other().await.unwrap());
    assert_eq!(fs::read_to_string(folder.path().join("data/admin.token")).unwrap().trim(), admin);
}
