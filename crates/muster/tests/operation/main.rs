//! Keeping a cluster for years: failover, backups, upgrades and retention, with real processes and a real PostgreSQL.

macro_rules! require_postgres {
    () => {
        muster_testkit::require!(
            muster_testkit::Postgres::is_installed(),
            "it needs PostgreSQL, which scripts/tools installs"
        )
    };
}

macro_rules! require_minio {
    () => {
        muster_testkit::require!(
            muster_testkit::installed("conda/bin/minio").is_some(),
            "it needs MinIO, which scripts/tools installs"
        )
    };
}

mod backups;
mod belongings;
#[path = "../scaling/cloud.rs"]
#[expect(dead_code, reason = "the scaling stories use the rest")]
mod cloud;
mod failover;
mod formats;
#[path = "../data/minio.rs"]
#[expect(dead_code, reason = "the data tests use the rest")]
mod minio;
mod pair;
mod refusals;
mod retention;
mod upgrades;

use std::{
    fs,
    path::{Path, PathBuf},
};

use muster_testkit::{Cluster, Daemon, Value, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_for_line(daemon: &Daemon, words: &str, times: usize) {
    wait_for(&format!("{} to say {words:?}", daemon.name()), || {
        assert!(daemon.is_running(), "{}", daemon.log());
        daemon.log().matches(words).count() >= times
    });
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn bytes_under(folder: &Path) -> u64 {
    files_under(folder).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn messages(cluster: &Cluster, kind: &str) -> Vec<String> {
    let events = cluster.json(&["events"]);
    events
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["kind"] == kind)
        .map(|event| text(&event["message"]))
        .collect()
}
