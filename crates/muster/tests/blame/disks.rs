//! A work disk that is full or read-only.

use std::{fs, process::Command};

use muster_testkit::{Cluster, Launch, SmallDisk, json, require_root_and, wait_for};

use crate::{MUSTER, Note, apply, array, assert_none_charged, finish, join, starts_on, wait_for_reason};

fn on_disk(disk: &SmallDisk) -> Launch {
    Launch::flags(&["--cpus", "2"]).data_dir(disk.path().join("agent"))
}

#[test]
fn node_disk_full() {
    require_root_and!(["mount"]);
    let disk = SmallDisk::mount();
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent_with("a", on_disk(&disk));
    join(&cluster, &["b"]);
    let (good, hurry) = (cluster.ledger("good"), Note::new(&cluster, "hurry"));
    let script = format!("{}; head -c 99999 /dev/zero > part && {}", hurry.dawdle(5), good.record());
    let job = cluster.submit_script(&[&array(1000)], &script);
    wait_for("a to work", || starts_on(&good, "a") > 2);

    disk.fill();

    wait_for_reason(&cluster, "a", "quarantined", "space");
    let before = starts_on(&good, "b");
    wait_for("b to work on", || starts_on(&good, "b") > before + 4);
    disk.free();
    cluster.wait_for_node("a", "ready");
    let before = starts_on(&good, "a");
    wait_for("a to work again", || starts_on(&good, "a") > before);
    hurry.set();
    finish(&cluster, &job).success();
    assert!(good.counts(1000).iter().all(|count| *count > 0));
    assert_none_charged(&cluster, &job);
}

#[test]
fn node_disk_full_when_read_only() {
    require_root_and!(["mount"]);
    let disk = SmallDisk::mount();
    let remount = |how: &str| {
        Command::new("mount")
            .args(["-o", &format!("remount,{how}")])
            .arg(disk.path())
            .output()
            .unwrap()
            .status
            .success()
    };
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent_with("a", on_disk(&disk));
    // The kernel lets no disk turn read-only at will while a file on it is open for writing.
    agent.kill();
    wait_for("the disk to turn read-only", || remount("ro"));
    agent.start();

    wait_for_reason(&cluster, "a", "quarantined", "Read-only file system");
    let ledger = cluster.ledger("starts");
    let job = cluster.submit_script(&[&array(20)], &format!("touch part && {}", ledger.record()));
    let why = cluster.muster(&["why", "--node", "a"]).success().text();
    assert!(why.contains("Read-only file system"), "{why}");

    assert!(remount("rw"));
    cluster.wait(&job).success();
    ledger.assert_once_each(20);
    assert_none_charged(&cluster, &job);
}

#[test]
fn a_step_that_came_as_a_file_can_free_the_work_disk() {
    require_root_and!(["mount"]);
    let disk = SmallDisk::mount();
    let cluster = Cluster::start(MUSTER, &[]);
    let (tool, freed) = (Note::new(&cluster, "node/tidy"), Note::new(&cluster, "freed"));
    cluster.agent_with("a", on_disk(&disk));
    disk.fill();
    // Larger than what the agent may free by chance.
    let padding = "\n".repeat(1 << 20);
    let tidy = cluster.write("tidy", format!(": > {}/ballast; echo >> {freed}{padding}", disk.path().display()));

    apply(
        &cluster,
        json!({"files": {tool.to_string(): tidy}, "prepare": [{"name": "tidy", "run": format!("sh {tool}")}]}),
    );

    wait_for("the step to run", || !freed.lines().is_empty());
    assert_eq!(fs::metadata(disk.path().join("ballast")).unwrap().len(), 0);
    cluster.wait(&cluster.submit_script(&[], "echo > part")).success();
}
