//! `muster doctor`.

mod machine;
mod server;
mod stand_in;

use muster_testkit::{Cluster, Launch, Value};

use crate::no_docker;

/// With more patience than any stall of the machine needs.
fn patient(cluster: &Cluster, flags: &[&str]) -> Launch {
    no_docker(cluster, &[&["doctor", "--json", "--timeout", "80s"], flags].concat())
}

/// For a check that hangs. On a busy machine the others may be late too.
fn hasty(cluster: &Cluster, flags: &[&str]) -> Launch {
    no_docker(cluster, &[&["doctor", "--json", "--timeout", "1s"], flags].concat())
}

#[track_caller]
fn report(cluster: &Cluster, launch: &Launch, code: i32) -> Value {
    let report = cluster.spawn(&mut cluster.command_with(launch)).finish().exits_with(code).json();
    assert_eq!(report["healthy"], code == 0);
    report
}

/// `words` are in what was found, or in the advice.
#[track_caller]
fn assert_found(checks: &Value, check: &str, status: &str, words: &str) {
    let finding = checks.as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap();
    assert!(finding["status"] == status && finding.to_string().contains(words), "{finding} of {checks:#}");
    assert_eq!(finding["advice"].is_string(), matches!(status, "warning" | "failed"), "{finding}");
}
