//! The built-in certificate as it ages, and the user's own. `curl` stands for every client that is not Muster's.

use std::fs;

use muster_testkit::{Clock, Cluster, Launch, has_program, require, wait_for};

use crate::{MUSTER, raw::Raw};

const OWN: [&str; 2] = ["--tls-cert=site.pem", "--tls-key=site.key"];
const P256: &[&str] = &["ec", "-pkeyopt", "ec_paramgen_curve:P-256"];

/// Whether a `curl` that trusts this authority, and whose clock is this far ahead, takes the server's certificate.
#[track_caller]
fn curl_trusts(cluster: &Cluster, authority: &str, days_ahead: i64) -> bool {
    let mut curl = cluster.program("faketime");
    curl.args(["-f", &format!("{days_ahead:+}d"), "curl", "-fsS", "--cacert", authority]);
    let done = cluster.spawn(curl.arg(format!("{}/healthz", cluster.url()))).finish();
    assert!(matches!(done.code, Some(0 | 60)), "{done:?}");
    done.code == Some(0)
}

fn built_in(cluster: &Cluster) -> String {
    cluster.server().data_dir().join("ca.pem").to_string_lossy().into_owned()
}

/// `NAME.pem` and `NAME.key`, for 90 days. It is its own authority.
fn make_pair(cluster: &Cluster, name: &str, key: &[&str]) {
    let mut openssl = cluster.program("openssl");
    openssl.args(["req", "-x509", "-nodes", "-days", "90", "-subj", &format!("/CN={name}"), "-newkey"]).args(key);
    openssl.args(["-addext", &format!("subjectAltName=IP:{}", cluster.address().ip())]);
    openssl.args(["-out", &format!("{name}.pem"), "-keyout", &format!("{name}.key")]);
    cluster.spawn(&mut openssl).finish().success();
}

fn install(cluster: &Cluster, name: &str, endings: &[&str]) {
    let path = |name: &str, ending| cluster.work().join(format!("{name}.{ending}"));
    endings.iter().for_each(|ending| _ = fs::copy(path(name, ending), path("site", ending)).unwrap());
}

#[test]
fn certificate_expiry() {
    require!(has_program("faketime") && has_program("curl"), "it needs `faketime` and `curl`");
    let cluster = Cluster::new(MUSTER);
    let clock = Clock::new(&cluster, "clock");
    cluster.start_server(clock.launch(&["--idle-timeout=1h"]));
    let agent = cluster.agent("a", &["--cpus", "2"]);
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let job = cluster.submit_script(&[], &format!("{}; {}", starts.record(), gate.wait()));
    wait_for("the task to start", || starts.len() == 1);
    let (mut first_connection, authority) = (Raw::connect(&cluster), built_in(&cluster));

    // The server's day, and that of the certificate which it then shows.
    for (today, made) in [(0, 0), (59, 0), (61, 61), (4000, 4000), (-400, -400)] {
        clock.set(today);
        let trusted = [made - 2, today, today + 29, made + 91].map(|day| curl_trusts(&cluster, &authority, day));
        assert_eq!(trusted, [false, true, true, false], "on day {today}");
        // Muster's own clients and agents keep the true time, by which most of these certificates are void.
        agent.restart();
        cluster.wait(&cluster.submit_script(&[], "true")).success();
    }

    wait_for("three renewals", || cluster.server().log().matches("renewed the server's certificate").count() == 3);
    assert_eq!(first_connection.ask("GET /healthz", "none", "").answer().0, 200);
    gate.open();
    cluster.wait(&job).success();
    starts.assert_once_each(1);
}

#[test]
fn the_users_certificate_is_for_others_and_follows_its_files() {
    require!(["faketime", "curl", "openssl"].into_iter().all(has_program), "it needs `faketime`, `curl` and `openssl`");
    let cluster = Cluster::new(MUSTER);
    make_pair(&cluster, "first", &["rsa:2048"]);
    make_pair(&cluster, "second", P256);
    install(&cluster, "first", &["pem", "key"]);
    // Its tokens are older than the user's certificate.
    cluster.start_server(Launch::default()).kill();
    let token = cluster.write("kept.token", cluster.token("admin"));
    let clock = Clock::new(&cluster, "clock");
    cluster.start_server(clock.launch(&OWN));
    let trusts = |authority: &str| curl_trusts(&cluster, authority, 1);

    assert_eq!([trusts("first.pem"), trusts(&built_in(&cluster))], [true, false]);
    cluster.agent("a", &[]);
    let logged_in = |args: &[&str]| cluster.spawn(cluster.program(MUSTER).args(args)).finish().success().text();
    logged_in(&["login", "--server", &cluster.url(), "--token-file", &token]);
    assert_eq!(logged_in(&["run", "--", "printenv", "MUSTER_NODE"]), "a\n");
    assert!(logged_in(&["ui", "--print"]).starts_with(&cluster.url()));
    // So does an agent of a release that does not yet ask for the authority's certificate.
    Raw::connect(&cluster);

    install(&cluster, "second", &["pem"]);
    cluster.server().wait_to_log("keeping the former certificate: --tls-key: site.key is not the key of");
    assert!(trusts("first.pem"));
    install(&cluster, "second", &["key"]);
    wait_for("the new certificate", || trusts("second.pem"));

    assert!(!cluster.server().log().contains("expire"));
    for (today, warning) in [(80, "the certificate in site.pem expires at"), (91, "site.pem expired at")] {
        clock.set(today);
        cluster.server().wait_to_log(warning);
    }
    cluster.restart_server();
    logged_in(&["run", "--", "true"]);
}

#[test]
fn a_bad_pair_is_refused_with_the_cause() {
    require!(has_program("openssl"), "it needs `openssl`");
    let cluster = Cluster::new(MUSTER);
    make_pair(&cluster, "a", P256);
    make_pair(&cluster, "b", P256);
    make_pair(&cluster, "weak", &["rsa:1024"]);
    cluster.write("cut.pem", &fs::read(cluster.work().join("a.pem")).unwrap()[..200]);
    cluster.write("junk.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    let lock = ["pkey", "-in", "a.key", "-aes128", "-passout", "pass:word", "-out", "locked.key"];
    cluster.spawn(cluster.program("openssl").args(lock)).finish().success();

    for (files, cause) in [
        (&["--tls-cert=a.pem"][..], "--tls-key"),
        (&["--tls-cert=absent", "--tls-key=a.key"], "cannot read absent: No such file"),
        (&["--tls-cert=a.pem", "--tls-key=."], "not a plain file"),
        (&["--tls-cert=a.key", "--tls-key=a.pem"], "a.key holds no certificate"),
        (&["--tls-cert=cut.pem", "--tls-key=a.key"], "cut short"),
        (&["--tls-cert=junk.pem", "--tls-key=a.key"], "X.509"),
        (&["--tls-cert=a.pem", "--tls-key=locked.key"], "unencrypted"),
        (&["--tls-cert=a.pem", "--tls-key=b.key"], "b.key is not the key of"),
        (&["--tls-cert=weak.pem", "--tls-key=weak.key"], "RSA (2048"),
    ] {
        let listen = format!("--listen={}", cluster.address());
        let refused = cluster.muster(&[&["server", "--data-dir=data", &listen], files].concat()).exits_with(2);
        assert!(refused.errors().contains(cause), "{refused:?}");
    }
    assert!(!cluster.work().join("data").exists());
}
