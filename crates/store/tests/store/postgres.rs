use std::fs;

use muster_model::{IndexSet, JobId, JobState, Outcome, TaskState, records::Batch};
use muster_store::{Candidate, Error, OpenError, Setting, Store};
use muster_testkit::{Postgres, own_address, require, wait_for};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::samples::*;

macro_rules! require_postgres {
    () => {
        require!(Postgres::is_installed(), "it needs PostgreSQL, which scripts/tools installs")
    };
}

fn one_job(id: u64) -> Batch {
    submit(JobId(id), IndexSet::counting(3), progress(JobState::Running, 3))
}

fn try_to_lead(url: &str) -> Result<Option<Store>, OpenError> {
    Candidate::new(url.parse().unwrap()).try_to_lead()
}

#[test]
fn one_server_leads_until_it_resigns() {
    require_postgres!();
    let postgres = Postgres::start();
    let first = lead(&postgres.url());
    first.commit(&one_job(1)).unwrap();
    assert!(try_to_lead(&postgres.url()).unwrap().is_none());

    assert_eq!(first.resign(), None);
    assert_eq!(lead(&postgres.url()).snapshot().unwrap().jobs.len(), 1);
    assert!(matches!(first.commit(&one_job(2)), Err(Error::Away(_))));
}

/// The leader keeps its lock and its connections, as after a switch to a replica, and has yet to notice.
#[test]
fn the_epoch_fences_every_kind_of_write() {
    require_postgres!();
    let postgres = Postgres::start();
    type Write = fn(&Store) -> Result<(), Error>;
    let writes: [Write; 4] = [
        |store| store.commit(&one_job(1)).map(drop),
        |store| store.append_node_log("n1", "line\n"),
        |store| store.put_file("uploads/a", &b"bytes"[..]),
        Store::confirm_lead,
    ];
    for write in writes {
        let store = lead(&postgres.url());
        let pulse = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'";
        let pulse = postgres.sql(pulse).parse().unwrap();
        muster_testkit::process::signal(pulse, muster_testkit::Signal::STOP);
        postgres.sql("UPDATE muster.leader SET epoch = epoch + 1");
        let written = write(&store);
        muster_testkit::process::signal(pulse, muster_testkit::Signal::CONT);
        assert!(matches!(written, Err(Error::Away(_))), "{written:?}");
    }
    let rows = "SELECT (SELECT count(*) FROM muster.jobs), (SELECT count(*) FROM muster.node_logs), count(*) FROM muster.files";
    assert_eq!(postgres.sql(rows), "0|0|0");
}

#[test]
fn a_database_that_goes_away_ends_the_lead() {
    require_postgres!();
    let postgres = Postgres::start();
    let store = lead(&postgres.url());
    store.commit(&one_job(1)).unwrap();
    postgres.stop();
    assert!(matches!(store.snapshot(), Err(Error::Away(_))));
    assert!(matches!(try_to_lead(&postgres.url()), Err(OpenError::Store(Error::Away(_)))));

    postgres.start_again();
    wait_for("the lead to end", || store.confirm_lead().is_err() && store.commit(&one_job(2)).is_err());
    assert_eq!(lead(&postgres.url()).snapshot().unwrap().jobs.len(), 1);
}

#[test]
fn a_newer_or_foreign_schema_is_refused_untouched() {
    require_postgres!();
    let postgres = Postgres::start();
    drop(lead(&postgres.url()));
    postgres.sql("UPDATE muster.format SET version = 99");
    let epoch = postgres.sql("TABLE muster.leader");
    assert!(matches!(try_to_lead(&postgres.url()), Err(OpenError::Newer(99))));
    assert_eq!(postgres.sql("TABLE muster.leader"), epoch);

    postgres.sql("DROP TABLE muster.format");
    assert!(matches!(try_to_lead(&postgres.url()), Err(OpenError::Foreign)));
}

#[test]
fn a_file_is_read_by_any_stretch() {
    require_postgres!();
    const MIB: u64 = 1 << 20;
    let folder = Folder::postgres();
    let store = folder.open();
    let bytes: Vec<_> = (0..2 * MIB).map(|place| (place % 251) as u8).collect();
    for (name, content) in
        [("output/1/a", &bytes[..]), ("output/1/a", &bytes), ("output/1/b", &[]), ("output/10/a", &[1])]
    {
        store.put_file(name, content).unwrap();
    }
    let read = |name, range| store.read(|view| view.file_range(name, range)).unwrap();
    for range in [0..0, 0..1, 5..MIB, MIB - 1..MIB + 1, MIB..2 * MIB, 0..2 * MIB, 2 * MIB..2 * MIB] {
        assert!(
            read("output/1/a", range.clone()).unwrap() == bytes[range.start as usize..range.end as usize],
            "{range:?}"
        );
    }
    let listed = store.read(|view| view.files("output/1/")).unwrap();
    assert_eq!(listed, [("output/1/a".to_owned(), 2 * MIB), ("output/1/b".to_owned(), 0)]);

    store.remove_file("output/1/a").unwrap();
    assert_eq!((read("output/1/a", 0..1), read("output/1/b", 0..0)), (None, Some(Vec::new())));
}

