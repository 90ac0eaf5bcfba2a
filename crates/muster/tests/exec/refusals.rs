//! Who may have a session, beside which task, and how many.

use muster_testkit::{assert_refused, wait_for};

use crate::{stories::Sleepers, with_a_task};

#[test]
fn only_the_owner_and_an_admin_get_in_and_a_revoked_token_is_put_out() {
    let (cluster, _, gate) = with_a_task();
    let [ada, bob, eve] =
        [("ada", "user"), ("bob", "user"), ("eve", "viewer")].map(|(name, role)| cluster.create_token(name, role));
    let start = |token: &str, words: &[&str]| cluster.spawn(cluster.command(words).env("MUSTER_TOKEN", token));
    start(&ada, &["submit", "--command", &gate.wait()]).finish().success();
    cluster.wait_for_tasks("2", "running", 1);
    let exec = ["exec", "2", "--", "true"];

    assert_refused(start(&bob, &exec).finish(), 4, "job 2 belongs to ada");
    assert_refused(start(&eve, &exec).finish(), 4, "has the role viewer");
    assert_refused(start(&cluster.token("join"), &exec).finish(), 4, "has the role join");
    assert!(!cluster.muster(&["events"]).text().contains("session"));
    cluster.muster(&exec).success();

    let sleepers = Sleepers::new();
    let session = start(&ada, &["exec", "2", "--", "sh", "-c", &sleepers.0]);
    sleepers.wait_for(1);
    cluster.muster(&["token", "revoke", "ada"]).success();
    session.finish().exits_with(4);
    sleepers.wait_for(0);
}

#[test]
fn a_refusal_says_which_task_is_missing_or_must_be_named() {
    let (cluster, agent, gate) = with_a_task();
    let job = cluster.submit_script(&["--array", "3-5", "--max-parallel", "2"], &gate.wait());
    cluster.wait_for_tasks(&job, "running", 2);
    let exec = |line: &str| cluster.muster(&line.split(' ').collect::<Vec<_>>());

    assert_refused(exec("exec 2"), 2, "job 2 has 2 running tasks; name one, such as --task 3");
    assert_refused(exec("exec 2 --task 5"), 2, "task 5 of job 2 is not running");
    assert_refused(exec("exec 2 --task 9"), 2, "job 2 has no task 9");
    assert_refused(exec("exec 3"), 2, "there is no job 3");
    assert_refused(exec("exec 1 ls"), 2, "put the command after `--`");
    cluster.muster(&["job", "cancel", &job]).success();
    cluster.wait(&job).exits_with(1);
    assert_refused(exec("exec 2"), 2, "job 2 has no running task");
    agent.kill();
    wait_for("the server to miss the node", || exec("exec 1").errors().contains("node a, which cannot be reached"));
}

#[test]
fn a_token_has_at_most_16_sessions_at_once() {
    let (cluster, ..) = with_a_task();
    let sleepers = Sleepers::new();
    let start = |_| cluster.muster_in_background(&["exec", "1", "--", "sh", "-c", &sleepers.0]);
    let mut sessions: Vec<_> = (0..16).map(start).collect();
    sleepers.wait_for(16);

    assert_refused(cluster.muster(&["exec", "1", "--", "true"]), 2, "admin has 16 sessions open, which is the limit");

    sessions.pop();
    wait_for("room for a session", || cluster.muster(&["exec", "1", "--", "true"]).code == Some(0));
}
