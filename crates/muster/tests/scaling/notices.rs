//! Machines that are about to be taken away.

use muster_testkit::{Cluster, Launch, Signal, Work, is_root, json, process, require, wait_for, wait_for_some};

use crate::{MUSTER, cloud::Cloud};

#[test]
fn spot_notice() {
    let cloud = Cloud::start();
    cloud.apply(json!({"max": 2, "node": {"cpus": 1, "spot": true}}));
    let (starts, told, saving) = (cloud.ledger("starts"), cloud.ledger("told"), cloud.gate("saving"));
    let script = format!(
        "save() {{ {}; {}; seq 5000; echo saved; exit 0; }}; trap save TERM; {}; \
         while [ $MUSTER_ATTEMPT = 1 ]; do sleep 0.1; done",
        told.record(),
        saving.wait(),
        starts.record()
    );
    let job = cloud.submit_script(&["--grace", "5m"], &script);
    let noticed = wait_for_some("the task", || starts.starts().pop()).node;

    // As a script would send it that goes by the program's name.
    for pid in cloud.processes_on(&noticed, "keeper").into_iter().chain([cloud.agent_pid(&noticed)]) {
        assert!(process::signal(pid, Signal::USR1));
    }

    wait_for("SIGTERM, and a replacement beside the machine", || told.len() == 1 && cloud.machines().len() == 2);
    assert!(cloud.asked("terminate").is_empty());
    saving.open();
    cloud.wait(&job).success();
    assert_eq!(cloud.outcomes(&job), [["preempted", "succeeded"]]);
    assert_eq!(cloud.tasks(&job)[0]["attempts"][0]["charged"], false);
    assert_ne!(starts.starts()[1].node, noticed);
    assert!(cloud.muster(&["logs", &job, "--task", "0", "--attempt", "1"]).text().ends_with("5000\nsaved\n"));
    wait_for("the machine to be deleted", || !cloud.machines().contains(&noticed));
    assert!(cloud.muster(&["node", "logs", &noticed]).text().contains("SIGUSR1"));
}

#[test]
fn a_notice_passes_through_pid_1() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    let init = cluster.agent_with("a", Launch::default().in_pid_namespace());
    let work = Work::submit(&cluster, "work", 1, &[]);
    work.wait_until_running();

    init.signal(Signal::USR1);

    wait_for("the task to be stopped", || cluster.outcomes(&work.job) == [["preempted"]]);
    cluster.wait_for_words(&["node", "show", "a"], "about to be taken away");
    assert!(init.is_running() && !init.log().contains("started again"), "{}", init.log());
}

#[test]
fn a_step_outlives_a_stray_notice() {
    let cloud = Cloud::start();
    let (runs, gate) = (cloud.work().join("runs"), cloud.work().join("gate"));
    let step = format!("echo $PPID >> {}; until [ -e {} ]; do sleep 0.1; done", runs.display(), gate.display());
    cloud.apply(json!({"min": 1, "prepare": [step]}));
    let runs = || std::fs::read_to_string(&runs).unwrap_or_default();
    let errand = wait_for_some("the step", || runs().strip_suffix('\n')?.parse().ok());

    assert!(process::signal(errand, Signal::USR1));
    cloud.write("gate", "");

    cloud.wait_for_node(&cloud.asked("launch")[0], "ready");
    assert_eq!(runs().lines().count(), 1);
}