#[test]
fn records_go_to_postgres_and_back_unchanged() {
    require_postgres!();
    let (home, away) = (Folder::sqlite(), Folder::postgres());
    let (sqlite, postgres) = (home.open(), away.open());
    let mut batch = one_job(1);
    hand_out(&mut batch, 0, true);
    end(&mut batch, 1, TaskState::Failed, 1);
    // PostgreSQL's text takes no NUL, and its indexes no long value.
    let reason: String = (0..9000_u32).filter_map(|n| char::from_u32(n * n % 7919)).collect();
    let attempt = batch.attempts.values_mut().flatten().next().unwrap();
    (attempt.outcome, attempt.reason) = (Outcome::Failed, Some(reason.clone()));
    batch.events.push(event("nul\0\u{1}0", Some(JOB), Some("n1")));
    sqlite.commit(&batch).unwrap();
    sqlite.append_node_log("n1", &reason).unwrap();
    sqlite.set(Setting::Served, Some("7")).unwrap();

    postgres.replace_with(&sqlite).unwrap();
    let back = home.0.path().join("back.db");
    postgres.copy_to_file(&back).unwrap();

    let all = |store: &Store| {
        let rest = store.read(|view| {
            let (events, failures) = (view.events(&Default::default(), None, 9)?, view.failures(JOB, None, 9)?);
            Ok::<_, Error>((events, failures, view.node_log("n1")?, view.setting(Setting::Served)?))
        });
        (format!("{:?}", store.snapshot().unwrap()), rest.unwrap())
    };
    assert_eq!(all(&sqlite).1.1[0].example.record.reason, Some(reason));
    assert!(all(&postgres) == all(&sqlite) && all(&Store::open(&back).unwrap()) == all(&sqlite));
}

#[test]
fn tls_is_checked_as_far_as_the_url_asks() {
    require_postgres!();
    let (folder, address) = (tempfile::tempdir().unwrap(), own_address());
    let write = |name: &str, pem: String| {
        let path = folder.path().join(name);
        fs::write(&path, pem).unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        path.display().to_string()
    };
    let authority = || {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()).unwrap()
    };
    let (ours, key) = (authority(), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let leaf = CertificateParams::new(["db.test".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let (leaf, key) = (write("leaf", leaf.pem()), write("key", key.serialize_pem()));
    let (ours, theirs) = (write("ours", ours.pem()), write("theirs", authority().pem()));
    let postgres =
        Postgres::listening_on(address, &format!("ssl = on\nssl_cert_file = '{leaf}'\nssl_key_file = '{key}'"));

    let url = |password: &str, name: &str, options: &str| {
        format!("postgres://muster:{password}@{name}:{}/muster?hostaddr={}&{options}", address.port(), address.ip())
    };
    let connect =
        |url: String| Candidate::new(url.parse().unwrap()).read(|_| Ok(())).map_err(|error| error.to_string());
    for (name, options, refusal) in [
        ("other.test", "sslmode=require".to_owned(), None),
        ("other.test", format!("sslmode=require&sslrootcert={theirs}"), Some("certificate")),
        ("other.test", format!("sslmode=verify-ca&sslrootcert={ours}"), None),
        ("other.test", format!("sslmode=verify-full&sslrootcert={ours}"), Some("not valid for name")),
        ("db.test", "sslmode=verify-full".to_owned(), Some("UnknownIssuer")),
    ] {
        let error = connect(url(Postgres::PASSWORD, name, &options)).err();
        assert_eq!(error.is_some(), refusal.is_some(), "{options}: {error:?}");
        assert!(error.iter().zip(refusal).all(|(error, refusal)| error.contains(refusal)), "{options}: {error:?}");
    }
    assert!(connect(url("wrong", "db.test", "")).unwrap_err().contains("password authentication failed"));

    let store = lead(&url(Postgres::PASSWORD, "db.test", &format!("sslmode=verify-full&sslrootcert={ours}")));
    store.commit(&one_job(1)).unwrap();
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'muster'";
    assert_eq!(postgres.sql(encrypted), "t");
}
