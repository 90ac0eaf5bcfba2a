//! What is under way when a token is revoked, or a node is removed.

use futures_util::stream;
use muster_model::{
    Stream,
    exit::{Output, StreamSizes},
};
use muster_protocol::{
    exec,
    link::{Refusal, ToAgent, ToServer},
};
use reqwest::{Body, RequestBuilder, Upgraded};
use serde_json::json;
use tokio::{io::AsyncReadExt, sync::oneshot};

use crate::{agent::Agent, cluster::*};

/// Returns once the server has begun to handle it, which shows in the local cluster's measure of idleness.
async fn under_way(cluster: &Cluster, request: RequestBuilder) -> tokio::task::JoinHandle<(u16, serde_json::Value)> {
    eventually(async || (!cluster.server.idle_for().is_zero()).then_some(())).await;
    let answered = tokio::spawn(answer(request));
    eventually(async || cluster.server.idle_for().is_zero().then_some(())).await;
    answered
}

#[tokio::test]
async fn a_long_poll_ends_with_its_token_or_its_session() {
    let cluster = Cluster::start().await;
    for (name, as_session, logs_out) in [("ada", false, false), ("bob", true, false), ("eve", true, true)] {
        let mut bearer = cluster.token(name, "viewer").await;
        if as_session {
            bearer =
                succeeds(cluster.request_as(&bearer, "POST /v1/sessions")).await["session"].as_str().unwrap().into();
        }
        let poll = under_way(&cluster, cluster.request_as(&bearer, "GET /v1/events?job=9&wait_ms=60000")).await;

        match logs_out {
            true => succeeds(cluster.request_as(&bearer, "DELETE /v1/sessions/current")).await,
            false => cluster.ok(&format!("DELETE /v1/tokens/{name}")).await,
        };

        let (status, body) = poll.await.unwrap();
        assert!(status == 401 && body.to_string().contains("during this request"), "{name}: {status} {body}");
    }
}

#[tokio::test]
async fn a_submit_whose_body_comes_after_the_revocation_makes_no_job() {
    let cluster = Cluster::start().await;
    let (token, (send, sent)) = (cluster.token("ada", "user").await, oneshot::channel::<&str>());
    let request = cluster.request_as(&token, "POST /v1/jobs").body(Body::wrap_stream(stream::once(sent)));
    let submit = under_way(&cluster, request).await;

    cluster.ok("DELETE /v1/tokens/ada").await;
    let _ = send.send(r#"{"command": "true"}"#);

    assert_eq!(submit.await.unwrap().0, 401);
    assert_eq!(cluster.ok("GET /v1/jobs").await, json!([]));
}

#[tokio::test]
async fn a_download_breaks_off() {
    /// More than the sockets hold.
    const CHUNKS: u64 = 10;
    let cluster = Cluster::start().await;
    let (token, mut agent) = (cluster.token("ada", "viewer").await, Agent::join(&cluster, "n").await);
    cluster.submit(json!({"command": "true", "outputs": "*"})).await;
    let (id, chunk) = (agent.order().await.id, vec![7; 4 << 20]);
    for number in 0..CHUNKS {
        succeeds(agent.ship(&cluster, id, Stream::Outputs, number << 22, &chunk)).await;
    }
    agent.finish(id, 0, Output::Spooled(StreamSizes { outputs: CHUNKS << 22, ..StreamSizes::default() })).await;
    eventually(async || (cluster.ok("GET /v1/jobs/1").await["state"] == "succeeded").then_some(())).await;
    let download = cluster.request_as(&token, "GET /v1/jobs/1/tasks/0/outputs").send().await.unwrap();
    assert_eq!(download.status(), 200);

    cluster.ok("DELETE /v1/tokens/ada").await;

    assert!(download.bytes().await.is_err());
}

async fn upgraded(request: RequestBuilder) -> Upgraded {
    let response = request.header("connection", "upgrade").header("upgrade", exec::PROTOCOL).send().await;
    response.unwrap().upgrade().await.unwrap()
}

/// The agent stops nothing when it is told to, and keeps its end of a session open.
#[tokio::test]
async fn a_removed_node_only_hands_in_its_output_and_one_removed_now_does_nothing() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n").await;
    cluster.submit(json!({"command": "true"})).await;
    let id = agent.order().await.id;
    agent.send(ToServer::Started(id)).await;
    eventually(async || (cluster.ok("GET /v1/jobs/1").await["tasks"]["running"] == 1).then_some(())).await;
    let (mut client, _nodes_end) = tokio::join!(upgraded(cluster.request("POST /v1/jobs/1/exec")), async {
        let Some(ToAgent::Exec { key, .. }) = agent.receive().await else { panic!("the node was not called") };
        upgraded(cluster.request_as(&agent.credential, &format!("POST {}", exec::agent_path(&key)))).await
    });
    let (credential, upload) = (agent.credential.clone(), format!("GET /agent/v1/uploads/{}", "0".repeat(64)));

    cluster.ok("POST /v1/nodes/n/remove").await;

    // Silence would end it too, but only after a minute.
    let ended = tokio::time::timeout(exec::SILENCE * 3 / 4, client.read_u8()).await;
    assert!(ended.expect("the session is still open").is_err());
    is_refused(cluster.request_as(&credential, &upload), 401, "no node").await;
    succeeds(agent.ship(&cluster, id, Stream::Stdout, 0, b"last words")).await;
    assert_eq!(agent.receive().await, Some(ToAgent::Stop(id)));

    assert_eq!(cluster.ok("POST /v1/nodes/n/remove?now=true").await["removed"], true);

    is_refused(agent.ship(&cluster, id, Stream::Stdout, 10, b"more"), 410, "no more").await;
    is_refused(cluster.request_as(&credential, "POST /agent/v1/log"), 401, "no node").await;
    while agent.receive().await.expect("the link closed without a cause")
        != ToAgent::Refused(Refusal::Removed("n".into()))
    {}
    let attempt = &cluster.ok("GET /v1/jobs/1/tasks/0").await["attempts"][0];
    assert_eq!((&attempt["outcome"], &attempt["charged"]), (&json!("lost"), &json!(false)));
}
