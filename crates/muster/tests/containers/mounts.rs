//! Volumes that are real FUSE mounts, which die and are mounted again.

use std::fs;

use muster_testkit::{HangingDisk, Signal, json, process, wait_for};

use crate::{registry::Registry, yard::Yard};

fn mount_point(yard: &Yard, name: &str) -> String {
    let point = yard.scratch().join(name);
    fs::create_dir_all(&point).unwrap();
    point.display().to_string()
}

fn kill_bindfs(yard: &Yard) {
    let is_bindfs = |pid: &u32| process::arguments(*pid).first().is_some_and(|name| name == "bindfs");
    let [daemon] = yard.processes().into_iter().filter(is_bindfs).collect::<Vec<_>>()[..] else {
        panic!("there is not one mount")
    };
    process::signal(daemon, Signal::KILL);
    wait_for("the mount's daemon to die", || !process::is_alive(daemon));
}

#[test]
fn dead_mount() {
    require_docker!("docker-registry", "bindfs", "flock");
    const TASKS: usize = 30;
    let yard = Yard::new(&[]);
    let (image, mirror) = (yard.image("train", &[]), Registry::new(&yard, 1));
    mirror.take(&image);
    let (data, backing, turn) = (mount_point(&yard, "data"), yard.folder("backing", 0o755), yard.write("turn", ""));
    yard.write("backing/READY", "input");
    // The nodes share this machine's mounts, so they take turns. No check is configured.
    let mount = format!("flock -o {turn} sh -c 'cat {data}/READY || {{ umount -l {data}; bindfs {backing} {data}; }}'");
    let pool = json!({
        "name": "default",
        "prepare": [{"name": "mount", "run": mount}],
        "images": [image],
        "mirrors": [mirror.address.to_string()],
    });
    yard.apply_pool(pool).success();
    ["a", "b"].iter().for_each(|name| drop(yard.join(name, 2)));
    yard.docker(&["image", "inspect", &image]);
    let (starts, good, gate) = (yard.ledger("starts"), yard.ledger("good"), yard.gate("go"));
    let script = format!("{}; {}; cat /data/READY || exit 125; {}", starts.record(), gate.wait(), good.record());
    (0..6).for_each(|index| gate.open_for(index));
    let job =
        yard.submit_in(&image, &[&format!("--array=0-{}", TASKS - 1), &format!("--volume={data}:/data")], &script);
    wait_for("the job to be under way", || good.len() == 6 && starts.len() == 10);

    kill_bindfs(&yard);
    gate.open();

    yard.muster_in_background(&["wait", &job]).finish_within(3 * muster_testkit::PATIENCE).success();
    good.assert_once_each(TASKS);
    let spoiled: Vec<_> = yard.attempts(&job).into_iter().filter(|it| it["outcome"] != "succeeded").collect();
    assert!((1..60).contains(&spoiled.len()) && spoiled.iter().all(|it| it["charged"] == false), "{spoiled:?}");
    assert!(spoiled.iter().any(|it| it["reason"].to_string().contains(&data)), "{spoiled:?}");
    ["a", "b"].iter().for_each(|name| yard.wait_for_node(name, "ready"));
    assert_eq!(yard.containers(), [""; 0]);
}

#[test]
fn a_dead_mount_is_not_charged_even_if_it_is_mended_before_the_task_fails() {
    require_docker!("bindfs");
    let (yard, image) = Yard::ready(1);
    let (data, backing) = (mount_point(&yard, "data"), yard.folder("backing", 0o755));
    yard.write("backing/READY", "");
    yard.run_program(&["bindfs", &backing, &data]);
    let (ledger, gate) = (yard.ledger("starts"), yard.gate("go"));
    let script = format!("cd /data; {}; {}; cat READY", ledger.record(), gate.wait());
    let job = yard.submit_in(&image, &["--array=0-1", &format!("--volume={data}:/data")], &script);
    gate.open_for(0);
    wait_for("one task to succeed, and the next to start", || ledger.len() == 2);

    kill_bindfs(&yard);
    yard.run_program(&["umount", "--lazy", &data]);
    yard.run_program(&["bindfs", &backing, &data]);
    gate.open();

    yard.wait(&job).success();
    let spoiled = &yard.attempts(&job)[1];
    assert!(spoiled["charged"] == false && spoiled["reason"].to_string().contains("mounted again"), "{spoiled}");
}

