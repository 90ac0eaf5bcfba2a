//! Preemption, and fair share between users.

use muster_testkit::{Cluster, Value, json, wait_for};

use crate::{MUSTER, verdicts};

fn user(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    cluster.muster(&[&["token", "create", name, "--role", "user"], flags].concat()).success().text().trim().to_owned()
}

fn submit_as(cluster: &Cluster, token: &str, array: &str, script: &str) -> String {
    let mut command = cluster.command(&["submit", "--array", array, "--command", script]);
    cluster.spawn(command.env("MUSTER_TOKEN", token)).finish().success().text().trim().to_owned()
}

#[test]
fn preemption_gives_notice_charges_nothing_and_stops_no_more_than_needed() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "4"]);
    let (starts, notices, saved) = (cluster.ledger("starts"), cluster.ledger("notices"), cluster.ledger("saved"));
    let (save, finish) = (cluster.gate("save"), cluster.gate("finish"));
    let safe = cluster.submit_script(&[], &finish.wait());
    let handler = format!("save() {{ {}; {}; {}; exit 0; }}", notices.record(), save.wait(), saved.record());
    let script = format!("{handler}; trap save TERM; {}; {}", starts.record(), finish.wait());
    let low = cluster.submit_script(&["--array", "0-2", "--preemptible", "--grace", "10m"], &script);
    wait_for("the node to be full", || starts.len() == 3);

    let high = cluster.submit(&["--priority", "1", "--cpus", "2", "--", "true"]);
    wait_for("two tasks to get SIGTERM", || notices.len() == 2);
    assert_eq!(cluster.job(&high)["tasks"]["pending"], 1);
    save.open();

    cluster.wait(&high).success();
    assert_eq!((notices.len(), saved.len()), (2, 2));
    finish.open();
    cluster.wait(&low).success();
    cluster.wait(&safe).success();
    assert_eq!(verdicts(&cluster, &low), ["succeeded", "preempted succeeded", "preempted succeeded"]);
    assert_eq!((starts.counts(3), verdicts(&cluster, &safe)), (vec![1, 2, 2], vec!["succeeded".to_owned()]));
}

#[test]
fn a_task_that_ignores_the_notice_is_killed_after_its_grace() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "2", "--gpus", "1"]);
    let (starts, finish) = (cluster.ledger("starts"), cluster.gate("finish"));
    let script = format!("trap '' TERM; {}; {}", starts.record(), finish.wait());
    let low = cluster.submit_script(&["--gpus", "1", "--preemptible", "--grace", "1s"], &script);
    wait_for("the task to start", || starts.len() == 1);

    let is_gone = format!("! kill -0 {}", starts.starts()[0].pid);
    cluster.muster(&["run", "--gpus", "1", "--priority", "1", "--command", &is_gone]).success();

    finish.open();
    cluster.wait(&low).success();
    assert_eq!(verdicts(&cluster, &low), ["preempted succeeded"]);
}

#[test]
fn one_users_400_000_tasks_do_not_block_anothers_ten() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "2"]);
    let starts = cluster.ledger("starts");
    let [ann, bo] = ["ann", "bo"].map(|name| user(&cluster, name, &[]));
    let many = submit_as(&cluster, &ann, "1-400000", &format!("{}; sleep 0.05", starts.record()));
    wait_for("the array to be under way", || starts.len() >= 10);

    let few = submit_as(&cluster, &bo, "1-10", "true");

    cluster.wait(&few).success();
    assert!(cluster.job(&many)["tasks"]["pending"].as_u64() > Some(390_000));
}

#[test]
fn users_hold_the_cluster_by_their_tokens_shares() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (ann, bo) = (user(&cluster, "ann", &[]), user(&cluster, "bo", &["--share", "3"]));
    cluster.restart_server();
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; {}", starts.record(), gate.wait());
    let jobs = [ann, bo].map(|token| submit_as(&cluster, &token, "1-100", &script));
    cluster.restart_server();

    cluster.agent("a", &["--cpus", "8"]);

    wait_for("the node to be full", || starts.len() == 8);
    assert_eq!(jobs.map(|job| starts.starts().iter().filter(|start| start.job == job).count()), [2, 6]);
    let tokens = cluster.json(&["token", "list"]);
    assert_eq!([&tokens[1]["share"], &tokens[2]["share"]], [1, 3]);
    for flags in [["user", "0"], ["user", "1001"], ["user", "1.5"], ["viewer", "2"]] {
        let refusal = cluster.muster(&["token", "create", "cy", "--role", flags[0], "--share", flags[1]]).exits_with(2);
        assert!(refusal.errors().contains("share"), "{refusal:?}");
    }
}

#[test]
fn a_repeated_submit_is_the_same_job_whatever_the_share() {
    let cluster = Cluster::start(MUSTER, &[]);
    let post = |token: &str, job: &Value| {
        cluster.curl(token, "/v1/jobs", &["-H", "Idempotency-Key: k", "-d", &job.to_string()])
    };
    let (token, job) = (user(&cluster, "ann", &["--share", "3"]), json!({"command": "true"}));

    assert_eq!([(); 2].map(|()| post(&token, &job).0), [201, 200]);
    let (status, answer) = post(&token, &json!({"command": "true", "share": 9}));
    assert!(status != 200 && answer.contains("share"), "{status} {answer}");
    cluster.muster(&["token", "revoke", "ann"]).success();
    assert_eq!(post(&user(&cluster, "ann", &["--share", "5"]), &job).0, 200);
}
