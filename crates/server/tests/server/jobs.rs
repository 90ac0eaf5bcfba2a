use std::time::Duration;

use muster_protocol::link::ToServer;
use serde_json::json;

use crate::{
    agent::{Agent, inline},
    cluster::*,
};

#[tokio::test]
async fn a_job_runs_and_is_followed_to_its_end() {
    let cluster = Cluster::start().await;
    let job = cluster.submit(json!({"command": ["echo"], "array": "3,5", "base_env": {"KEY": "hunter2"}})).await;
    assert!(job["reason"].as_str().unwrap().contains("no node has joined"));
    assert!(job["spec"]["command"] == json!(["echo"]) && !job.to_string().contains("hunter2"));

    let mut agent = Agent::join(&cluster, "n1").await;
    let first = agent.order().await;
    agent.send(ToServer::Started(first.id)).await;
    let running = eventually(async || cluster.ok("GET /v1/jobs/1/tasks?state=running").await.get(0).cloned()).await;
    assert_eq!((&running["index"], &running["attempts"][0]["node"]), (&json!(3), &json!("n1")));
    assert_eq!(column(&cluster.ok("GET /v1/jobs/1/tasks?state=pending").await, "index"), json!([5]));

    let waiting = cluster.ok("GET /v1/jobs/1/progress?wait_ms=60000");
    let (progress, ()) = tokio::join!(waiting, agent.finish(first.id, 0, inline(b"\xff\n")));
    assert_eq!(progress["ended"][0]["stdout"], json!({"bytes": 2, "base64": "/wo="}));

    let second = agent.order().await;
    let (job, ()) = tokio::join!(cluster.ok("GET /v1/jobs/1?wait_ms=60000"), agent.finish(second.id, 3, inline(b"")));
    assert_eq!(job["state"], "failed");
    assert_eq!(cluster.ok("GET /v1/jobs/1/progress?limit=1").await["more"], true);
    let last = cluster.ok("GET /v1/jobs/1/progress?after=1&wait_ms=60000").await;
    assert_eq!((&last["ended"][0]["attempt"]["exit_code"], &last["more"]), (&json!(3), &json!(false)));
    assert_eq!(column(&cluster.ok("GET /v1/events?job=1").await, "kind"), json!(["job_submitted", "job_failed"]));
}

#[tokio::test]
async fn a_retry_after_a_restart_has_its_parameters() {
    let cluster = Cluster::start().await;
    cluster.submit(json!({"command": "echo {{line}}", "each": ["007"]})).await;
    let mut agent = Agent::join(&cluster, "n1").await;
    let order = agent.order().await;
    agent.finish(order.id, 1, inline(b"")).await;
    cluster.ok("GET /v1/jobs/1?wait_ms=60000").await;

    let cluster = cluster.restart().await;
    assert_eq!(cluster.ok("POST /v1/jobs/1/retry").await["tasks"]["pending"], 1);
    let order = Agent::join(&cluster, "n1").await.order().await;
    assert_eq!((order.attempt, order.params), (2, Ok(vec![("line".into(), "007".into())])));
}

#[tokio::test]
async fn a_repeated_submit_makes_one_job() {
    let submit = |cluster: &Cluster, token: &str, line: &str| {
        let job = json!({"command": "true", "each": [line]}).to_string();
        cluster.request_as(token, "POST /v1/jobs").header("idempotency-key", "k").body(job)
    };
    let cluster = Cluster::start().await;
    assert_eq!(answer(submit(&cluster, &cluster.admin, "a")).await.0, 201);

    let cluster = cluster.restart().await;
    let (status, job) = answer(submit(&cluster, &cluster.admin, "a")).await;
    assert_eq!((status, &job["id"]), (200, &json!(1)));
    is_refused(submit(&cluster, &cluster.admin, "b"), 409, "job 1").await;
    assert_eq!(succeeds(submit(&cluster, &cluster.token("ada", "user").await, "a")).await["id"], 2);
}

#[tokio::test]
async fn a_bad_job_is_refused_and_changes_nothing() {
    let cluster = Cluster::start().await;
    for (job, status, words) in [
        (json!({"command": "true", "retrys": 1}), 400, "retries"),
        (json!({"command": "true", "after": [7]}), 400, "no job 7"),
        (json!({"command": "true", "each": "files.txt"}), 400, "/v1/tables"),
        (json!({"command": "true", "upload": "."}), 400, "/v1/uploads"),
        (json!({"command": "true", "each": {"table": "0".repeat(64)}}), 400, "no table"),
        (json!({"command": "true", "upload": {"archive": "0".repeat(64)}}), 400, "no upload"),
        (json!({"command": "x".repeat(20 << 20)}), 413, "1 MiB"),
    ] {
        is_refused(cluster.request("POST /v1/jobs").json(&job), status, words).await;
    }
    is_refused(cluster.request("POST /v1/jobs").body(r#"{"comm"#), 400, "not valid JSON").await;
    assert_eq!(cluster.ok("GET /v1/jobs").await, json!([]));
}

#[tokio::test]
async fn ten_million_tasks_are_listed_by_the_page() {
    let cluster = Cluster::start().await;
    cluster.submit(json!({"command": "true", "array": "1-10000000"})).await;
    cluster.ok("POST /v1/jobs/1/cancel").await;
    let page = cluster.ok("GET /v1/jobs/1/tasks?state=canceled&after=9999998").await;
    assert_eq!(column(&page, "index"), json!([9_999_999, 10_000_000]));
    assert_eq!(cluster.ok("GET /v1/jobs/1/tasks?state=pending").await, json!([]));
}

#[tokio::test]
async fn the_server_is_idle_only_without_jobs_and_requests() {
    let cluster = Cluster::start().await;
    let is_idle = || cluster.server.idle_for() > Duration::ZERO;
    cluster.submit(json!({"command": "true"})).await;
    assert!(!is_idle());
    cluster.ok("POST /v1/jobs/1/cancel").await;
    eventually(async || is_idle().then_some(())).await;

    tokio::select! {
        events = cluster.ok("GET /v1/events?after=99&wait_ms=60000") => panic!("{events}"),
        () = eventually(async || (!is_idle()).then_some(())) => {}
    }
    eventually(async || is_idle().then_some(())).await;
}

#[tokio::test]
async fn a_failed_commit_is_not_acknowledged_and_fails_the_server() {
    let cluster = Cluster::start().await;
    let trigger = "CREATE TRIGGER refuse BEFORE INSERT ON jobs BEGIN SELECT RAISE(ABORT, 'no room'); END";
    rusqlite::Connection::open(cluster.path("muster.db")).unwrap().execute_batch(trigger).unwrap();

    let response = cluster.request("POST /v1/jobs").json(&json!({"command": "true"})).send().await;
    assert!(!response.is_ok_and(|response| response.status().is_success()));
    assert!(cluster.server.failed().await.to_string().contains("no room"));
}
