//! Whose fault a GPU's error is.

use muster_testkit::{Cluster, Launch, wait_for};

use crate::{
    Holds, MUSTER,
    driver::{A100, Driver, LOST},
    listed, verdicts, wait_for_gpus,
};

#[test]
fn one_bad_gpu() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100; 4]);
    let agent = cluster.agent_with("a", driver.launch(&[]));
    let (holds, starts) = (Holds::new(&cluster), cluster.ledger("starts"));
    let (crash, finish) = (cluster.gate("crash"), cluster.gate("finish"));
    // It fails the moment that its GPU does, so only asking the driver then can excuse it.
    let bad = format!("{}; {}; exit 1", crash.wait(), driver.xid_command("79"));
    let script =
        format!("{}; if [ $CUDA_VISIBLE_DEVICES = GPU-2 ]; then {bad}; fi; {}", starts.record(), finish.wait());
    let job = cluster.submit_script(&["--gpus", "1", "--array", "0-23"], &holds.around(100, &script));
    wait_for("every GPU to be taken", || starts.len() == 4);

    crash.open();
    wait_for_gpus(&cluster, "a", "GPU-0 GPU-1 GPU-2! GPU-3");
    cluster.wait_for_tasks(&job, "running", 3);
    agent.restart();
    wait_for("the agent to be back", || agent.log().matches("connected as node").count() == 2);
    finish.open();

    cluster.wait(&job).success();
    holds.assert_none_was_held_more_than_once_over();
    assert_eq!((starts.len(), holds.taken().iter().filter(|gpu| *gpu == "GPU-2").count()), (25, 1));
    let spoiled: Vec<_> = verdicts(&cluster, &job).into_iter().filter(|it| it != "succeeded").collect();
    assert_eq!(spoiled, ["node_fault succeeded"]);
    assert_eq!(cluster.node("a").unwrap()["state"], "ready");
    assert!(cluster.muster(&["events", "--node", "a"]).text().contains("Xid 79"));

    let all = cluster.submit(&["--gpus", "4", "--", "true"]);
    cluster.wait_for_words(&["why", &all], "withdrawn");
    cluster.muster(&["node", "resume", "a"]).success();
    cluster.wait(&all).success();
}

#[test]
fn a_member_that_hangs_on_a_broken_gpu_excuses_its_gang() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100; 2]);
    cluster.agent_with("a", Launch::flags(&["--gpus", "1"]).env("CUDA_VISIBLE_DEVICES", ""));
    cluster.agent_with("b", driver.launch(&[]));
    wait_for_gpus(&cluster, "b", "GPU-0 GPU-1");
    let peer_gives_up = cluster.gate("gives-up");
    let script = format!(
        "[ $MUSTER_ATTEMPT = 1 ] || exit 0; if [ $MUSTER_NODE = b ]; then {}; sleep 1000; fi; {}; exit 1",
        driver.xid_command("79"),
        peer_gives_up.wait()
    );
    let job = cluster.submit_script(&["--nodes", "2", "--gpus", "1"], &script);
    wait_for_gpus(&cluster, "b", "GPU-0! GPU-1");

    peer_gives_up.open();

    cluster.wait(&job).success();
    assert_eq!(verdicts(&cluster, &job), ["node_fault succeeded", "superseded succeeded"]);
    assert!(cluster.muster(&["events", "--job", &job]).text().contains("on node \"b\" failed first: its GPU"));
}

#[test]
fn an_applications_error_is_charged_and_a_contained_one_is_not() {
    let cluster = Cluster::start(MUSTER, &[]);
    let mut driver = Driver::new(&cluster, &[A100]);
    let agent = cluster.agent_with("a", driver.launch(&[]));
    wait_for_gpus(&cluster, "a", "GPU-0");

    let script = format!("{}; exit 1", driver.xid_command("$MUSTER_TASK_INDEX"));
    let own = cluster.submit_script(&["--gpus", "1", "--array", "13,31,43,45,63,68,92", "--brake", "false"], &script);
    cluster.wait(&own).exits_with(1);
    driver.change(0, |card| card.uncorrected_errors = 1);
    let script = format!("[ $MUSTER_ATTEMPT != 1 ] || {{ {}; exit 1; }}", driver.xid_command("94"));
    let spoiled = cluster.submit_script(&["--gpus", "1"], &script);
    cluster.wait(&spoiled).success();

    assert_eq!(verdicts(&cluster, &own), ["failed*"; 7]);
    assert_eq!(verdicts(&cluster, &spoiled), ["node_fault succeeded"]);
    agent.restart();
    cluster.muster(&["run", "--gpus", "1", "--", "false"]).exits_with(1);
    assert_eq!(listed(&cluster, "a"), "GPU-0");
}

#[test]
fn every_hardware_error_withdraws_its_gpu_alone() {
    let cluster = Cluster::start(MUSTER, &[]);
    let mut driver = Driver::new(&cluster, &[A100; 12]);
    cluster.agent_with("a", driver.launch(&[]));
    let with_working = |working: &[usize]| {
        let word = |number| format!("GPU-{number}{}", if working.contains(&number) { "" } else { "!" });
        (0..12).map(word).collect::<Vec<_>>().join(" ")
    };
    wait_for_gpus(&cluster, "a", &with_working(&Vec::from_iter(0..12)));

    for (number, code) in [48, 62, 64, 74, 79, 95, 119, 120, 140].into_iter().enumerate() {
        driver.report_xid(number, code);
    }
    driver.change(9, |card| card.status = LOST);
    driver.change(10, |card| card.is_unlisted = true);
    wait_for_gpus(&cluster, "a", &with_working(&[11]));

    cluster.muster(&["node", "resume", "a"]).success();
    wait_for_gpus(&cluster, "a", &with_working(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 11]));
}

#[test]
fn an_error_while_no_agent_watched_is_found_by_its_counter() {
    let cluster = Cluster::start(MUSTER, &[]);
    let mut driver = Driver::new(&cluster, &[A100; 2]);
    let agent = cluster.agent_with("a", driver.launch(&[]));
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; {}; [ $CUDA_VISIBLE_DEVICES != GPU-0 ]", starts.record(), gate.wait());
    let job = cluster.submit_script(&["--gpus", "1"], &script);
    wait_for("the task to start", || starts.len() == 1);

    agent.kill();
    driver.change(0, |card| card.uncorrected_errors = 2);
    gate.open();
    agent.start();

    cluster.wait(&job).success();
    assert_eq!(verdicts(&cluster, &job), ["node_fault succeeded"]);
    assert_eq!(listed(&cluster, "a"), "GPU-0! GPU-1");
    cluster.muster(&["node", "resume", "a"]).success();
    wait_for_gpus(&cluster, "a", "GPU-0 GPU-1");
    agent.restart();
    cluster.muster(&["run", "--gpus", "2", "--", "false"]).exits_with(1);
    assert_eq!(listed(&cluster, "a"), "GPU-0 GPU-1");
}
