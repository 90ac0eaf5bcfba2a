//! From `MUSTER_METRICS_FILE` to the server.

use muster_testkit::{Cluster, Value, has_program, json, require, wait_for};

use crate::{api, cluster_with, results, submit, wait_for_step};

fn series(cluster: &Cluster, query: &str) -> Value {
    api(cluster, &format!("jobs/1/tasks/0/metrics?{query}"), None)
}

#[test]
fn each_line_arrives_once_through_crashes_of_the_agent_and_the_server() {
    require!(has_program("curl"), "it needs `curl`");
    let (cluster, agent) = cluster_with("1");
    let (ledger, gates) = (cluster.ledger("wrote"), ["half", "rest"].map(|name| cluster.gate(name)));
    let script = format!(
        r#"report '{{"step": 1}}'; printf '{{"step": ' >> $MUSTER_METRICS_FILE; {}; report '2}}'; {}; {}
        printf '{{"step": 3}}' >> $MUSTER_METRICS_FILE"#,
        gates[0].wait(),
        ledger.record(),
        gates[1].wait()
    );
    let job = submit(&cluster, "", &script);
    wait_for_step(&cluster, &job, 0, 1);
    let next = series(&cluster, "")["next"].clone();

    agent.kill();
    gates[0].open();
    wait_for("the second line", || ledger.len() == 1);
    cluster.restart_server();
    agent.start();
    wait_for_step(&cluster, &job, 0, 2);
    cluster.server().kill();
    gates[1].open();
    agent.restart();
    cluster.server().start();

    cluster.wait_for_server();
    cluster.wait(&job).success();
    assert_eq!(series(&cluster, "")["points"], json!([{"step": 1}, {"step": 2}, {"step": 3}]));
    assert_eq!(series(&cluster, &format!("offset={next}"))["points"], json!([{"step": 2}, {"step": 3}]));
    assert_eq!(cluster.logs(&job, 0).errors(), "");
}

#[test]
fn neither_a_rerun_nor_the_next_task_of_a_keeper_finds_earlier_lines() {
    require!(has_program("curl"), "it needs `curl`");
    let (cluster, _agent) = cluster_with("1");
    let script = r#"[ {{index}} = 1 ] || { report "{\"try$MUSTER_ATTEMPT\": 1}"; [ $MUSTER_ATTEMPT = 2 ]; }"#;

    let job = submit(&cluster, "array: 0-1\nretries: 1", script);

    cluster.wait(&job).success();
    let metrics: Vec<_> = results(&cluster, &job).iter().map(|row| row["metrics"].clone()).collect();
    assert_eq!(metrics, [json!({"try1": 1, "try2": 1}), json!({})]);
    assert_eq!(series(&cluster, "")["points"], json!([{"try2": 1}]));
    assert_eq!(series(&cluster, "attempt=1")["points"], json!([{"try1": 1}]));
}

#[test]
fn nothing_that_is_done_to_the_file_fails_the_task() {
    let (cluster, _agent) = cluster_with("2");
    let script = r#"case {{how}} in
        bad) report '{"a": NaN, "b": -Infinity}'; report 'loss=3'; report '{"c": 1}'; printf '{"c": 2' >> $MUSTER_METRICS_FILE;;
        long) head -c 1000000 /dev/zero >> $MUSTER_METRICS_FILE; report ''; report '{"c": 1}';;
        flood) yes '{"c": 0, "text": "a line that is written over and over"}' | head -n 2000000 > lines
            echo '{"c": 1}' >> lines; mv lines $MUSTER_METRICS_FILE;;
        names) for n in $(seq 300); do report "{\"n$n\": 1}"; done;;
        pipe) mkfifo $MUSTER_METRICS_FILE;;
        esac"#;

    let job = submit(&cluster, "grid: {how: [bad, long, flood, names, pipe]}", script);

    cluster.wait(&job).success();
    let rows = results(&cluster, &job);
    assert_eq!(rows[0]["metrics"], json!({"a": "NaN", "b": "-Infinity", "c": 1}));
    assert!(rows[1]["metrics"]["c"] == 1 && rows[2]["metrics"]["c"] == 1, "{rows:?}");
    assert_eq!(rows[3]["metrics"].as_object().unwrap().len(), 200);
    let remarks =
        ["first, line 2: not valid JSON", "longer than 64", "grew past 8", "limit of 200", "not a plain file"];
    for (index, remark) in (0..).zip(remarks) {
        let errors = cluster.logs(&job, index).errors();
        assert!(errors.contains(remark) && errors.lines().count() == 1, "{errors}");
    }
}
