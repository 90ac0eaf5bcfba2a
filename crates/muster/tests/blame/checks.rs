//! A pool's `checks`.

use muster_testkit::{Cluster, json, process, wait_for};

use crate::{MUSTER, Note, apply, array, assert_none_charged, wait_for_reason};

#[test]
fn a_check_that_fails_after_a_task_excuses_it_and_the_node_is_repaired() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (data, source) = (Note::new(&cluster, "data"), Note::new(&cluster, "source"));
    source.set();
    let check = json!({"name": "data", "run": format!("cat {data}"), "every": "1h"});
    apply(&cluster, json!({"prepare": [{"name": "fetch", "run": format!("cp {source} {data}")}], "checks": [check]}));
    cluster.agent("a", &[]);
    source.clear();
    data.clear();

    let job = cluster.submit_script(&[], &format!("cat {data}"));

    wait_for_reason(&cluster, "a", "quarantined", r#"check "data" failed: exit code 1: cat: "#);
    source.set();
    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job), [["node_fault", "succeeded"]]);
    assert_none_charged(&cluster, &job);
    cluster.wait_for_node("a", "ready");
}

#[test]
fn a_check_leaves_no_process_and_is_logged_only_when_it_changes() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (left, broken) = (Note::new(&cluster, "left"), Note::new(&cluster, "broken"));
    let run = format!(
        "sleep 600 & echo $! >> {left}; (setsid sleep 600 & echo $! >> {left}); \
         [ -e {broken} ] && {{ echo ill; exit 1; }}; echo well"
    );
    apply(&cluster, json!({"checks": [{"name": "pulse", "run": run, "every": "1s"}]}));
    cluster.agent("a", &["--cpus", "1"]);
    let runs_again = || {
        let before = left.pids().len();
        wait_for("the check to run again", || left.pids().len() >= before + 6);
    };

    cluster.wait(&cluster.submit_script(&[&array(2)], "false")).exits_with(1);
    runs_again();
    broken.set();
    cluster.wait_for_node("a", "quarantined");
    runs_again();
    broken.clear();

    let log = cluster.wait_for_words(&["node", "logs", "a"], "every check passes again");
    let count = |words: &str| log.matches(words).count();
    assert_eq!([count(r#"check "pulse": well"#), count(r#"check "pulse": ill"#)], [2, 1], "{log}");
    let pids = left.pids();
    wait_for("what the checks started to end", || !pids.iter().any(|pid| process::is_alive(*pid)));
}

#[test]
fn a_frozen_agent_fails_no_check() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (runs, hold) = (Note::new(&cluster, "runs"), Note::new(&cluster, "hold"));
    let run = format!("echo $$ >> {runs}; while [ -e {hold} ]; do sleep 0.1; done");
    apply(&cluster, json!({"checks": [{"name": "slow", "run": run, "every": "1s", "timeout": "10s"}]}));
    let agent = cluster.agent("a", &[]);
    hold.set();
    let before = runs.pids().len();
    wait_for("a run", || runs.pids().len() > before || runs.pids().last().is_some_and(|pid| process::is_alive(*pid)));

    agent.freeze();
    hold.clear();
    // By now the check's timeout is over too.
    cluster.wait_for_node("a", "unreachable");
    agent.thaw();

    let before = runs.pids().len();
    wait_for("more runs", || runs.pids().len() > before + 1);
    assert!(!agent.log().contains("timed out after"), "{}", agent.log());
}
