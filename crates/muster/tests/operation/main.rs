//! Keeping a cluster for years: failover, backups, upgrades and retention, with real processes and a real PostgreSQL.

macro_rules! require_postgres {
    () => {
        muster_testkit::require!(
            muster_testkit::Postgres::is_installed(),
            "it needs PostgreSQL, which scripts/tools installs"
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

use muster_testkit::{Daemon, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

#[track_caller]
fn wait_for_line(daemon: &Daemon, words: &str, times: usize) {
    wait_for(&format!("{} to say {words:?}", daemon.name()), || {
        assert!(daemon.is_running(), "{}", daemon.log());
        daemon.log().matches(words).count() >= times
    });
}
