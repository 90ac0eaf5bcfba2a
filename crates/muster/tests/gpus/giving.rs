//! Which GPUs a task gets, and what the command line shows of them.

use muster_testkit::{Cluster, wait_for};

use crate::{
    Holds, MUSTER,
    driver::{A100, Driver},
};

#[test]
fn each_task_sees_only_its_own_gpus_of_its_model() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100, "NVIDIA A10", A100, "NVIDIA H100 80GB HBM3"]);
    cluster.agent_with("a", driver.launch(&[]).env("CUDA_VISIBLE_DEVICES", "0,1,2,3"));
    let seen = |flags: &[&str]| {
        let script = ["run", "--command", "printf %s ${CUDA_VISIBLE_DEVICES-unset}"];
        cluster.muster(&[&script, flags].concat()).success().text()
    };

    assert!(cluster.muster(&["events"]).text().contains("joined pool \"default\" with 16 CPUs, 4 GPUs"));
    assert_eq!(seen(&[]), "");
    assert_eq!(seen(&["--gpus", "4"]), "GPU-0,GPU-1,GPU-2,GPU-3");
    assert_eq!(seen(&["--gpus", "2", "--gpu-model", "a100"]), "GPU-0,GPU-2");
    assert_eq!(seen(&["--gpus", "0.5", "--gpu-model", "A10"]), "GPU-1");

    let hopeless = cluster.submit(&["--gpus", "2", "--gpu-model", "H100", "--", "true"]);
    cluster.wait_for_words(&["why", &hopeless], "H100");
    assert_eq!(cluster.job(&hopeless)["state"], "pending");
}

#[test]
fn parts_are_packed_and_leave_whole_gpus_free() {
    let cluster = Cluster::start(MUSTER, &[]);
    let driver = Driver::new(&cluster, &[A100; 2]);
    cluster.agent_with("a", driver.launch(&[]));
    let (holds, gate) = (Holds::new(&cluster), cluster.gate("go"));
    let parts = cluster.submit_script(&["--gpus", "0.3", "--array", "1-3"], &holds.around(30, &gate.wait()));
    wait_for("the parts to start", || holds.taken().len() == 3);
    let whole = cluster.submit_script(&["--gpus", "1", "--array", "1-3"], &holds.around(100, &gate.wait()));
    let more = cluster.submit_script(&["--gpus", "0.3", "--array", "1-20"], &holds.around(30, "true"));

    wait_for("a whole one to start", || holds.taken().len() >= 4);
    assert_eq!(holds.taken(), ["GPU-0", "GPU-0", "GPU-0", "GPU-1"]);
    gate.open();

    for job in [parts, whole, more] {
        cluster.wait(&job).success();
    }
    holds.assert_none_was_held_more_than_once_over();
}

#[test]
fn use_and_memory_are_shown_also_by_a_server_that_started_again() {
    let cluster = Cluster::start(MUSTER, &[]);
    let mut driver = Driver::new(&cluster, &[A100; 3]);
    driver.change(2, |card| card.has_failed_to_remap = true);
    cluster.agent_with("a", driver.launch(&[]));
    let job = cluster.submit_script(&["--gpus", "0.25"], &cluster.gate("go").wait());
    cluster.wait_for_tasks(&job, "running", 1);

    driver.change(0, |card| (card.busy_percent, card.used_mib) = (87, 10 << 10));

    let reading = format!("GPU-0 ({A100}): 0.25 given out, 87% busy, 10 GiB of 80 GiB used");
    cluster.wait_for_words(&["node", "show", "a"], &reading);
    let fault = format!("GPU-2 ({A100}): withdrawn for a failure to remap bad memory");
    cluster.wait_for_words(&["node", "show", "a"], &fault);
    cluster.wait_for_words(&["node", "list"], "0.25/2");
    cluster.wait_for_words(&["status"], "0.25 of 2 in use");
    cluster.wait_for_words(&["status"], "node a has withdrawn 1 GPU");
    let dry_run = ["submit", "--dry-run", "--gpus", "2", "--gpu-model", "A100", "--", "true"];
    cluster.wait_for_words(&dry_run, "GPU model: A100");
    cluster.restart_server();
    cluster.wait_for_words(&["node", "show", "a"], &reading);
}
