use muster_testkit::{Cluster, Launch, bytes_under, files_under, has_program, require, wait_for};

use crate::{MUSTER, belongings::Belongings};

const FOUR_MB: &str = "head -c 4000000 /dev/zero";

fn jobs(cluster: &Cluster) -> Vec<u64> {
    let mut ids: Vec<_> =
        cluster.json(&["job", "list"]).as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect();
    ids.sort();
    ids
}

/// Retention's timers follow `--lost-after`. The jobs run first, so that a stall of the machine loses no node.
fn restart_with(cluster: &Cluster, launch: Launch) {
    cluster.server().terminate();
    cluster.start_server(launch.with_flags(&["--lost-after", "500ms"]));
}

#[test]
fn retention() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "4"]);
    let inline = cluster.submit_script(&["--array", "1-500"], "head -c 4000 /dev/zero");
    cluster.wait(&inline).success();
    for _ in 0..3 {
        cluster.wait(&cluster.submit_script(&[], FOUR_MB)).success();
    }
    agent.kill();
    let folder = cluster.server().data_dir().to_owned();
    assert!(bytes_under(&folder) > 14_000_000);

    // The cluster remembers a limit.
    cluster.server().terminate();
    cluster.start_server(Launch::flags(&["--keep-jobs-size", "9MB"]));
    restart_with(&cluster, Launch::default());
    wait_for("the oldest jobs to go", || jobs(&cluster) == [3, 4]);
    wait_for("their space to come back", || bytes_under(&folder) < 9_000_000);
    assert!(cluster.messages("job_deleted").iter().all(|message| message.contains("retention")));

    cluster.muster(&["job", "delete", "3"]).success();
    wait_for("its space to come back", || bytes_under(&folder) < 5_000_000);
    assert_eq!(cluster.logs("4", 0).text().len(), 4_000_000);
}

#[test]
fn old_jobs_expire_and_unfinished_ones_keep_their_files() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "1"]);
    let Belongings { held, .. } = Belongings::leave(&cluster);
    agent.kill();

    restart_with(&cluster, Launch::flags(&["--keep-jobs-for", "1s", "--keep-jobs-size", "1"]));
    wait_for("the ended job to go", || jobs(&cluster) == [held.parse::<u64>().unwrap()]);
    let folder = cluster.server().data_dir().to_owned();
    let stored = || ["output", "tables", "uploads", "checkpoints"].map(|shelf| files_under(&folder.join(shelf)).len());
    wait_for("its output to go", || stored() == [0, 1, 1, 1]);

    cluster.muster(&["job", "cancel", &held]).success();
    wait_for("all to go", || jobs(&cluster).is_empty() && stored() == [0; 4]);
}

#[test]
fn a_clock_that_jumps_ahead_expires_nothing() {
    require!(has_program("faketime"), "it needs faketime");
    let cluster = Cluster::start(MUSTER, &[]);
    let ended = |bytes| {
        let job = cluster.submit_script(&["--env", &format!("FILLING={}", "x".repeat(bytes))], "true");
        cluster.muster(&["job", "cancel", &job]).success();
        job
    };
    let small = ended(1);
    let today = Launch::flags(&["--keep-jobs-size", "20KB"]).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    for launch in [today.clone(), today.wrapper(&["faketime", "-f", "+3y"])] {
        // Its going shows that retention has looked.
        let large = ended(30_000);
        restart_with(&cluster, launch);
        wait_for("the large job to go", || !jobs(&cluster).contains(&large.parse().unwrap()));
        assert_eq!(cluster.job(&small)["state"], "canceled");
        cluster.server().terminate();
        cluster.start_server(Launch::default());
    }
}
