//! Inputs and outputs in stores: a real MinIO, shared folders, and a fake of Google's and Azure's.

macro_rules! require_minio {
    () => {
        muster_testkit::require!(muster_testkit::installed("conda/bin/minio").is_some(), "it needs `minio`");
        muster_testkit::require!(muster_testkit::has_program("curl"), "it needs `curl`");
    };
}

mod clouds;
mod faults;
mod files;
mod minio;
mod moving;
mod relay;

use muster_testkit::{Cluster, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Of the first attempt of a job's first task.
fn reason(cluster: &Cluster, job: &str) -> String {
    cluster.tasks(job)[0]["attempts"][0]["reason"].as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_for_why(cluster: &Cluster, job: &str, words: &str) {
    wait_for(&format!("`why` to say {words:?}"), || cluster.muster(&["why", job]).text().contains(words));
}
