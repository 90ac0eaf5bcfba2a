//! Real FUSE mounts that die or hang.

use std::{fs, path::PathBuf};

use muster_testkit::{Cluster, HangingDisk, Launch, Scratch, Signal, json, process, require_root_and, wait_for};

use crate::{MUSTER, NODES, Note, SLOTS, apply, array, assert_none_charged, finish, join, starts_on, wait_for_reason};

fn running(cluster: &Cluster, program: &str) -> Vec<u32> {
    let is_it = |pid: &u32| process::arguments(*pid).first().is_some_and(|name| name == program);
    cluster.processes().into_iter().filter(is_it).collect()
}

/// No check is configured. Unless the mount is the `workdir`, nothing tells Muster that the job needs it.
fn dead_mount_under(is_workdir: bool) {
    require_root_and!(["bindfs", "flock"]);
    let point = Scratch::create();
    let (cluster, data) = (Cluster::start(MUSTER, &[]), point.path().display().to_string());
    let backing = PathBuf::from(cluster.write("backing/READY", "input")).with_file_name("");
    let (prepared, hurry) = (Note::new(&cluster, "prepared"), Note::new(&cluster, "hurry"));
    // The nodes share this machine's mounts, so they take turns.
    let mount = format!(
        "echo $MUSTER_NODE >> {prepared}; flock -o {prepared} sh -c \
         'cat {data}/READY || {{ umount -l {data}; bindfs {} {data}; }}'",
        backing.display()
    );
    apply(&cluster, json!({"prepare": [{"name": "mount", "run": mount}]}));
    join(&cluster, &NODES);
    let (starts, good) = (cluster.ledger("starts"), cluster.ledger("good"));
    let (flags, input) = if is_workdir { (vec!["--workdir", &data], ".") } else { (vec![], data.as_str()) };
    let script = format!("{}; {}; cat {input}/READY || exit 125; {}", starts.record(), hurry.dawdle(5), good.record());
    let job = cluster.submit_script(&[&flags[..], &[&array(2000)]].concat(), &script);
    wait_for("every node to work", || NODES.iter().all(|node| starts_on(&good, node) > 2 * SLOTS));

    let [daemon] = running(&cluster, "bindfs")[..] else { panic!("there is not one mount") };
    process::signal(daemon, Signal::KILL);
    wait_for("the daemon to die", || !process::is_alive(daemon));
    hurry.set();

    finish(&cluster, &job).success();
    good.assert_once_each(2000);
    assert_none_charged(&cluster, &job);
    let attempts: usize = cluster.outcomes(&job).iter().map(Vec::len).sum();
    assert!(attempts > 2000 && starts.len() <= attempts, "{attempts} attempts, {} starts", starts.len());
    assert!(attempts <= 2000 + NODES.len() * (20 + SLOTS) + 12, "{attempts} attempts");
    cluster.wait_for_words(&["node", "logs", &prepared.lines()[NODES.len()]], "Transport endpoint is not connected");
    NODES.iter().for_each(|node| cluster.wait_for_node(node, "ready"));
}

#[test]
fn dead_mount() {
    dead_mount_under(false);
}

#[test]
fn dead_mount_that_is_the_workdir() {
    dead_mount_under(true);
}

/// A mount of a mount. While the lower one hangs, the upper one's daemon takes requests and never answers, and then not
/// even SIGKILL ends a caller.
fn mount_over(cluster: &Cluster, lower: &HangingDisk, upper: &Scratch) {
    let mut bindfs = cluster.program("bindfs");
    cluster
        .spawn(bindfs.args(["-o", "attr_timeout=600", "--multithreaded"]).arg(lower.path()).arg(upper.path()))
        .finish()
        .success();
}

#[test]
fn hung_mount() {
    require_root_and!(["bindfs"]);
    let (disk, point) = (HangingDisk::mount(), Scratch::create());
    let cluster = Cluster::start(MUSTER, &["--lost-after", "30s"]);
    mount_over(&cluster, &disk, &point);
    let (looks, repairs) = (Note::new(&cluster, "looks"), Note::new(&cluster, "repairs"));
    let data = point.path().display();
    let look = format!("echo $$ >> {looks}; exec stat -f {data}");
    apply(
        &cluster,
        json!({
            "prepare": [{"name": "mount", "run": format!("echo >> {repairs}; stat -f {data}"), "timeout": "5s"}],
            "checks": [{"name": "data", "run": look, "every": "1s", "timeout": "5s"}],
        }),
    );
    let agent = cluster.agent("a", &["--cpus", "2"]);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let job = cluster.submit_script(&[], &format!("{}; {}", ledger.record(), gate.wait()));
    wait_for("the task to start", || ledger.len() == 1);

    let hang = disk.hang();

    wait_for_reason(&cluster, "a", "quarantined", r#"check "data" timed out after 5s"#);
    wait_for_reason(&cluster, "a", "quarantined", r#"step "mount" timed out after 5s"#);
    let stuck = *looks.pids().last().unwrap();
    assert!(process::signal(stuck, Signal::KILL) && process::is_alive(stuck), "the check could be killed");
    // The repair is tried again, the agent can be restarted, and the task goes on to its end.
    wait_for("another repair", || repairs.lines().len() >= 3);
    agent.restart();
    gate.open();
    cluster.wait(&job).success();
    ledger.assert_once_each(1);
    assert!(process::is_alive(stuck));

    drop(hang);
    cluster.wait_for_node("a", "ready");
    wait_for("the check to end", || !process::is_alive(stuck));
}

#[test]
fn hung_mount_that_a_job_names() {
    require_root_and!(["bindfs"]);
    let (disk, point) = (HangingDisk::mount(), Scratch::create());
    let cluster = Cluster::start(MUSTER, &[]);
    mount_over(&cluster, &disk, &point);
    let agent = cluster.spawn_agent("a", Launch::flags(&["--cpus", "2"]));
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    // No task has succeeded, but one that has run for 5 s shows that the path is no typo.
    let script =
        format!("cd /; [ $MUSTER_ATTEMPT != 1 ] && exit; sleep 5; {}; {}; exit 1", ledger.record(), gate.wait());
    let workdir = point.path().to_str().unwrap();
    let job = cluster.submit_script(&["--workdir", workdir], &script);
    wait_for("the task to start", || ledger.len() == 1);
    // The kernel now has the folder's attributes, and would go on answering from them.
    fs::metadata(point.path()).unwrap();

    let hang = disk.hang();
    gate.open();

    wait_for("the failure to be judged", || cluster.outcomes(&job)[0][0] != "running");
    let attempt = &cluster.tasks(&job)[0]["attempts"][0];
    let reason = attempt["reason"].as_str().unwrap();
    assert!(attempt["charged"] == false && reason.contains(workdir) && reason.contains("hangs"), "{attempt}");
    // What hangs is no thread of the agent's, which would keep its folder locked.
    agent.restart();
    drop(hang);
    cluster.wait(&job).success();
}
