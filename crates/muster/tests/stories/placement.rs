//! Where tasks run, in what order, and how many at once.

use std::collections::BTreeSet;

use muster_testkit::{Cluster, wait_for};

use crate::{MUSTER, one_node};

#[test]
fn tasks_run_only_where_they_fit() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("wide", &["--cpus", "8", "--memory", "1GiB", "--label", "disk=hdd"]);
    cluster.agent("deep", &["--cpus", "2", "--memory", "64GiB", "--label", "zone=a"]);
    cluster.agent("fast", &["--cpus", "2", "--memory", "1GiB", "--label", "disk=ssd", "--label", "zone=a"]);
    cluster.agent("cheap", &["--cpus", "2", "--memory", "1GiB", "--pool", "spot"]);

    for (needs, node) in [
        (&["--cpus", "4"][..], "wide"),
        (&["--memory", "8GiB"], "deep"),
        (&["--label", "disk=ssd", "--label", "zone=a"], "fast"),
        (&["--pool", "spot"], "cheap"),
    ] {
        let ran = cluster.muster(&[&["run", "--array", "1-12", "--command", "echo $MUSTER_NODE"], needs].concat());
        assert_eq!(ran.success().text(), format!("{node}\n").repeat(12), "{needs:?}");
    }
}

#[test]
fn a_job_that_fits_nowhere_says_so_and_waits_for_its_node() {
    let cluster = one_node(1);
    let large = cluster.submit(&["--cpus", "16", "--priority", "9", "--", "true"]);

    cluster.muster(&["run", "--", "true"]).success();
    let shown = cluster.job(&large);
    assert!(shown["state"] == "pending" && shown["reason"].to_string().contains("16"), "{shown}");

    cluster.agent("large", &["--cpus", "16"]);
    cluster.wait(&large).success();
}

/// Lets a job's tasks end one by one, and checks that exactly `at_once` run at a time.
fn assert_runs_at_once(cluster: &Cluster, flags: &[&str], at_once: usize) {
    const TASKS: usize = 8;
    let name = flags.concat();
    let (ledger, gate) = (cluster.ledger(&name), cluster.gate(&name));
    let job =
        cluster.submit_script(&[flags, &["--array", "0-7"]].concat(), &format!("{}; {}", ledger.record(), gate.wait()));
    for ended in 0..TASKS {
        let started = TASKS.min(ended + at_once);
        cluster.wait_for_tasks(&job, "succeeded", ended as u64);
        cluster.wait_for_tasks(&job, "running", (started - ended) as u64);
        wait_for("the next task to start", || ledger.len() >= started);
        assert_eq!(ledger.len(), started, "{flags:?}");
        gate.open_for(ledger.starts()[ended].index);
    }
    cluster.wait(&job).success();
    ledger.assert_once_each(TASKS);
}

#[test]
fn a_node_runs_as_much_as_its_cpus_and_memory_hold() {
    let cluster = one_node(3);

    assert_runs_at_once(&cluster, &["--cpus", "0.5"], 6);
    assert_runs_at_once(&cluster, &["--cpus", "2"], 1);
    assert_runs_at_once(&cluster, &["--memory", "1.5GiB"], 2);
}

#[test]
fn max_parallel_holds_over_all_nodes() {
    let cluster = one_node(2);
    cluster.agent("b", &["--cpus", "4"]);

    assert_runs_at_once(&cluster, &["--max-parallel", "3"], 3);
}

#[test]
fn higher_priority_runs_first_and_then_the_older_job() {
    let cluster = Cluster::start(MUSTER, &[]);
    let ledger = cluster.ledger("starts");
    let [low, older, high, younger] = ["-1", "0", "5", "0"]
        .map(|priority| cluster.submit_script(&["--array", "0-2", "--priority", priority], &ledger.record()));

    cluster.agent("a", &["--cpus", "1"]);

    wait_for("every task to start", || ledger.len() == 12);
    let mut order: Vec<_> = ledger.starts().into_iter().map(|start| start.job).collect();
    order.dedup();
    assert_eq!(order, [high, older, younger, low]);
}

#[test]
fn an_urgent_job_overtakes_tasks_that_are_queued_on_the_node() {
    let cluster = one_node(1);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let slow = cluster.submit_script(&["--array", "0-9"], &format!("{}; {}", ledger.record(), gate.wait()));
    wait_for("the first task to start", || ledger.len() == 1);

    let urgent = cluster.submit_script(&["--priority", "1"], &ledger.record());
    wait_for("the node to give back its queue", || {
        cluster.node("a").is_some_and(|node| node["queued"].as_u64() <= Some(1))
    });
    gate.open();

    cluster.wait(&slow).success();
    assert_eq!(ledger.starts()[1].job, urgent);
}

#[test]
fn a_node_that_joins_late_gets_a_share() {
    let cluster = one_node(1);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let job = cluster.submit_script(&["--array", "0-1"], &format!("{}; {}", ledger.record(), gate.wait()));
    wait_for("the first task to start", || ledger.len() == 1);

    cluster.agent("b", &["--cpus", "1"]);

    wait_for("the second task to start", || ledger.len() == 2);
    gate.open();
    cluster.wait(&job).success();
    assert_eq!(ledger.starts().into_iter().map(|start| start.node).collect::<BTreeSet<_>>().len(), 2);
    ledger.assert_once_each(2);
}

#[test]
fn a_job_waits_for_those_in_after_and_is_canceled_if_one_fails() {
    let cluster = one_node(4);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let [good, bad] = [0, 1].map(|code| cluster.submit_script(&[], &format!("{}; exit {code}", gate.wait())));
    let next = cluster.submit_script(&["--after", &good], &ledger.record());
    let doomed = cluster.submit_script(&["--after", &good, "--after", &bad], &ledger.record());
    cluster.muster(&["run", "--", "true"]).success();
    assert!(ledger.is_empty());

    gate.open();

    cluster.wait(&next).success();
    cluster.wait(&doomed).exits_with(1);
    assert_eq!(cluster.job(&doomed)["state"], "canceled");
    assert_eq!(ledger.starts().into_iter().map(|start| start.job).collect::<Vec<_>>(), [next]);
}
