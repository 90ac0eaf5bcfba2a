//! The command line as a user meets it, with real processes.

mod access;
mod bad_input;
mod doctor;
#[expect(dead_code, reason = "the tests of GPUs use the rest")]
#[path = "../gpus/driver.rs"]
mod driver;
mod examples;
mod files;
mod following;
mod import;
mod jobs;
mod local;
mod output;
mod pools;
mod retention;
mod schemas;
mod slurm;
mod snapshots;
mod spreadsheets;
mod terminal;
mod usage;
mod why;

use muster_testkit::{Cluster, Finished, Launch, assert_refused, sorted_lines};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Its commands start a local cluster of their own.
fn local() -> Cluster {
    Cluster::new(MUSTER)
}

/// A server, and the node `a` with four CPUs.
fn remote() -> Cluster {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "4"]);
    cluster
}

/// For a process that must not find the machine's own Docker.
fn no_docker(cluster: &Cluster, words: &[&str]) -> Launch {
    Launch::flags(words).env("DOCKER_HOST", &format!("unix://{}/no-docker", cluster.root().display()))
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Runs a shell script in which `muster` is the binary under test, and the cluster is the local one.
fn shell(cluster: &Cluster, script: &str) -> Finished {
    let folder = cluster.binary().parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    cluster.spawn(cluster.program("sh").args(["-c", script]).env("PATH", path)).finish()
}
