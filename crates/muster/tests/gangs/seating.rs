//! When a gang gets its nodes, and who may use them meanwhile.

use muster_testkit::{Work, wait_for};

use crate::cluster_of;

#[test]
fn all_or_nothing() {
    let (cluster, _) = cluster_of(&["a", "b", "c"]);
    let small = cluster.ledger("small");
    cluster.submit_script(&["--array", "0-999999"], &format!("{}; sleep 0.1", small.record()));
    let flows = || {
        let before = small.len();
        wait_for("more small tasks", || small.len() >= before + 5);
    };
    flows();

    let gangs = ["first", "second"].map(|name| Work::gang(&cluster, name, 2, &[]));

    gangs[0].wait_until_running();
    flows();
    assert!(gangs[1].starts.is_empty());
    gangs[0].ends_undisturbed(&cluster);
    gangs[1].wait_until_running();
    flows();
    gangs[1].ends_undisturbed(&cluster);
    for starts in gangs.map(|gang| gang.starts.starts()) {
        assert_ne!(starts[0].node, starts[1].node);
    }
}

#[test]
fn backfill() {
    let (cluster, _) = cluster_of(&["a", "b"]);
    let long = Work::submit(&cluster, "long", 1, &["--timeout", "1h"]);
    long.wait_until_running();
    let gang = Work::gang(&cluster, "gang", 2, &[]);
    cluster.wait_for_words(&["why", &gang.job], "2 nodes kept for it");

    let later = [&[][..], &["--timeout", "2h"]].map(|flags| Work::submit(&cluster, "later", 1, flags));
    let short = cluster.submit(&["--array", "0-4", "--timeout", "5m", "--", "true"]);

    cluster.wait(&short).success();
    cluster.wait_for_words(&["why", &later[0].job], &format!("kept for the gang of job {}", gang.job));
    long.ends_undisturbed(&cluster);
    gang.wait_until_running();
    assert!(later[0].starts.is_empty());
    gang.ends_undisturbed(&cluster);
    wait_for("both later jobs to start", || later[0].starts.len() >= 2);
}
