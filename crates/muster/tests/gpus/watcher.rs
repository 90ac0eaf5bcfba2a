//! The agent shares no fate with the driver.

use std::{fs, path::Path};

use muster_testkit::{Cluster, Signal, process, wait_for};

use crate::{
    MUSTER,
    driver::{A100, Driver},
    listed, verdicts, wait_for_gpus,
};

#[test]
fn a_hung_driver_or_a_crashed_watcher_stops_nothing() {
    let cluster = Cluster::start(MUSTER, &["--lost-after", "9s"]);
    let mut driver = Driver::new(&cluster, &[A100; 3]);
    let agent = cluster.agent_with("a", driver.launch(&[]));
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let job = cluster.submit_script(&["--gpus", "1"], &format!("{}; {}", starts.record(), gate.wait()));
    wait_for("the task to start", || starts.len() == 1);
    let hung = cluster.processes_of("gpu-watcher")[0];

    fs::write(driver.file("hang"), "").unwrap();
    wait_for("a call to hang", || Path::new(&driver.file("hung")).exists());
    fs::remove_file(driver.file("hang")).unwrap();
    driver.report_xid(2, 119);
    wait_for_gpus(&cluster, "a", "GPU-0 GPU-1 GPU-2!");
    cluster.muster(&["run", "--gpus", "1", "--", "true"]).success();
    cluster.muster(&["run", "--gpus", "1", "--", "false"]).exits_with(1);
    wait_for("the hang to be logged", || agent.log().contains("no answer from the driver"));

    wait_for("a new watcher", || !process::is_alive(hung) && cluster.processes_of("gpu-watcher").len() == 1);
    process::signal(cluster.processes_of("gpu-watcher")[0], Signal::KILL);
    wait_for("its end to be logged", || agent.log().contains("the GPU watcher ended with signal: 9"));
    driver.change(1, |card| card.has_failed_to_remap = true);
    wait_for_gpus(&cluster, "a", "GPU-0 GPU-1! GPU-2!");

    gate.open();
    cluster.wait(&job).success();
    assert_eq!((starts.len(), verdicts(&cluster, &job)), (1, vec!["succeeded".to_owned()]));
}

#[test]
fn a_node_joins_though_its_driver_hangs_and_its_watcher_dies_with_it() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100]);
    fs::write(driver.file("hang"), "").unwrap();

    let agent = cluster.agent_with("a", driver.launch(&["--gpus", "1"]));

    cluster.muster(&["run", "--", "true"]).success();
    assert_eq!((listed(&cluster, "a").as_str(), cluster.processes_of("gpu-watcher").len()), ("", 1));
    agent.kill();
    wait_for("the watcher to end", || cluster.processes_of("gpu-watcher").is_empty());

    fs::remove_file(driver.file("hang")).unwrap();
    agent.start();
    wait_for_gpus(&cluster, "a", "GPU-0");
}
