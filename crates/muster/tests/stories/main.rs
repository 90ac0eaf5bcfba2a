//! What Muster must survive, told with real processes. Tasks count their own starts.

mod crashes;
mod failures;
mod isolation;
mod output;
mod placement;
mod tasks;

use muster_testkit::Cluster;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// A server and the node `a`.
fn one_node(cpus: u32) -> Cluster {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", &cpus.to_string(), "--memory", "4GiB"]);
    cluster
}

/// `assert_eq!` would print megabytes.
#[track_caller]
fn assert_same_bytes(found: &[u8], expected: &[u8]) {
    let same = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
    assert!(found == expected, "{} bytes in place of {}; the first {same} are right", found.len(), expected.len());
}

/// What `seq FIRST LAST` prints.
fn seq(first: u32, last: u32) -> String {
    (first..=last).map(|number| format!("{number}\n")).collect()
}
