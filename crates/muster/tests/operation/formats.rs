//! What each format version stored must open whole. `scripts/format-sample` makes the samples in `formats/`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use muster_testkit::{Cluster, Launch, Postgres, Value};

use crate::MUSTER;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operation/formats");

/// Unpacks each sample that holds this part, for a cluster of its own.
fn samples_with(part: &str) -> impl Iterator<Item = (Cluster, PathBuf)> {
    (1..=muster_store::FORMAT).filter_map(move |format| {
        let cluster = Cluster::new(MUSTER);
        let mut unpack = cluster.program("tar");
        let unpacked =
            unpack.args(["-xzf", &format!("{SAMPLES}/{format}.tar.gz"), "--no-same-owner"]).status().unwrap();
        assert!(unpacked.success(), "format {format} has no sample; make it with scripts/format-sample");
        let path = cluster.work().join(part);
        assert!(path.exists() || format == 1, "the sample of format {format} lacks {part}");
        path.exists().then_some((cluster, path))
    })
}

/// A later release may add fields, and events.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() >= then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

/// Each answer is in a file that is named for its command.
fn prove(cluster: &Cluster) {
    let answers: Vec<_> = fs::read_dir(cluster.work().join("answers")).unwrap().flatten().collect();
    assert!(answers.len() >= 10);
    for answer in answers {
        let (command, then) = (answer.file_name().into_string().unwrap(), fs::read(answer.path()).unwrap());
        let now = cluster.muster(&command.split(' ').collect::<Vec<_>>()).success();
        match command.ends_with("--json") {
            true => assert!(holds(&now.json(), &serde_json::from_slice(&then).unwrap()), "{command}: {now:?}"),
            false => assert!(now.stdout == then, "{command}: {now:?}"),
        }
    }
    cluster.muster(&["fetch", "1", "fetched"]).success();
    assert_eq!(fs::read_to_string(cluster.work().join("fetched/0/kept")).unwrap(), "kept\n");

    // The agent's credential counts, so it needs no valid join token.
    cluster.muster(&["token", "revoke", "join"]).success();
    cluster
        .agent_with("old", Launch::flags(&["--cpus", "1", "--pool", "sample"]).data_dir(cluster.work().join("agent")));
    cluster.muster(&["job", "resume", "3"]).success();
    cluster.wait("3").success();
    assert_eq!(cluster.logs("3", 0).text(), fs::read_to_string(cluster.work().join("resumed")).unwrap());
}

fn restore(cluster: &Cluster, backup: &Path) -> Launch {
    cluster.muster(&["restore", backup.to_str().unwrap(), "--data-dir", "restored"]).success();
    Launch::default().data_dir(cluster.work().join("restored"))
}

#[test]
fn every_data_folder_opens_whole() {
    for (cluster, folder) in samples_with("server") {
        cluster.start_server(Launch::default().data_dir(folder));
        prove(&cluster);
    }
}

#[test]
fn a_backup_leaves_an_old_folder_as_it_is_and_an_upgrade_turns_on_no_retention() {
    let (cluster, folder) = samples_with("server").next().unwrap();
    let contents = || ["muster.db", "muster.db-wal"].map(|name| fs::read(folder.join(name)).unwrap());
    let before = contents();
    cluster.muster(&["backup", "old.tar", "--data-dir", "server"]).success();
    assert!(contents() == before);

    let server = cluster.start_server(restore(&cluster, Path::new("old.tar")));
    assert!(server.log().contains("kept for any time, and up to any size"));
    assert_eq!(cluster.job("3")["state"], "held");
}

#[test]
fn every_backup_restores_whole() {
    for (cluster, backup) in samples_with("backup.tar") {
        cluster.start_server(restore(&cluster, &backup));
        prove(&cluster);
    }
}

#[test]
fn every_postgres_database_opens_whole() {
    require_postgres!();
    for (cluster, dump) in samples_with("postgres.sql") {
        let postgres = Postgres::start();
        postgres.sql(&format!("\\i {}", dump.display()));
        cluster.start_server(Launch::flags(&["--db", &postgres.url()]));
        prove(&cluster);
    }
}
