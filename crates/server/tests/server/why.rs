use muster_model::{
    Stream,
    exit::{Output, StreamSizes},
};
use serde_json::json;

use crate::{
    agent::{Agent, inline},
    cluster::*,
};

#[tokio::test]
async fn failures_come_grouped_with_the_last_lines_of_inline_and_spooled_output() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n1").await;
    cluster.submit(json!({"command": "true", "array": "0-4", "brake": false, "max_parallel": 1})).await;
    let both = || Output::Inline { stdout: b"working\n".to_vec(), stderr: b"\x1b[31mno\x07 input\n".to_vec() };
    for (code, output) in [(3, both()), (0, both()), (3, both()), (4, inline(b"only stdout"))] {
        let order = agent.order().await;
        agent.finish(order.id, code, output).await;
    }
    let (last, long) = (agent.order().await, (1..=9000).map(|line| format!("{line}\n")).collect::<String>());
    succeeds(agent.ship(&cluster, last.id, Stream::Stderr, 0, long.as_bytes())).await;
    agent.finish(last.id, 5, Output::Spooled(StreamSizes { stderr: long.len() as u64, ..Default::default() })).await;
    assert_eq!(cluster.ok("GET /v1/jobs/1?wait_ms=25000").await["state"], "failed");

    let cluster = cluster.restart().await;
    let why = cluster.ok("GET /v1/jobs/1/why").await;
    assert!(why["summary"].as_str().unwrap().starts_with("job 1 failed: 4 of 5 tasks failed"), "{why}");
    assert_eq!(column(&why["failures"], "count"), json!([2, 1, 1]));
    let examples = column(&why["failures"], "example");
    assert_eq!(column(&examples, "task"), json!([2, 3, 4]));
    let last_lines = json!([["no\u{fffd} input"], ["only stdout"], ["8996", "8997", "8998", "8999", "9000"]]);
    assert_eq!(column(&examples, "last_lines"), last_lines);

    let failed = cluster.ok("GET /v1/jobs/1/tasks/3/why").await;
    assert_eq!(failed["failures"], json!([why["failures"][1]]));
    assert!(failed["evidence"][0].as_str().unwrap().ends_with("the task's own failure"), "{failed}");
    let succeeded = cluster.ok("GET /v1/jobs/1/tasks/1/why").await;
    assert_eq!(succeeded["summary"], "task 1 of job 1 succeeded on node \"n1\"");
    assert_eq!(succeeded["failures"], json!([]));
}

#[tokio::test]
async fn a_task_that_never_ran_is_explained_before_and_after_its_cancel() {
    let cluster = Cluster::start().await;
    cluster.submit(json!({"command": "true", "array": "1-9"})).await;
    for route in ["GET /v1/jobs/1/why", "GET /v1/jobs/1/tasks/7/why"] {
        let why = cluster.ok(route).await;
        assert!(why.to_string().contains("no node"), "{why}");
    }
    is_refused(cluster.request("GET /v1/jobs/1/tasks/10/why"), 404, "no task 10").await;

    cluster.ok("POST /v1/jobs/1/cancel").await;
    assert_eq!(cluster.ok("GET /v1/jobs/1/why").await["summary"], "job 1 was canceled by admin");
    assert_eq!(cluster.ok("GET /v1/jobs/1/tasks/7/why").await["summary"], "task 7 of job 1 was canceled by admin");
    is_refused(cluster.request("GET /v1/jobs/2/why"), 404, "no job 2").await;
    is_refused(cluster.request("GET /v1/nodes/n1/why"), 404, "no node").await;
}