#[test]
fn a_running_container_sees_a_volume_that_was_mounted_again() {
    require_docker!("bindfs");
    let (yard, image) = Yard::ready(1);
    let (data, inner) = (mount_point(&yard, "data"), yard.folder("inner", 0o755));
    let [old, new] = ["old", "new"].map(|name| {
        yard.folder(&format!("{name}/inner"), 0o755);
        yard.write(&format!("{name}/{name}"), "");
        yard.folder(name, 0o755)
    });
    yard.write("inner/text", "inner\n");
    yard.run_program(&["bindfs", &old, &data]);
    let ledger = yard.ledger("starts");
    let wait = "until [ -e /data/new ] && [ -e /data/inner/text ]; do sleep 0.1; done";
    let script = format!("ls /data/old; {}; {wait}; cat /data/inner/text; ! touch /data/written", ledger.record());
    let job = yard.submit_in(
        &image,
        &[&format!("--volume={data}:/data:ro"), &format!("--volume={inner}:/data/inner")],
        &script,
    );
    wait_for("the task to start", || ledger.len() == 1);

    kill_bindfs(&yard);
    yard.run_program(&["umount", "--lazy", &data]);
    yard.run_program(&["bindfs", &new, &data]);

    yard.wait(&job).success();
    assert_eq!(yard.logs(&job, 0).text(), "/data/old\ninner\n");
    assert_eq!(yard.outcomes(&job), [["succeeded"]]);
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    assert_eq!(mounts.matches(&data).count(), 1, "the host has gained a mount");
}

#[test]
fn a_running_container_sees_a_new_mount_beneath_a_shared_volume() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let shared = mount_point(&yard, "shared");
    yard.run_program(&["mount", "-t", "tmpfs", "--make-shared", "tmpfs", &shared]);
    let (below, backing) = (mount_point(&yard, "shared/below"), yard.folder("backing", 0o755));
    yard.write("backing/READY", "");
    let ledger = yard.ledger("starts");
    let script = format!("{}; until [ -e /data/below/READY ]; do sleep 0.1; done", ledger.record());
    let job = yard.submit_in(&image, &[&format!("--volume={shared}:/data")], &script);
    wait_for("the task to start", || ledger.len() == 1);

    yard.run_program(&["mount", "--bind", &backing, &below]);

    yard.wait(&job).success();
    ledger.assert_once_each(1);
}

#[test]
fn hung_mount_fails_the_start_and_holds_up_no_other_container() {
    require_docker!("bindfs");
    let disk = HangingDisk::mount();
    let (yard, image) = Yard::ready(2);
    let _hang = disk.hang();

    let stuck = yard.submit_in(&image, &[&format!("--volume={}:/data", disk.path().display())], "true");

    yard.wait(&yard.submit_in(&image, &[], "true")).success();
    yard.wait_for_why(&stuck, "has not responded");
    assert_eq!(yard.containers(), [""; 0]);
}

#[test]
fn a_mount_that_vanishes_under_a_start_is_not_charged() {
    require_docker!("bindfs");
    let disk = HangingDisk::mount();
    let (yard, image) = Yard::ready(2);
    let _hang = disk.hang();
    let job = yard.submit_in(&image, &[&format!("--volume={}:/data", disk.path().display())], "true");
    // By its end, the older job's start waits for the disk.
    yard.wait(&yard.submit_in(&image, &[], "true")).success();

    disk.vanish();

    yard.wait(&job).success();
    yard.assert_uncharged(&job);
}
