//! Early stopping.

use muster_testkit::{json, wait_for};

use crate::{cluster_with, results, submit, wait_for_step};

#[test]
fn a_poor_trial_gets_its_grace_and_is_no_failure_also_across_restarts() {
    let (cluster, agent) = cluster_with("2");
    let (starts, signals) = (cluster.ledger("starts"), cluster.ledger("signals"));
    let [begin, leave, finish] = ["begin", "leave", "finish"].map(|name| cluster.gate(name));
    let script = format!(
        r#"leave() {{ {}; {}; report '{{"saved": 1}}'; exit 7; }}; trap leave TERM
        {}; {}; report "{{\"step\": 1, \"loss\": $MUSTER_PARAM_LOSS}}"; {}"#,
        signals.record(),
        leave.wait(),
        starts.record(),
        begin.wait(),
        finish.wait()
    );
    let job =
        submit(&cluster, "grid: {loss: [0.5, 2]}\nearly_stopping: {metric: loss}\nretries: 3\ngrace: 10m", &script);
    begin.open_for(0);
    wait_for_step(&cluster, &job, 0, 1);
    finish.open_for(0);
    cluster.wait_for_tasks(&job, "succeeded", 1);

    // Only the stored score of a task that has ended can stop the second.
    cluster.restart_server();
    begin.open_for(1);
    wait_for("SIGTERM", || signals.len() == 1);
    cluster.restart_server();
    agent.restart();
    leave.open();

    assert_eq!(cluster.json(&["wait", &job])["stopped_early"], 1);
    starts.assert_once_each(2);
    assert_eq!(cluster.outcomes(&job), [["succeeded"], ["stopped_early"]]);
    let reason = "stopped early: its loss at step 1 was 2, and the best 1 of 2 had 0.5 or less";
    let row = &results(&cluster, &job)[1];
    assert_eq!((&row["stopped_early"], &row["metrics"]["saved"]), (&json!(reason), &json!(1)));
    let why = cluster.json(&["why", &job, "--task", "1"]);
    assert!(why["summary"].as_str().unwrap().ends_with(reason) && why["failures"] == json!([]), "{why}");
    cluster.muster(&["job", "retry", &job]).exits_with(2);
}

#[test]
fn a_poor_trial_that_failed_before_the_stop_reached_it_has_failed() {
    let (cluster, agent) = cluster_with("1");
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!(r#"{}; {}; report '{{"step": 1, "loss": NaN}}'; exit 9"#, ledger.record(), gate.wait());
    let job = submit(&cluster, "early_stopping: {metric: loss}", &script);
    wait_for("the start", || ledger.len() == 1);

    agent.kill();
    gate.open();
    wait_for("the task to end", || !cluster.processes().contains(&ledger.starts()[0].pid));
    agent.start();

    cluster.wait(&job).exits_with(1);
    assert_eq!(cluster.outcomes(&job), [["failed"]]);
}

#[test]
fn a_rerun_is_not_judged_at_a_rung_that_its_task_has_passed() {
    let (cluster, _agent) = cluster_with("1");
    let gate = cluster.gate("go");
    let script = format!(
        r#"[ $MUSTER_ATTEMPT = 1 ] && report '{{"step": 1, "loss": 1}}' && exit 1
        report '{{"step": 2, "loss": NaN}}'; {}"#,
        gate.wait()
    );
    let job = submit(&cluster, "early_stopping: {metric: loss}\nretries: 1", &script);

    wait_for_step(&cluster, &job, 0, 2);

    assert!(results(&cluster, &job)[0]["stopped_early"].is_null());
    gate.open();
    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job), [["failed", "succeeded"]]);
}
