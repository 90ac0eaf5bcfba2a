//! What a checkpoint outlives, and what never becomes one.

use std::fs;

use muster_testkit::{Cluster, Launch, Signal, require_root_and, wait_for};

use crate::{FOR_EVER, MUSTER, archives, by_attempt, wait_for_checkpoint};

const TEAR: &str = "exec 3> state; printf to >&3";

#[test]
fn a_node_that_dies_unannounced_leaves_its_last_whole_checkpoint() {
    require_root_and!(["unshare"]);
    let cluster = Cluster::start(MUSTER, &["--lost-after", "4s"]);
    let mortal = Launch::flags(&["--cpus", "3"]).in_pid_namespace();
    let doomed = cluster.agent_with("a", mortal);
    let (tears, gate) = (cluster.ledger("tears"), cluster.gate("tear"));
    let first = format!("save whole; echo half > next.tmp; {}; {TEAR}; {}; {FOR_EVER}", gate.wait(), tears.record());
    let job = cluster.submit_script(&[], &by_attempt(&[&first, "ls; cat state"]));
    let restless = cluster.submit_script(&[], &by_attempt(&["while :; do save again; sleep 0.3; done", "cat state"]));
    wait_for_checkpoint(&cluster, &job, 0, 1);

    gate.open();
    wait_for("the write to begin", || tears.len() == 1);
    // A folder that was changed later has had the time to be saved.
    let later = cluster.submit_script(&[], &by_attempt(&[&format!("save later; {FOR_EVER}"), "true"]));
    wait_for_checkpoint(&cluster, &later, 0, 1);
    wait_for_checkpoint(&cluster, &restless, 0, 1);
    doomed.kill();
    cluster.agent("b", &[]);

    cluster.muster(&["wait", &job]).success();
    cluster.muster(&["wait", &restless]).success();
    assert_eq!(cluster.outcomes(&job), [["lost", "succeeded"]]);
    assert_eq!(cluster.logs(&job, 0).text(), "state\nwhole\n");
    assert_eq!(cluster.logs(&restless, 0).text(), "again\n");
    cluster.assert_uncharged(&job);
}

#[test]
fn after_a_notice_a_last_save_is_kept_and_a_write_that_was_cut_is_not() {
    let cluster = Cluster::start(MUSTER, &[]);
    let noticed = cluster.agent("a", &["--cpus", "3"]);
    let (ready, gate) = (cluster.ledger("ready"), cluster.gate("go"));
    let submit = |grace, then: &str| {
        let first = format!("save old; {}; {then}; {}; {FOR_EVER}", gate.wait(), ready.record());
        cluster.submit_script(&["--grace", grace], &by_attempt(&[&first, "cat state"]))
    };
    let saves = submit("1m", "trap 'echo last > state; exit 143' TERM");
    let cut_by_term = submit("1m", TEAR);
    let cut_by_kill = submit("1s", &format!("trap '{TEAR}' TERM"));
    let jobs = [&saves, &cut_by_term, &cut_by_kill];
    jobs.iter().for_each(|job| drop(wait_for_checkpoint(&cluster, job, 0, 1)));
    cluster.agent("b", &[]);
    gate.open();
    wait_for("the tasks to be ready", || ready.len() == 3);

    noticed.signal(Signal::USR1);

    for (job, state) in jobs.into_iter().zip(["last\n", "old\n", "old\n"]) {
        cluster.wait(job).success();
        assert_eq!(cluster.outcomes(job), [["preempted", "succeeded"]]);
        assert_eq!(cluster.logs(job, 0).text(), state, "job {job}");
    }
    let said = cluster.muster(&["logs", &cut_by_term, "--task", "0", "--attempt", "1"]).errors();
    assert!(said.contains("\"state\" was still being written when the task was stopped"), "{said}");
}

#[test]
fn a_task_that_crashes_in_mid_write_resumes_from_the_save_before() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let (killed, child_killed) = (format!("{TEAR}; kill -9 $$"), format!("sh -c '{TEAR}; kill -9 $$'"));

    let job = cluster
        .submit_script(&["--retries", "3"], &by_attempt(&["save whole; false", &killed, &child_killed, "cat state"]));

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "whole\n");
}

