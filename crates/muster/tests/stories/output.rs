//! What tasks print, and where it is kept.

use std::{
    fs,
    time::{Duration, Instant},
};

use muster_testkit::{Cluster, bytes_under, files_under, process, wait_for};

use crate::{MUSTER, assert_same_bytes, one_node, seq};

const MIB: u64 = 1 << 20;

#[test]
fn logs_are_bytes() {
    let cluster = one_node(1);
    let small = b"caf\xe9 \xff\xfe\0\0\r\n\x1b[31mno last newline".to_vec();
    let large = [&small[..], b"\n", &vec![b'x'; 10_000_000], b"\n", &small].concat();

    for (stdout, stderr) in [(&small, &small), (&large, &small), (&small, &large)] {
        let script = format!("cat {}; cat {} >&2", cluster.write("out", stdout), cluster.write("err", stderr));
        let job = cluster.submit_script(&[], &script);
        let followed = cluster.muster(&["logs", &job, "--follow"]).success();
        cluster.wait(&job).success();

        for shown in [followed, cluster.logs(&job, 0), cluster.muster(&["run", "--command", &script]).success()] {
            assert_same_bytes(&shown.stdout, stdout);
            assert_same_bytes(&shown.stderr, stderr);
        }
    }
}

#[test]
fn log_flood() {
    // A node that is silent for a third of this is unreachable.
    let lost_after = Duration::from_secs(15);
    let cluster = Cluster::start(MUSTER, &["--output-limit", "4MiB", "--lost-after", "15s"]);
    let agent = cluster.agent("a", &["--cpus", "2"]);
    let (rounds, enough) = (cluster.ledger("rounds"), cluster.work().join("enough"));
    let flood = format!("until [ -e {} ]; do yes | head -c {}; {}; done", enough.display(), 50 * MIB, rounds.record());
    let job = cluster.submit_script(&[], &format!("echo first; {flood}; echo last"));

    let start = Instant::now();
    wait_for("500 MiB of output, over longer than a heartbeat may be late", || {
        cluster.json(&["status"]);
        let on_disk = bytes_under(cluster.root());
        assert!(on_disk < 40 * MIB, "{on_disk} bytes are on disk");
        rounds.len() >= 10 && start.elapsed() > lost_after / 2
    });
    assert_eq!(cluster.muster(&["run", "--", "echo", "neighbour"]).success().text(), "neighbour\n");
    for pid in [cluster.server().pid(), agent.pid()].into_iter().chain(cluster.keepers()) {
        let peak = process::peak_resident_bytes(pid).unwrap_or_default();
        assert!(peak < 120 * MIB, "{:?} grew to {peak} bytes", process::arguments(pid));
    }
    fs::write(enough, "").unwrap();

    cluster.wait(&job).success();
    let log = cluster.logs(&job, 0).text();
    assert!(log.len() as u64 <= 4 * MIB && log.len() as u64 > 3 * MIB, "{} bytes were kept", log.len());
    assert!(log.starts_with("first\ny\n") && log.ends_with("y\nlast\n") && log.contains("bytes dropped"));
    let events = cluster.json(&["events", "--node", "a"]).to_string();
    assert!(!events.contains("unreachable"), "{events}");
}

#[test]
fn output_arrives_while_the_task_runs_and_outlives_the_node() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "2"]);
    let ended = cluster.submit(&["--", "seq", "1", "100000"]);
    let running =
        cluster.submit_script(&[], &format!("echo early; echo problem >&2; {}", cluster.gate("never").wait()));
    cluster.wait(&ended).success();
    let has_arrived = || {
        let shown = cluster.muster(&["logs", &running]);
        shown.text() == "early\n" && shown.errors().contains("problem\n")
    };
    wait_for("the running task's output", has_arrived);

    agent.kill();
    for pid in cluster.keepers() {
        process::signal(pid, muster_testkit::Signal::KILL);
    }
    fs::rename(agent.data_dir(), cluster.work().join("gone")).unwrap();
    cluster.restart_server();

    assert_same_bytes(&cluster.logs(&ended, 0).stdout, seq(1, 100_000).as_bytes());
    assert!(has_arrived());
}

#[test]
fn output_is_packed() {
    let cluster = one_node(4);
    let job = cluster.submit_script(&["--array", "0-299"], "seq {{index}} 5000; seq {{index}} 3000 >&2");
    cluster.wait(&job).success();

    let files = files_under(cluster.server().data_dir());
    assert!(files.len() < 30, "300 tasks left {} files on the server", files.len());
    let all = cluster.muster(&["logs", &job]).success();
    assert_same_bytes(&all.stdout, (0..300).map(|index| seq(index, 5000)).collect::<String>().as_bytes());
    assert_same_bytes(&cluster.logs(&job, 299).stderr, seq(299, 3000).as_bytes());
    wait_for("the node to drop what the server has", || files_under(&cluster.root().join("agents")).len() < 40);
}
