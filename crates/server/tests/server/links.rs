use std::fs;

use muster_protocol::{
    link::{Refusal, ToAgent, ToServer},
    wire,
};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{
    agent::{Agent, hello},
    cluster::*,
};

#[tokio::test]
async fn only_a_join_or_admin_token_invites() {
    let cluster = Cluster::start().await;
    for token in [String::new(), cluster.token("ada", "user").await] {
        let mut agent = Agent::dial(&cluster, "secret", &token).await;
        assert_eq!(agent.greet(hello("n1")).await, Some(ToAgent::Refused(Refusal::NotInvited)));
        assert_eq!(agent.receive().await, None);
    }
    for token in [cluster.admin.as_str(), "none is needed the second time"] {
        let greeting = Agent::dial(&cluster, "secret", token).await.greet(hello("n1")).await;
        assert!(matches!(greeting, Some(ToAgent::Welcome(_))));
    }
}

#[tokio::test]
async fn a_strangers_large_frame_is_refused_by_its_length() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::dial(&cluster, "secret", "").await;
    agent.link.write_u32(1 << 20).await.unwrap();
    agent.link.flush().await.unwrap();
    assert_eq!(agent.receive().await, Some(ToAgent::Refused(Refusal::NotInvited)));
}

#[tokio::test]
async fn a_bad_hello_or_version_is_told_why() {
    let cluster = Cluster::start().await;
    let greeting = Agent::dial(&cluster, "secret", &cluster.join_token()).await.greet(hello("a/b")).await;
    assert!(matches!(greeting, Some(ToAgent::Refused(Refusal::Other(cause))) if cause.contains("node name")));
    assert_eq!(cluster.ok("GET /v1/nodes").await, json!([]));

    let newer = || cluster.request(&format!("GET {}", wire::LINK_PATH)).header("upgrade", "muster-link/99");
    is_refused(newer(), 400, "muster-link/99").await;
    is_refused(newer(), 400, wire::LINK_PROTOCOL).await;
}

#[tokio::test]
async fn a_late_hello_does_not_replace_a_newer_link() {
    let cluster = Cluster::start().await;
    let mut older = Agent::dial(&cluster, "secret-of-n1", &cluster.join_token()).await;
    let mut newer = Agent::join(&cluster, "n1").await;
    assert_eq!(older.greet(hello("n1")).await, None);
    newer.send(ToServer::Heartbeat).await;
    assert_eq!(newer.receive().await, Some(ToAgent::Heartbeat));
}

#[tokio::test]
async fn a_message_of_a_newer_release_is_skipped() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n1").await;
    let mut frame = Vec::new();
    wire::encode(&json!({"gpu_report": [1, 2]}), &mut frame);
    agent.link.write_all(&frame).await.unwrap();
    agent.send(ToServer::Heartbeat).await;
    assert_eq!(agent.receive().await, Some(ToAgent::Heartbeat));
}

#[tokio::test]
async fn heartbeats_and_status_are_answered_while_a_commit_hangs() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n1").await;
    let obstacle = rusqlite::Connection::open(cluster.path("muster.db")).unwrap();
    obstacle.execute_batch("BEGIN IMMEDIATE").unwrap();

    let submit = tokio::spawn(succeeds(cluster.request("POST /v1/jobs").json(&json!({"command": "true"}))));
    eventually(async || cluster.ok("GET /v1/status").await["jobs"].get("pending").map(drop)).await;
    agent.send(ToServer::Heartbeat).await;
    assert_eq!(agent.receive().await, Some(ToAgent::Heartbeat));
    assert!(!submit.is_finished());

    drop(obstacle);
    assert_eq!(submit.await.unwrap()["id"], 1);
    assert_eq!(agent.order().await.attempt, 1);
}

#[tokio::test]
async fn heartbeats_pass_a_table_that_hangs_and_its_failure_is_the_orders() {
    let cluster = Cluster::start().await;
    let job = cluster.submit(json!({"command": "true", "each": ["a"]})).await;
    let table = cluster.path("tables").join(job["spec"]["each"]["table"].as_str().unwrap());
    fs::remove_file(&table).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &table, 0o600.into()).unwrap();

    let mut agent = Agent::join(&cluster, "n1").await;
    assert!(matches!(agent.receive().await, Some(ToAgent::Job(..))));
    agent.send(ToServer::Heartbeat).await;
    let answer = agent.receive().await;
    let _ends_the_hang = fs::File::options().read(true).write(true).open(&table).unwrap();
    assert_eq!(answer, Some(ToAgent::Heartbeat));
    assert!(agent.order().await.params.unwrap_err().contains("cannot read its copy"));
}

#[tokio::test]
async fn a_nodes_log_outlives_it() {
    let cluster = Cluster::start().await;
    let agent = Agent::join(&cluster, "n1").await;
    let log =
        |credential| cluster.request_as(credential, &format!("POST {}", wire::AGENT_LOG_PATH)).body("last words\n");
    succeeds(log(&agent.credential)).await;
    is_refused(log("guess"), 401, "credential").await;

    assert_eq!(cluster.ok("POST /v1/nodes/n1/drain").await["state"], "drained");
    assert_eq!(cluster.ok("POST /v1/nodes/n1/resume").await["state"], "ready");
    assert_eq!(cluster.ok("POST /v1/nodes/n1/remove").await["removed"], true);
    let cluster = cluster.restart().await;
    assert_eq!(cluster.ok("GET /v1/nodes").await, json!([]));
    assert_eq!(cluster.ok("GET /v1/nodes/n1/logs").await, "last words\n");
}
