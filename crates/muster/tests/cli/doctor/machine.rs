use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    thread,
};

use muster_testkit::{HangingDisk, SmallDisk, is_root, require, require_root_and};

use super::{assert_found, hasty, patient, report};
use crate::{
    driver::{A100, Driver, LOST},
    local, no_docker,
};

#[test]
fn with_no_server_it_checks_the_machine_and_changes_nothing() {
    let cluster = local();
    let folder = cluster.home().join("not/yet");

    let report = report(&cluster, &patient(&cluster, &["--data-dir", folder.to_str().unwrap()]), 0);
    let mut plain = cluster.command_with(&no_docker(&cluster, &["doctor", "--timeout", "80s"]));
    let text = cluster.spawn(&mut plain).finish().success().text();

    assert_found(&report["machine"], "data_folder", "ok", "can be made");
    assert_found(&report["machine"], "shell", "ok", "/bin/sh");
    assert_found(&report["machine"], "docker", "warning", "it is not running");
    assert_eq!((&report["login"]["status"], report["servers"].as_array()), (&"skipped".into(), Some(&vec![])));
    assert!(text.contains("  warning  docker ") && text.contains("to mend: jobs with `image`"), "{text}");
    assert_eq!(fs::read_dir(cluster.home()).unwrap().count(), 0);
}

#[test]
fn a_folder_that_cannot_be_written_or_is_full_fails() {
    require!(is_root(), "it needs root");
    let (disk, cluster) = (SmallDisk::mount(), local());
    let of = |folder: &str, code| report(&cluster, &patient(&cluster, &["--data-dir", folder]), code)["machine"].take();

    assert_found(&of(&format!("{}/below", cluster.write("file", "")), 1), "data_folder", "failed", "Not a directory");
    let small = of(disk.path().to_str().unwrap(), 0);
    assert_found(&small, "space", "warning", "of 32 MiB");
    assert_found(&small, "file_system", "warning", "in memory");
    disk.fill();
    let full = of(disk.path().to_str().unwrap(), 1);
    assert_found(&full, "data_folder", "failed", "No space left");
    assert_found(&full, "space", "failed", "free some space");
}

#[test]
fn a_user_without_rights_is_told_what_is_lacking() {
    require!(is_root(), "it needs root");
    let cluster = local();
    let nobody = ["prlimit", "--nofile=512", "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let launch = patient(&cluster, &[]).env("MUSTER_HOME", cluster.root().to_str().unwrap());

    let checks = &report(&cluster, &launch.wrapper(&nobody).binary(cluster.public_binary()), 1)["machine"];

    assert_found(checks, "data_folder", "failed", "Permission denied");
    assert_found(checks, "cgroups", "warning", "Delegate=yes");
    assert_found(checks, "memory", "warning", "is not enforced");
    assert_found(checks, "open_files", "warning", "the hard limit is 512");
    assert_found(&report(&cluster, &patient(&cluster, &[]), 0)["machine"], "memory", "ok", "is enforced");
}

#[test]
fn a_mount_is_named_and_one_that_hangs_is_not_waited_for() {
    require_root_and!(["bindfs"]);
    let (disk, cluster) = (HangingDisk::mount(), local());
    let folder = disk.path().join("data").display().to_string();

    let working = report(&cluster, &patient(&cluster, &["--data-dir", &folder]), 0);
    let _hang = disk.hang();
    let hung = cluster.spawn(&mut cluster.command_with(&hasty(&cluster, &["--data-dir", &folder]))).finish().json();

    assert_found(&working["machine"], "file_system", "warning", "FUSE");
    assert_found(&hung["machine"], "data_folder", "failed", "hangs");
}

#[test]
fn docker_is_asked_and_not_waited_for() {
    let cluster = local();
    let [live, mute] = ["live", "mute"].map(|name| cluster.root().join(name));
    let (daemon, _mute) = (UnixListener::bind(&live).unwrap(), UnixListener::bind(&mute).unwrap());
    thread::spawn(move || {
        for mut caller in daemon.incoming().take(2).flatten() {
            BufReader::new(&caller).lines().map_while(Result::ok).find(String::is_empty);
            let body = r#"{"LiveRestoreEnabled": true}"#;
            write!(caller, "HTTP/1.1 200 OK\r\nApi-Version: 1.44\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok();
        }
    });
    let [live, mute] = [live, mute].map(|socket| format!("unix://{}", socket.display()));

    let answered = report(&cluster, &patient(&cluster, &[]).env("DOCKER_HOST", &live), 0);
    let silent = cluster.spawn(&mut cluster.command_with(&hasty(&cluster, &[]).env("DOCKER_HOST", &mute))).finish();

    assert_found(&answered["machine"], "docker", "ok", "outlive its restart");
    assert_found(&silent.json()["machine"], "docker", "warning", "Docker ");
}

#[test]
fn gpus_are_counted_and_a_broken_one_is_named() {
    let cluster = local();
    let mut driver = Driver::new(&cluster, &[A100, A100]);
    let launch = patient(&cluster, &[]).env("LD_LIBRARY_PATH", &driver.file("lib"));
    let with = |visible| report(&cluster, &launch.clone().env("CUDA_VISIBLE_DEVICES", visible), 0)["machine"].take();

    assert_found(&with("1"), "gpus", "ok", &format!("offer 1 of 2 GPUs, {A100}"));
    assert_found(&with("0,7"), "gpus", "warning", "names no GPU");
    driver.change(1, |card| card.status = LOST);
    assert_found(&with("0,1"), "gpus", "warning", "GPU 1 would be withdrawn");
}
