//! The agent that these tests play knows neither `user` nor `secrets`.

use muster_model::{
    Setup,
    records::{Fitness, Health},
};
use muster_protocol::link::{ToAgent, ToServer};
use serde_json::json;

use crate::{agent::Agent, cluster::*};

#[tokio::test]
async fn one_that_would_skip_the_pools_user_gets_no_task_until_the_key_goes() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n").await;
    let mut apply = async |pool, state| {
        succeeds(cluster.request("POST /v1/pools").json(&pool)).await;
        assert!(matches!(agent.receive().await, Some(ToAgent::Setup(_))));
        let health = Health { revision: Some(Setup::default().revision()), fitness: Fitness::Fit, user: None };
        agent.send(ToServer::Health(health)).await;
        eventually(async || Some(cluster.ok("GET /v1/nodes/n").await).filter(|node| node["state"] == state)).await
    };

    let node = apply(json!({"name": "default", "user": "batch"}), "quarantined").await;
    assert!(node["reason"].as_str().unwrap().contains("too old to run tasks as the pool's user \"batch\""), "{node}");
    cluster.submit(json!({"command": "true"})).await;

    // Its next message is the new setup, and so no order.
    apply(json!({"name": "default"}), "ready").await;
    agent.order().await;
}

#[tokio::test]
async fn one_that_would_skip_a_jobs_secrets_gets_only_other_jobs() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n").await;
    succeeds(cluster.request("PUT /v1/secrets/KEY").json(&json!({"value": "v"}))).await;
    cluster.submit(json!({"command": "true", "secrets": ["KEY"]})).await;
    assert!(cluster.ok("GET /v1/jobs/1").await["reason"].as_str().unwrap().contains("too old for `secrets`"));

    cluster.submit(json!({"command": "true"})).await;

    assert_eq!(agent.order().await.task.job.0, 2);
}
