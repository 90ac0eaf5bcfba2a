//! When a gang gets its nodes, and who may use them meanwhile.

use muster_testkit::wait_for;

use crate::{Held, cluster_of, wait_for_words};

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

    let gangs = ["first", "second"].map(|name| Held::submit(&cluster, name, &["--nodes", "2"]));

    gangs[0].wait_for_starts(2);
    flows();
    assert!(gangs[1].starts.is_empty());
    gangs[0].ends_undisturbed(&cluster, 2);
    gangs[1].wait_for_starts(2);
    flows();
    gangs[1].ends_undisturbed(&cluster, 2);
    for starts in gangs.map(|gang| gang.starts.starts()) {
        assert_ne!(starts[0].node, starts[1].node);
    }
}

#[test]
fn backfill() {
    let (cluster, _) = cluster_of(&["a", "b"]);
    let long = Held::submit(&cluster, "long", &["--timeout", "1h"]);
    long.wait_for_starts(1);
    let gang = Held::submit(&cluster, "gang", &["--nodes", "2"]);
    wait_for_words(&cluster, &["why", &gang.job], "2 nodes kept for it");

    let later = [&[][..], &["--timeout", "2h"]].map(|flags| Held::submit(&cluster, "later", flags));
    let short = cluster.submit(&["--array", "0-4", "--timeout", "5m", "--", "true"]);

    cluster.wait(&short).success();
    wait_for_words(&cluster, &["why", &later[0].job], &format!("kept for the gang of job {}", gang.job));
    long.ends_undisturbed(&cluster, 1);
    gang.wait_for_starts(2);
    assert!(later[0].starts.is_empty());
    gang.ends_undisturbed(&cluster, 2);
    later[0].wait_for_starts(2);
}
