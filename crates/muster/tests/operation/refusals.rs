//! What a server must not start on. It names the cause, and leaves all as it is.

use std::{fs, path::Path};

use muster_testkit::{Cluster, Postgres, own_address};

use crate::MUSTER;

#[track_caller]
fn refusal(cluster: &Cluster, folder: &Path, flags: &[&str]) -> String {
    let words = ["server", "--listen", &own_address().to_string(), "--data-dir", folder.to_str().unwrap()];
    cluster.muster(&[&words, flags].concat()).exits_with(1).errors()
}

#[test]
fn damaged_store() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.submit_script(&[], "true");
    let server = cluster.server();
    server.terminate();
    // Whatever is left of the log goes into the file.
    cluster.muster(&["backup", "backup.tar", "--data-dir", server.data_dir().to_str().unwrap()]).success();
    let path = server.data_dir().join("muster.db");
    let _ = fs::remove_file(server.data_dir().join("muster.db-wal"));
    let whole = fs::read(&path).unwrap();

    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, &str); 4] = [
        (|bytes| bytes.truncate(bytes.len() / 2), "damaged"),
        (|bytes| bytes[4 * 4096..8 * 4096].fill(0xff), "damaged"),
        (|bytes| bytes.clear(), "damaged"),
        (|bytes| bytes[63] = 99, "format 99, from a newer Muster"),
    ];
    for (damage, cause) in damages {
        let mut bytes = whole.clone();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        let said = refusal(&cluster, server.data_dir(), &[]);
        assert!(said.contains(cause) && said.contains("muster.db"), "{said}");
        assert!(fs::read(&path).unwrap() == bytes);
    }
}

#[test]
fn damaged_store_on_postgres() {
    require_postgres!();
    let postgres = Postgres::start();
    let flags = ["--db", &postgres.url()];
    let cluster = Cluster::start(MUSTER, &flags);
    cluster.submit_script(&[], "true");
    cluster.server().kill();

    postgres.sql("UPDATE muster.progress SET record = '{'");
    assert!(refusal(&cluster, cluster.server().data_dir(), &flags).contains("a record is damaged"));
    postgres.sql("UPDATE muster.format SET version = 99");
    assert!(refusal(&cluster, cluster.server().data_dir(), &flags).contains("format 99, from a newer Muster"));
    assert_eq!(postgres.sql("SELECT version, record FROM muster.format, muster.progress"), "99|{");
}

#[test]
fn a_folder_a_database_and_a_storage_stay_with_their_cluster() {
    require_postgres!();
    let (ours, theirs) = (Postgres::start(), Postgres::start());
    let sqlite = Cluster::start(MUSTER, &[]);
    let shared = format!("file://{}/files", sqlite.root().display());
    let cluster = Cluster::start(MUSTER, &["--db", &ours.url(), "--storage", &shared]);
    sqlite.submit_script(&["--each", &sqlite.write("lines", "a\n")], "true");
    let (first, second) = (sqlite.server(), cluster.server());
    first.kill();
    second.kill();

    let fresh = cluster.root().join("fresh");
    let epoch = ours.sql("SELECT epoch FROM muster.leader");
    let cases: [(&Path, &[&str], &str); 7] = [
        (first.data_dir(), &["--db", &ours.url()], "`muster restore --db`"),
        (first.data_dir(), &["--storage", "file:///tmp/never"], "has files elsewhere"),
        (second.data_dir(), &[], "belongs to a cluster on PostgreSQL"),
        (second.data_dir(), &["--db", &theirs.url()], "holds no cluster"),
        (second.data_dir(), &["--db", &ours.url(), "--storage", "file:///tmp/never"], "has its files under"),
        (&fresh, &["--db", &theirs.url(), "--storage", &shared], "another cluster keeps its files there"),
        (second.data_dir(), &["--db", &theirs.url()], "holds another cluster"),
    ];
    for (folder, flags, cause) in cases {
        let said = refusal(&cluster, folder, flags);
        assert!(said.contains(cause), "{flags:?}: {said}");
    }
    assert_eq!(ours.sql("SELECT epoch FROM muster.leader"), epoch, "a server that was refused has led");
    let missing = ours.url().replace("/muster?", "/nowhere?");
    assert!(refusal(&cluster, &fresh, &["--db", &missing]).contains("database \"nowhere\" does not exist"));
    cluster.restart_server();
    sqlite.restart_server();
}
