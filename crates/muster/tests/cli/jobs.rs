//! Steering jobs and nodes, and the JSON that scripts rely on.

use muster_testkit::{Value, json};

use crate::{assert_refused, local, remote, words};

#[track_caller]
fn assert_fields(object: &Value, names: &str) {
    assert!(words(names).iter().all(|name| object.get(name).is_some()), "expected {names} in {object}");
}

#[test]
fn json_has_the_promised_fields() {
    let cluster = remote();
    cluster.muster(&["run", "--name", "nightly", "--command", "exit 3"]).exits_with(1);

    for job in [cluster.job("1"), cluster.json(&words("job list"))[0].clone()] {
        assert_fields(&job, "id name state reason");
        assert_eq!(job["tasks"], json!({"pending": 0, "running": 0, "succeeded": 0, "failed": 1, "canceled": 0}));
    }
    let task = &cluster.tasks("1")[0];
    assert_fields(task, "index state");
    assert_fields(&task["attempts"][0], "number node outcome exit_code charged reason");
    assert_fields(&cluster.node("a").unwrap(), "name pool state reason running");
    assert_fields(&cluster.json(&words("node list"))[0], "name pool state reason running");
    assert_fields(&cluster.json(&words("events"))[0], "time kind message");
    assert_eq!(
        cluster.json(&words("events --last 1"))[0],
        *cluster.json(&["events"]).as_array().unwrap().last().unwrap()
    );
    assert_eq!(cluster.json(&words("job list --state running")), json!([]));
}

#[test]
fn flags_win_over_the_file() {
    let cluster = local();
    cluster.write("job.yaml", "command: exit 9\npriority: 1\nenv: {A: file, B: file}\nok_codes: [9]\n");
    let flags = words("run -f job.yaml --priority -5 --env B=flag --ok-codes 1,2 --ok-codes 3 --command");

    assert_eq!(cluster.muster(&[&flags[..], &["echo $A $B; exit 3"]].concat()).success().text(), "file flag\n");
    let spec = &cluster.job("1")["spec"];
    assert_eq!((&spec["priority"], &spec["ok_codes"]), (&json!(-5), &json!([1, 2, 3])));
}

#[test]
fn a_held_job_starts_nothing_until_it_is_resumed() {
    let cluster = remote();
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let job =
        cluster.submit_script(&words("--array 0-2 --max-parallel 1"), &format!("{}; {}", ledger.record(), gate.wait()));
    cluster.wait_for_tasks(&job, "running", 1);

    cluster.muster(&["job", "hold", &job]).success();
    gate.open();
    cluster.wait_for_tasks(&job, "succeeded", 1);
    cluster.wait(&job).exits_with(3);
    assert_eq!(ledger.len(), 1);

    cluster.muster(&["job", "resume", &job]).success();
    cluster.wait(&job).success();
    ledger.assert_once_each(3);
}

#[test]
fn a_canceled_job_can_be_retried_and_then_deleted() {
    let cluster = remote();
    let gate = cluster.gate("go");
    let job = cluster.submit_script(&words("--array 0-5"), &format!("{}; echo {{{{index}}}}", gate.wait()));
    gate.open_for(0);
    cluster.wait_for_tasks(&job, "succeeded", 1);
    assert_refused(cluster.muster(&["job", "delete", &job]), 2, "cancel");

    cluster.muster(&["job", "cancel", &job]).success();
    cluster.wait(&job).exits_with(1);
    assert_eq!(cluster.json(&["job", "tasks", &job, "--state", "canceled"]).as_array().unwrap().len(), 5);

    gate.open();
    cluster.muster(&["job", "retry", &job]).success();
    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job)[0], ["succeeded"]);
    assert_eq!(cluster.muster(&["logs", &job]).text(), "0\n1\n2\n3\n4\n5\n");

    cluster.muster(&["job", "delete", &job]).success();
    assert_refused(cluster.muster(&["job", "show", &job]), 2, &job);
}

#[test]
fn a_job_runs_only_after_those_it_names_have_succeeded() {
    let cluster = remote();
    let gate = cluster.gate("go");
    let [good, bad] = ["true", "false"].map(|end| cluster.submit_script(&[], &format!("{}; {end}", gate.wait())));
    let after_good = cluster.submit(&["--after", &good, "--", "true"]);
    let after_both = cluster.submit(&["--after", &format!("{good},{bad}"), "--", "true"]);
    assert_eq!(cluster.job(&after_good)["state"], "pending");

    gate.open();

    cluster.wait(&after_good).success();
    assert!(cluster.wait(&after_both).exits_with(1).errors().contains(&format!("job {bad}")));
    assert!(cluster.outcomes(&after_both)[0].is_empty());
}

#[test]
fn a_node_is_drained_resumed_and_removed() {
    let cluster = remote();
    cluster.muster(&words("node drain a")).success();
    cluster.wait_for_node("a", "drained");
    assert_eq!(cluster.muster(&words("node resume a")).success().text(), "node a is ready\n");

    cluster.muster(&words("node remove a")).success();
    muster_testkit::wait_for("the node to leave the list", || cluster.json(&words("node list")) == json!([]));
    assert!(cluster.muster(&words("node show a")).success().text().contains("removed"));
    cluster.muster(&words("node logs a")).success();
}
