//! Partitions. Packets are dropped, and nobody is told.

use std::thread;

use muster_testkit::{Direction, Network, process, require_root_and, wait_for, wait_for_some};

use crate::{
    GENEROUS, MUSTER, SHORT, SHORT_LOST_AFTER,
    scene::{HeldJob, assert_no_event, assert_takes_work, attempts, wait_for_end, wait_for_events, wait_for_outcomes},
};

const CUT_NODE: &[&str] = &["--cpus", "2", "--label", "node=cut"];

#[test]
fn half_open() {
    require_root_and!(Network::PROGRAMS);
    let (network, cluster) = Network::with_server(MUSTER, GENEROUS);
    let machine = network.machine();
    let agent = cluster.agent_with("cut", machine.launch(CUT_NODE));
    let job = HeldJob::start(&cluster, "held", 2, &[]);

    machine.cut_open_connections();
    job.end(&job.ledger.starts()[0]);

    agent.wait_to_log("nothing was heard from the server");
    cluster.server().wait_to_log("again, in place of a link that was still open");
    job.finish_unharmed();
    assert_no_event(&cluster, "node_lost");
}

#[test]
fn short_cut() {
    require_root_and!(Network::PROGRAMS);
    let (network, cluster) = Network::with_server(MUSTER, GENEROUS);
    let cuts = [("mute", Direction::ToServer), ("deaf", Direction::ToAgent), ("both", Direction::Both)];
    let machines = cuts.map(|(name, _)| {
        let machine = network.machine();
        cluster.agent_with(name, machine.launch(&["--cpus", "2", "--label", &format!("node={name}")]));
        machine
    });
    let job = HeldJob::start(&cluster, "held", 6, &[]);
    // They have room for second copies, and keep this from being a mass silence.
    for spare in ["x", "y", "z"] {
        cluster.agent(spare, &["--cpus", "2"]);
    }

    for ((name, direction), machine) in cuts.iter().zip(&machines) {
        machine.cut(*direction);
        job.end(&job.starts_on(name)[0]);
    }
    cuts.iter().for_each(|(name, _)| cluster.wait_for_node(name, "unreachable"));
    let tasks = cluster.job(&job.id)["tasks"].clone();
    assert!(tasks["pending"] == 0 && tasks["running"].as_u64() >= Some(3), "{tasks}");
    machines.iter().for_each(|machine| machine.heal());

    job.finish_unharmed();
    cuts.iter().for_each(|(name, _)| assert_takes_work(&cluster, name));
    assert_no_event(&cluster, "node_lost");
    assert_no_event(&cluster, "network_suspected");
}

#[test]
fn long_cut() {
    require_root_and!(Network::PROGRAMS);
    let (network, cluster) = Network::with_server(MUSTER, SHORT);
    let machine = network.machine();
    cluster.agent_with("cut", machine.launch(CUT_NODE));
    let (ledger, gates) = (cluster.ledger("starts"), [cluster.gate("first"), cluster.gate("second")]);
    let waits = format!("if [ $MUSTER_ATTEMPT = 1 ]; then {}; else {}; fi", gates[0].wait(), gates[1].wait());
    let job = cluster.submit_script(&["--array", "0-1"], &format!("{}; {waits}; echo $MUSTER_NODE", ledger.record()));
    cluster.wait_for_tasks(&job, "running", 2);
    cluster.agent("spare", &["--cpus", "2"]);
    let start = |index, node: &str| {
        let find = || ledger.starts().into_iter().find(|start| start.index == index && start.node == node);
        wait_for_some("a start", find)
    };

    machine.cut(Direction::Both);
    cluster.wait_for_node("cut", "lost");
    (0..2).for_each(|index| wait_for_outcomes(&cluster, &job, index, &["lost", "running"]));
    gates[1].open_for(0);
    cluster.wait_for_tasks(&job, "succeeded", 1);
    assert!((0..2).all(|index| process::is_alive(start(index, "cut").pid)), "a node that is cut off stops nothing");
    let younger = start(1, "spare");
    machine.heal();

    // Task 0 has its result, so its old copy is stopped. Of the two copies of task 1, the younger is.
    wait_for_end(&start(0, "cut"));
    wait_for_end(&younger);
    gates[0].open();
    cluster.wait(&job).success();
    wait_for_outcomes(&cluster, &job, 0, &["superseded", "succeeded"]);
    wait_for_outcomes(&cluster, &job, 1, &["succeeded", "superseded"]);
    assert_eq!(ledger.counts(2), [2, 2]);
    assert_eq!(cluster.muster(&["logs", &job]).success().text(), "spare\ncut\n");
    cluster.assert_uncharged(&job);
    assert_takes_work(&cluster, "cut");
}

#[test]
fn long_cut_with_lost_after_never() {
    require_root_and!(Network::PROGRAMS);
    let (network, cluster) = Network::with_server(MUSTER, SHORT);
    let machine = network.machine();
    cluster.agent_with("cut", machine.launch(CUT_NODE));
    let patient = HeldJob::start(&cluster, "patient", 1, &["--lost-after", "never"]);
    let witness = HeldJob::start(&cluster, "witness", 1, &["--lost-after", "8s"]);
    cluster.agent("spare", &["--cpus", "2"]);

    machine.cut(Direction::Both);
    witness.wait_for_starts(2);

    assert_eq!(cluster.node("cut").unwrap()["state"], "lost");
    patient.assert_running(1);
    patient.end(&patient.ledger.starts()[0]);
    machine.heal();
    patient.finish_unharmed();
}

#[test]
fn long_cut_with_on_node_fault_fail() {
    require_root_and!(Network::PROGRAMS);
    let (network, cluster) = Network::with_server(MUSTER, SHORT);
    let machine = network.machine();
    cluster.agent_with("cut", machine.launch(CUT_NODE));
    let job = HeldJob::start(&cluster, "held", 1, &["--on-node-fault", "fail", "--retries", "3"]);
    cluster.agent("spare", &["--cpus", "2"]);

    machine.cut(Direction::Both);
    cluster.wait(&job.id).exits_with(1);
    let reason = cluster.job(&job.id)["reason"].to_string();
    assert!(reason.contains("its node was silent") && reason.contains("on_node_fault"), "{reason}");
    machine.heal();

    // The only copy is healthy, so nothing stops it. But the task's first end is final.
    assert_takes_work(&cluster, "cut");
    assert!(process::is_alive(job.ledger.starts()[0].pid));
    job.gate.open();
    wait_for("its result to arrive", || attempts(&cluster, &job.id, 0)[0]["exit_code"] == 0);
    job.ledger.assert_once_each(1);
    assert_eq!(cluster.job(&job.id)["state"], "failed");
}

#[test]
fn mass_silence() {
    require_root_and!(Network::PROGRAMS);
    let (network, cluster) = Network::with_server(MUSTER, SHORT);
    // One cable, so that they fall silent together however slowly the test runs.
    let rack = network.machine();
    let names = ["a", "b", "c"];
    for name in names {
        cluster.agent_with(name, rack.launch(&["--cpus", "1"]));
    }
    let job = HeldJob::start(&cluster, "held", 3, &[]);
    cluster.agent("spare", &["--cpus", "3"]);

    rack.cut(Direction::Both);
    wait_for_events(&cluster, "network_suspected", 1);
    thread::sleep(SHORT_LOST_AFTER * 3);
    job.assert_running(3);
    rack.heal();

    names.iter().for_each(|name| cluster.wait_for_node(name, "ready"));
    job.finish_unharmed();
    assert_no_event(&cluster, "node_lost");
}
