//! What an agent keeps on its disk.

use std::{fs, path::PathBuf};

use muster_testkit::{Cluster, Daemon, entries, is_root, require, unmount_under, wait_for, wait_for_some};

use crate::{MUSTER, assert_refused, no_docker};

/// The entries of one of the folders that the agent has for its cluster.
fn kept(agent: &Daemon, folder: &str) -> Vec<PathBuf> {
    entries(agent.data_dir()).iter().flat_map(|cluster| entries(&cluster.join(folder))).collect()
}

fn start(flags: &[&str]) -> (Cluster, Daemon) {
    let cluster = Cluster::start(MUSTER, &["--lost-after", "1h"]);
    let agent = cluster.agent_with("a", no_docker(&cluster, &[&["--cpus", "2"], flags].concat()));
    (cluster, agent)
}

/// A job whose upload and input are 1 MiB each, and its own.
fn submit(cluster: &Cluster, name: &str, script: &str) -> String {
    let file = cluster.work().join(name).join("uploaded");
    if !file.exists() {
        cluster.write(file.to_str().unwrap(), name.repeat(1 << 20));
    }
    let flags = ["--upload", name, "--input", &format!("input=file://{}", file.display())];
    cluster.submit_script(&flags, &format!("{script}\ncmp uploaded input"))
}

/// Ends after a whole sweep that began after the call.
fn wait_for_a_sweep(agent: &Daemon) {
    for _ in 0..2 {
        let bait = entries(agent.data_dir()).iter().find(|it| it.is_dir()).unwrap().join("cache").join("0".repeat(64));
        fs::write(&bait, "").unwrap();
        wait_for("a sweep", || !bait.exists());
    }
}

#[test]
fn unused_files_leave_the_caches_and_what_a_task_or_its_result_needs_stays() {
    let (cluster, agent) = start(&["--cache-age", "100ms"]);
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; {}; seq 100000", starts.record(), gate.wait());
    let job = submit(&cluster, "x", &script);
    wait_for("the task to start", || starts.len() == 1);

    wait_for("its input to leave the cache", || kept(&agent, "objects").is_empty());
    wait_for_a_sweep(&agent);
    assert_eq!(kept(&agent, "cache").len(), 1);

    cluster.server().kill();
    gate.open();
    wait_for("its upload to leave the cache", || kept(&agent, "cache").is_empty());
    agent.restart();
    wait_for_a_sweep(&agent);
    cluster.restart_server();

    cluster.wait(&job).success();
    assert_eq!((starts.len(), cluster.logs(&job, 0).text().lines().count()), (1, 100_000));
    wait_for("the spool to be empty", || kept(&agent, "spool").is_empty());
    cluster.wait(&submit(&cluster, "x", "")).success();
}

#[test]
fn the_caches_drop_what_was_used_longest_ago_also_after_a_restart() {
    let (cluster, agent) = start(&["--upload-cache", "2.5MiB", "--input-cache", "2.5MiB"]);
    let run = |name| drop(cluster.wait(&submit(&cluster, name, "")).success());
    let names = |folder| {
        let last = |path: &PathBuf| fs::read(path).ok()?.get(500_000).map(|&byte| char::from(byte));
        let mut names: Vec<_> = kept(&agent, folder).iter().filter_map(last).collect();
        names.sort_unstable();
        String::from_iter(names)
    };
    ["x", "y", "x"].into_iter().for_each(run);
    agent.restart();

    run("z");

    assert_eq!([names("cache"), names("objects")], ["xz", "xz"]);
}

#[test]
fn the_caches_of_a_former_cluster_age_too_and_its_results_stay() {
    let (cluster, agent) = start(&["--cache-age", "100ms"]);
    let files = ["identity.json", "spool/1.stdout", "../users/cache/file", "cache/upload", "objects/input"];
    let files = files.map(|file| agent.data_dir().join("0123456789abcdef").join(file));
    for file in &files {
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "")).unwrap();
    }

    wait_for("its caches to be empty", || !files[3].exists() && !files[4].exists());

    assert!(files[..3].iter().all(|file| file.exists()));
    assert_refused(cluster.muster(&["agent", "--cache-age", "0"]), 2, "--cache-age: it must be more than zero");
}

/// Leaves no mount behind if the test fails.
struct Mounts<'a>(&'a Cluster);

impl Drop for Mounts<'_> {
    fn drop(&mut self) {
        unmount_under(self.0.root());
    }
}

#[test]
fn a_work_folder_that_could_not_be_removed_goes_once_it_can() {
    require!(is_root(), "it needs root");
    let (cluster, agent) = start(&["--cache-age", "100ms"]);
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let _mounts = Mounts(&cluster);
    let mount = "mkdir held{{index}} && mount -t tmpfs held held{{index}}";
    let script = format!("{mount}; {}; [ {{{{index}}}} = 0 ] || {{ {}; }}", starts.record(), gate.wait());
    let job = cluster.submit_script(&["--array", "0-1", "--cpus", "2"], &script);
    let held = |index: u32| {
        let folders = kept(&agent, "slots").into_iter().flat_map(|slot| entries(&slot));
        folders.map(|folder| folder.join(format!("held{index}"))).find(|path| path.exists())
    };
    // A slot can be renamed at any moment.
    let try_unmount = |path: PathBuf| cluster.spawn(cluster.program("umount").arg(path)).finish().code == Some(0);
    let unmount = |index| wait_for("the mount to go", || held(index).is_some_and(try_unmount));
    wait_for("the second task to start", || starts.len() == 2);

    unmount(0);
    wait_for("the first folder to go while the second task runs", || held(0).is_none());

    gate.open();
    cluster.wait(&job).success();
    let slot = wait_for_some("the second folder", || held(1))
        .ancestors()
        .nth(2)
        .unwrap()
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    wait_for("its slot to resist", || agent.log().contains(&format!("{slot}\": a file system is mounted on")));
    unmount(1);
    wait_for("the slots to go", || kept(&agent, "slots").is_empty());
}

#[test]
fn the_log_of_a_detached_agent_keeps_to_its_size_and_its_age() {
    let cluster = Cluster::start(MUSTER, &["--lost-after", "1h"]);
    let detach = |name: &str, flags: &[&str]| {
        let launch = no_docker(&cluster, &[&["agent", "--detach", "--name", name, "--data-dir", name], flags].concat());
        cluster.spawn(&mut cluster.command_with(&launch.env("MUSTER_AGENT_POOL", name))).finish().success();
        cluster.wait_for_node(name, "ready");
        let folder = cluster.work().join(name);
        move || {
            ["agent.old", "agent.log"].map(|file| fs::read_to_string(folder.join(file)).unwrap_or_default()).concat()
        }
    };
    let (small, brief) =
        (detach("small", &["--log-size", "2KiB", "--cache-age", "1s"]), detach("brief", &["--log-age", "1s"]));

    cluster.write("pool.yaml", "name: small\nprepare: [seq 100]\n");
    cluster.muster(&["pool", "apply", "-f", "pool.yaml"]).success();
    cluster.wait_for_words(&["node", "logs", "small"], ": 100\n");

    wait_for("only the end of the log to be left", || {
        let log = small();
        (1024..=2048).contains(&log.len()) && !log.contains("starts as node") && !log.contains('\0')
    });
    wait_for("the first line to expire", || !brief().contains("starts as node"));
}
