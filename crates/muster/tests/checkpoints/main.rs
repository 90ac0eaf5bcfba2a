//! What a task saves in `MUSTER_CHECKPOINT_DIR`, with real processes.

mod faults;
mod keeping;
#[path = "../data/minio.rs"]
#[expect(dead_code, reason = "the data tests use the rest")]
mod minio;
mod stores;
mod writing;

use std::path::PathBuf;

use muster_testkit::{Cluster, Value, files_under, wait_for, wait_for_some};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
const FOR_EVER: &str = "while :; do sleep 0.1; done";

/// Runs the n-th script in the n-th attempt, in the checkpoint folder. `save TEXT` puts a file `state` in its place.
fn by_attempt(scripts: &[&str]) -> String {
    let cases: String = (1..).zip(scripts).map(|(number, script)| format!("{number}) {script};;\n")).collect();
    format!(
        "cd \"$MUSTER_CHECKPOINT_DIR\"; save() {{ echo $1 > state.tmp; mv state.tmp state; }}
         case $MUSTER_ATTEMPT in\n{cases}*) exit 99;; esac"
    )
}

#[track_caller]
fn wait_for_checkpoint(cluster: &Cluster, job: &str, index: usize, attempt: u32) -> Value {
    wait_for_some(&format!("a checkpoint of attempt {attempt} of task {index}"), || {
        Some(cluster.tasks(job)[index]["checkpoint"].clone()).filter(|checkpoint| checkpoint["attempt"] == attempt)
    })
}

/// What Muster itself says of an attempt is in its standard error.
#[track_caller]
fn wait_for_remark(cluster: &Cluster, job: &str, words: &str) {
    wait_for(&format!("the log of job {job} to say {words:?}"), || {
        cluster.muster(&["logs", job]).errors().contains(words)
    });
}

fn archives(cluster: &Cluster) -> Vec<PathBuf> {
    files_under(&cluster.server().data_dir().join("checkpoints"))
}
