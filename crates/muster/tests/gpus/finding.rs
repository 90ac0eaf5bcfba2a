//! Which GPUs a node offers.

use std::fs;

use muster_testkit::{Cluster, Launch, json, wait_for};

use crate::{
    MUSTER,
    driver::{A100, Driver},
    listed, wait_for_gpus,
};

#[test]
fn agents_share_a_machine_and_may_declare_more_or_fewer() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100; 3]);
    let visible = |list, flags: &[&str]| driver.launch(flags).env("CUDA_VISIBLE_DEVICES", list);

    for (name, launch, expected) in [
        ("listed", visible("2,GPU-1", &[]), "GPU-2 GPU-1"),
        ("more", visible("0", &["--gpus", "2"]), "GPU-0 3"),
        ("fewer", driver.launch(&[]).env("MUSTER_AGENT_GPUS", "1"), "GPU-0"),
        ("none", visible("", &[]), ""),
        ("zero", driver.launch(&["--gpus", "0"]), ""),
    ] {
        cluster.agent_with(name, launch);
        wait_for_gpus(&cluster, name, expected);
    }

    assert_eq!(cluster.processes_of("gpu-watcher").len(), 3);
    for count in ["65", "-1", "0.5"] {
        let refusal = cluster.muster(&["agent", "--gpus", count]).exits_with(2).errors();
        assert!(refusal.contains("--gpus"), "{refusal}");
    }
}

#[test]
fn a_driver_that_a_step_installs_is_found_before_any_task_starts() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (driver, gate) = (Driver::new(&cluster, &[A100; 2]), cluster.gate("go"));
    // In the place of any real one.
    fs::rename(driver.library(), driver.file("package")).unwrap();
    fs::write(driver.library(), "no library").unwrap();
    let wait = gate.wait().replace("$MUSTER_TASK_INDEX", "all");
    let install = format!("{wait}; mv {} {}", driver.file("package"), driver.library());
    let pool = json!({"name": "default", "prepare": [{"name": "driver", "run": install}]});
    cluster.apply_pool(pool).success();
    cluster.spawn_agent("a", driver.launch(&["--gpus", "2"]));
    let job = cluster.submit_script(&["--gpus", "2"], "printf $CUDA_VISIBLE_DEVICES");
    wait_for_gpus(&cluster, "a", "0 1");
    wait_for("no watcher to be left", || cluster.processes_of("gpu-watcher").is_empty());

    gate.open();

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "GPU-0,GPU-1");
}

#[test]
fn a_driver_that_loads_late_is_found_when_it_does() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100]);
    fs::write(driver.file("broken"), "").unwrap();
    let agent = cluster.agent_with("a", driver.launch(&[]));
    wait_for("the cause to be logged", || agent.log().contains("the driver is not loaded"));
    assert_eq!(listed(&cluster, "a"), "");

    fs::remove_file(driver.file("broken")).unwrap();

    wait_for_gpus(&cluster, "a", "GPU-0");
    assert_eq!(agent.log().matches("the driver is not loaded").count(), 1);
}

#[test]
fn a_shape_gives_its_machines_their_gpus_but_not_on_docker() {
    let cluster = Cluster::new(MUSTER);
    cluster.start_server(Launch::default().env("CUDA_VISIBLE_DEVICES", ""));
    let apply = |provider| {
        let pool = json!({"name": "p", "provider": provider, "node": {"cpus": 1, "gpus": 2}, "max": 1});
        cluster.apply_pool(pool)
    };

    let refusal = apply(json!({"type": "docker", "image": "localhost/none"})).exits_with(2).errors();
    apply(json!({"type": "local"})).success();

    assert!(refusal.contains("the same GPUs"), "{refusal}");
    let ran = cluster.muster(&["run", "--gpus", "2", "--command", "printf $CUDA_VISIBLE_DEVICES$MUSTER_AGENT_GPUS"]);
    assert_eq!(ran.success().text(), "0,1");
}
