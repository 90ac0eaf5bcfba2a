//! A task's own failures: exit codes, timeouts and retries.

use muster_testkit::json;

use crate::one_node;

#[test]
fn honest_failure() {
    let cluster = one_node(1);
    cluster.agent("b", &["--cpus", "1"]);
    let (once, again) = (cluster.ledger("once"), cluster.ledger("again"));

    cluster.wait(&cluster.submit_script(&[], &format!("{}; exit 3", once.record()))).exits_with(1);
    let retried = cluster.submit_script(&["--retries", "2"], &format!("{}; exit 3", again.record()));
    cluster.wait(&retried).exits_with(1);

    once.assert_once_each(1);
    let starts = again.starts();
    assert_eq!(starts.iter().map(|start| start.attempt).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(starts.windows(2).all(|pair| pair[0].node != pair[1].node), "{starts:?}");
    for attempt in cluster.tasks(&retried)[0]["attempts"].as_array().unwrap() {
        assert_eq!((&attempt["exit_code"], &attempt["charged"]), (&json!(3), &json!(true)));
    }
}

#[test]
fn retries_stop_at_the_first_success_and_each_attempt_keeps_its_log() {
    let cluster = one_node(1);

    let job = cluster.submit_script(&["--retries", "5"], "echo try $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 3 ]");

    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job), [["failed", "failed", "succeeded"]]);
    assert_eq!(cluster.logs(&job, 0).text(), "try 3\n");
    assert_eq!(cluster.muster(&["logs", &job, "--attempt", "1"]).success().text(), "try 1\n");
}

#[test]
fn a_timeout_is_a_failure_even_if_the_task_then_exits_with_0() {
    let cluster = one_node(1);

    let job = cluster.submit_script(&["--timeout", "1s", "--retries", "1"], "trap 'exit 0' TERM; sleep 600 & wait");

    cluster.wait(&job).exits_with(1);
    assert_eq!(cluster.outcomes(&job), [["timed_out", "timed_out"]]);
}

#[test]
fn ok_codes_replace_the_default_and_never_cover_a_signal() {
    let cluster = one_node(2);

    let script = "[ {{index}} = 9 ] && kill -9 $$; exit {{index}}";
    let job = cluster.submit_script(&["--array", "0,1,3,9", "--ok-codes", "1,9,137"], script);

    cluster.wait(&job).exits_with(1);
    assert_eq!(cluster.outcomes(&job), [["failed"], ["succeeded"], ["failed"], ["failed"]]);
}
