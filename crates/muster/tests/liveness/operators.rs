//! What an operator does to a node, and sees of it.

use muster_testkit::{Cluster, process, wait_for};

use crate::{
    GENEROUS, MUSTER, SHORT,
    scene::{HeldJob, wait_for_end, wait_for_events},
};

fn listed(cluster: &Cluster) -> Vec<String> {
    let nodes = cluster.json(&["node", "list"]);
    nodes.as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn drain() {
    let cluster = Cluster::start(MUSTER, GENEROUS);
    cluster.agent("a", &["--cpus", "3"]);
    let running = HeldJob::start(&cluster, "running", 2, &[]);

    cluster.muster(&["node", "drain", "a"]).success();
    let later = HeldJob::submit(&cluster, "later", 1, &[]);
    assert_eq!(cluster.node("a").unwrap()["state"], "draining");
    running.finish_unharmed();
    cluster.wait_for_node("a", "drained");
    cluster.restart_server();
    cluster.server().wait_to_log(r#"node "a" connected"#);
    assert_eq!(cluster.node("a").unwrap()["state"], "drained");
    assert!(later.ledger.is_empty());

    cluster.muster(&["node", "resume", "a"]).success();
    later.finish_unharmed();
}

#[test]
fn drain_by_removal() {
    const REFUSAL: &str = "the server refused this agent";
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let agent = cluster.agent("a", &["--cpus", "2"]);
    let job = HeldJob::start(&cluster, "held", 2, &[]);
    cluster.wait_for_words(&["node", "logs", "a"], r#"connected as node "a""#);
    cluster.agent("b", &["--cpus", "2"]);

    cluster.muster(&["node", "remove", "a"]).success();

    job.starts_on("a").iter().for_each(wait_for_end);
    job.wait_for_starts(4);
    job.finish();
    assert_eq!(cluster.outcomes(&job.id), [["preempted", "succeeded"]; 2]);
    wait_for("the node to leave the list", || listed(&cluster) == ["b"]);
    agent.wait_to_log(REFUSAL);

    cluster.restart_server();
    agent.restart();
    agent.wait_to_log(REFUSAL);
    assert_eq!(listed(&cluster), ["b"]);
    assert_eq!(cluster.node("a").unwrap()["removed"], true);
    agent.kill();
    cluster.wait_for_words(&["node", "logs", "a"], r#"connected as node "a""#);
}

#[test]
fn removing_a_silent_node_frees_the_tasks_that_wait_for_proof() {
    let cluster = Cluster::start(MUSTER, SHORT);
    let agent = cluster.agent("a", &["--cpus", "1"]);
    let job = HeldJob::start(&cluster, "held", 1, &["--lost-after", "never"]);
    let first = job.ledger.starts().remove(0);
    cluster.agent("b", &["--cpus", "1"]);

    agent.freeze();
    cluster.muster(&["node", "remove", "a"]).success();
    job.wait_for_starts(2);

    // The operator was wrong, and the node learns of its removal when it wakes.
    assert!(process::is_alive(first.pid));
    agent.thaw();
    wait_for_end(&first);
    job.finish();
    assert_eq!(cluster.outcomes(&job.id), [["lost", "succeeded"]]);
}

#[test]
fn every_change_of_a_nodes_state_is_an_event_with_its_cause() {
    let cluster = Cluster::start(MUSTER, SHORT);
    let agent = cluster.agent("a", &["--cpus", "1"]);
    let job = HeldJob::start(&cluster, "held", 1, &[]);
    let steer = |verb| cluster.muster(&["node", verb, "a"]).success();

    steer("drain");
    job.finish();
    cluster.wait_for_node("a", "drained");
    steer("resume");
    agent.freeze();
    cluster.wait_for_node("a", "lost");
    agent.thaw();
    cluster.wait_for_node("a", "ready");
    steer("remove");
    wait_for_events(&cluster, "node_removed", 1);

    let events = cluster.json(&["events", "--node", "a"]);
    // A busy machine may add a moment of being unreachable anywhere.
    let mut rest = events.as_array().unwrap().iter();
    for (kind, cause) in [
        ("node_joined", "joined pool"),
        ("node_draining", "admin drained it"),
        ("node_drained", "its last task has ended"),
        ("node_ready", "admin resumed it"),
        ("node_unreachable", "silent for"),
        ("node_lost", "silent for"),
        ("node_ready", "in contact again"),
        ("node_terminating", "admin removed it"),
        ("node_removed", "removed by admin"),
    ] {
        let found = rest.any(|event| event["kind"] == kind && event["message"].as_str().unwrap().contains(cause));
        assert!(found, "no {kind} with {cause:?} in its place in {events:#}");
    }
}