#[test]
fn a_lost_attempt_that_reports_late_does_not_replace_a_newer_checkpoint() {
    let cluster = Cluster::start(MUSTER, &["--lost-after", "4s"]);
    let away = cluster.agent("a", &[]);
    let [first_ends, second_ends] = ["first", "second"].map(|name| cluster.gate(name));
    let first = format!("save first; {}; save stale; false", first_ends.wait());
    let second = format!("save second; {}; false", second_ends.wait());
    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, &second, "cat state"]));
    wait_for_checkpoint(&cluster, &job, 0, 1);
    away.kill();
    first_ends.open();
    wait_for("the first attempt to end", || cluster.keepers().is_empty());
    cluster.agent("b", &[]);
    let newer = wait_for_checkpoint(&cluster, &job, 0, 2);

    away.start();

    wait_for("its late result", || cluster.tasks(&job)[0]["attempts"][0]["exit_code"] == 1);
    assert_eq!(cluster.tasks(&job)[0]["checkpoint"], newer);
    second_ends.open();
    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "second\n");
}

#[test]
fn an_attempt_that_gets_its_task_back_saves_again_and_its_stand_in_does_not() {
    let cluster = Cluster::start(MUSTER, &["--lost-after", "4s"]);
    let away = cluster.agent("a", &[]);
    let [goes_on, ends] = ["goes-on", "ends"].map(|name| cluster.gate(name));
    let first = format!("save first; {}; save further; {}; false", goes_on.wait(), ends.wait());
    let second = format!("trap 'save superseded; exit 1' TERM; save second; {FOR_EVER}");
    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, &second, "cat state"]));
    wait_for_checkpoint(&cluster, &job, 0, 1);
    away.kill();
    goes_on.open();
    cluster.agent("b", &[]);
    wait_for_checkpoint(&cluster, &job, 0, 2);

    away.start();

    wait_for("the stand-in to be stopped", || cluster.outcomes(&job) == [["running", "superseded"]]);
    wait_for_checkpoint(&cluster, &job, 0, 1);
    ends.open();
    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "further\n");
}

#[test]
fn saving_goes_on_through_restarts_of_the_agent_and_the_server() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &[]);
    let [more, ends] = ["more", "ends"].map(|name| cluster.gate(name));
    let first = format!("save one; {}; echo two > other; {}; save three; false", more.wait(), ends.wait());
    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, "cat other state"]));
    let saved = wait_for_checkpoint(&cluster, &job, 0, 1);

    cluster.restart_server();
    assert_eq!(cluster.tasks(&job)[0]["checkpoint"], saved);
    agent.restart();
    more.open();
    wait_for("the second file to be saved", || cluster.tasks(&job)[0]["checkpoint"]["files"] == 2);
    agent.kill();
    cluster.server().kill();
    ends.open();
    wait_for("the attempt to end", || cluster.keepers().is_empty());
    agent.start();
    cluster.restart_server();

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "two\nthree\n");
}

#[test]
fn a_missing_or_damaged_checkpoint_fails_its_task_until_it_is_put_back_or_discarded() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let job = cluster.submit_script(&[], &by_attempt(&["save precious; false", "", "", "cat state; false", "ls"]));
    cluster.wait(&job).exits_with(1);
    let archive = archives(&cluster).remove(0);
    let whole = fs::read(&archive).unwrap();
    let replace = |bytes: &[u8]| fs::rename(cluster.write("archive", bytes), &archive).unwrap();
    let retry_fails_with = |words: &str| {
        cluster.muster(&["job", "retry", &job]).success();
        cluster.wait(&job).exits_with(1);
        let said = cluster.muster(&["job", "tasks", &job]).text();
        assert!(said.contains(words), "{said}");
    };

    fs::remove_file(&archive).unwrap();
    retry_fails_with("the server does not have it");
    replace(&whole.iter().map(u8::to_ascii_uppercase).collect::<Vec<_>>());
    retry_fails_with("is damaged");
    replace(&whole);
    retry_fails_with("failed");
    assert_eq!(cluster.logs(&job, 0).text(), "precious\n");

    cluster.muster(&["job", "retry", &job, "--fresh"]).success();

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "");
    wait_for("the archive to be removed", || archives(&cluster).is_empty());
}
