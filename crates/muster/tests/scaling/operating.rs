//! What an operator sees of a pool that starts its own machines.

use std::time::{Duration, Instant};

use muster_testkit::{Cluster, Signal, Work, json, process, wait_for, wait_for_some};

use crate::{
    MUSTER,
    cloud::{Act, Cloud},
};

#[test]
fn cost() {
    let cloud = Cloud::start();
    // One a second, of which a task takes half.
    cloud.apply(json!({"max": 1, "idle_timeout": "1s", "price": 3600, "node": {"cpus": 2}}));
    let began = Instant::now();
    let work = Work::submit(&cloud, "work", 1, &[]);
    work.wait_until_running();
    let running = Instant::now();
    let of_job = || cloud.job(&work.job)["cost"].as_f64().unwrap_or_default();
    let of_pool = || cloud.json(&["pool", "show", "cloud"])["cost"].as_f64().unwrap();

    wait_for("the running task to cost something", || of_job() >= 1.0);
    let ran = running.elapsed().as_secs_f64();
    work.ends_undisturbed(&cloud);
    let ended = began.elapsed().as_secs_f64();
    cloud.wait_until_empty();

    let (job, pool) = (of_job(), of_pool());
    assert!((ran / 2.0..=ended / 2.0).contains(&job), "{job} for {ran} to {ended} s");
    assert!((job * 2.0..=began.elapsed().as_secs_f64()).contains(&pool), "{pool} beside {job}");
    cloud.restart_server();
    assert_eq!((of_job(), of_pool()), (job, pool));
    for (command, cost) in [("job show 1", job), ("pool show cloud", pool), ("pool list", pool), ("status", pool)] {
        let shown = cloud.muster(&command.split(' ').collect::<Vec<_>>()).success().text();
        assert!(shown.contains(&format!("{cost:.2}")), "{shown}");
    }
}

#[test]
fn apply_checks_the_provider_first() {
    let cloud = Cloud::start();
    let missing =
        cloud.try_apply(json!({"min": 1, "provider": {"type": "command", "program": "./typo"}})).exits_with(2);
    assert!(missing.errors().contains("cloud/typo"), "{missing:?}");
    cloud.on("list", |_| Act::refuse("auth", "the key has expired"));
    assert!(cloud.try_apply(json!({"min": 1})).exits_with(2).errors().contains("the key has expired"));
    assert_eq!(cloud.json(&["pool", "list"]), json!([]));

    cloud.mend();
    let applied = cloud.try_apply(json!({"min": 1})).success();
    assert!(applied.errors().contains("warning: the server listens only on"), "{applied:?}");
    cloud.wait_for_words(&["status"], "it wants 1 machine and has 1");
    let file = cloud.write("shown.json", cloud.json(&["pool", "show", "cloud"])["spec"].to_string());
    assert_eq!(cloud.muster(&["pool", "apply", "-f", &file]).success().text(), "pool cloud is unchanged\n");
    let moved = cloud.try_apply(json!({"min": 1, "provider": {"type": "local"}})).exits_with(2);
    assert!(moved.errors().contains("has machines"), "{moved:?}");
}

#[test]
fn run_is_quiet_while_a_machine_boots() {
    let cloud = Cloud::start();
    cloud.on("launch", |_| Act::Hold);
    cloud.apply(json!({"max": 1}));
    let run = cloud.muster_in_background(&["run", "--", "echo", "hello"]);
    cloud.wait_for_calls("launch", 1);
    assert_eq!(cloud.nodes_in("provisioning").len(), 1);

    // Longer than `run` bears any other wait in silence.
    cloud.wait_for_calls("list", cloud.calls("list").len() + 20);
    cloud.mend();

    let run = run.finish().success();
    assert_eq!((run.text().as_str(), run.errors().as_str()), ("hello\n", ""));
}

#[test]
fn a_local_cluster_stays_for_its_machines_and_finds_them_after_a_crash() {
    let cluster = Cluster::new(MUSTER);
    let muster =
        |words: &[&str]| cluster.spawn(cluster.command(words).env("MUSTER_LOCAL_IDLE", "200ms")).finish().success();
    let file = cluster.write("pool.yaml", "name: near\nprovider: {type: local}\nmin: 1");
    muster(&["pool", "apply", "-f", &file]);
    let node = || muster(&["run", "--pool", "near", "--command", "echo $MUSTER_NODE"]).text();
    let first = node();

    let (pid, since) = (cluster.local_pid().unwrap(), Instant::now());
    wait_for("ten times its idle time", || since.elapsed() > Duration::from_secs(2));
    assert!(process::is_alive(pid) && process::signal(pid, Signal::KILL));
    wait_for("its end", || !process::is_alive(pid));

    assert_eq!(node(), first);
    let pid = wait_for_some("the next one", || cluster.local_pid());
    muster(&["pool", "delete", "near"]);
    wait_for("the cluster to leave, with all that it started", || {
        !process::is_alive(pid) && cluster.processes().is_empty()
    });
}
