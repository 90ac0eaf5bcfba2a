use std::{io, sync::Arc};

use futures_util::{StreamExt, stream};
use muster_model::{
    AssignmentId,
    Stream::{Outputs, Stderr, Stdout},
    exit::{Output, StreamSizes},
};
use muster_protocol::{api, link::ToServer};
use reqwest::Body;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    agent::{Agent, inline},
    cluster::*,
};

async fn running_task() -> (Cluster, Agent, AssignmentId) {
    let cluster = Cluster::start().await;
    cluster.submit(json!({"command": "true"})).await;
    let mut agent = Agent::join(&cluster, "n1").await;
    let id = agent.order().await.id;
    agent.send(ToServer::Started(id)).await;
    (cluster, agent, id)
}

/// The bytes, and whether they are the last.
async fn log(cluster: &Cluster, offset: usize) -> (Vec<u8>, bool) {
    let route = format!("GET /v1/jobs/1/tasks/0/logs/stdout?offset={offset}&wait_ms=60000");
    let response = cluster.request(&route).send().await.unwrap();
    assert_eq!(response.headers()[api::ATTEMPT_HEADER], "1");
    let complete = response.headers()[api::COMPLETE_HEADER] == "true";
    (response.bytes().await.unwrap().into(), complete)
}

#[tokio::test]
async fn chunks_that_stall_hold_up_no_other_and_still_arrive_whole() {
    let (cluster, agent, id) = running_task().await;
    let (go, waiting) = (CancellationToken::new(), Arc::new(Semaphore::new(0)));
    // With no length given, each takes room for the largest chunk, and 16 take all there is.
    let stalled = [(); 24].map(|()| {
        let (go, waiting) = (go.clone(), waiting.clone());
        let rest = async move {
            waiting.add_permits(1);
            go.cancelled().await;
            "ed"
        };
        let body = Body::wrap_stream(stream::iter(["stall"]).chain(stream::once(rest)).map(io::Result::Ok));
        tokio::spawn(succeeds(agent.ship(&cluster, id, Stdout, 0, b"").body(body).timeout(10 * DEADLINE)))
    });
    drop(waiting.acquire_many(24).await);

    for offset in 0..3 {
        assert_eq!(succeeds(agent.ship(&cluster, id, Stderr, offset, b"x")).await["length"], offset + 1);
    }
    go.cancel();
    for shipment in stalled {
        assert_eq!(shipment.await.unwrap()["length"], 7);
    }
    assert_eq!(log(&cluster, 0).await.0, b"stalled");
}

#[tokio::test]
async fn only_what_continues_a_stream_is_kept() {
    let (cluster, agent, id) = running_task().await;
    for (offset, bytes, length) in [(0, "", 0), (0, "abc", 3), (0, "abc", 3), (9, "gap", 3), (1, "bcde", 5)] {
        assert_eq!(succeeds(agent.ship(&cluster, id, Stdout, offset, bytes.as_bytes())).await["length"], length);
    }
    assert_eq!(log(&cluster, 0).await, (b"abcde".into(), false));

    let cluster = cluster.restart().await;
    let (page, _) = tokio::join!(log(&cluster, 5), succeeds(agent.ship(&cluster, id, Stdout, 5, b"f")));
    assert_eq!(page, (b"f".into(), false));
}

#[tokio::test]
async fn spooled_output_comes_back_whole_and_goes_with_its_job() {
    let (cluster, mut agent, id) = running_task().await;
    let stdout: Vec<u8> = (0..5u32 << 20).map(|at| (at % 251) as u8).collect();
    for (piece, offset) in stdout.chunks(3 << 20).zip([0, 3 << 20]) {
        let ship = |stream| succeeds(agent.ship(&cluster, id, stream, offset, piece));
        tokio::join!(ship(Stdout), ship(Outputs));
    }
    succeeds(agent.ship(&cluster, id, Stderr, 0, b"hm")).await;
    agent
        .finish(id, 0, Output::Spooled(StreamSizes { stdout: 5 << 20, stderr: 2, outputs: 5 << 20, metrics: 0 }))
        .await;

    let ended = cluster.ok("GET /v1/jobs/1/progress?wait_ms=60000").await["ended"][0].take();
    assert_eq!(ended["stdout"], json!({"bytes": 5 << 20}));
    assert_eq!(ended["stderr"], json!({"bytes": 2, "base64": "aG0="}));
    assert_eq!(ended["outputs_bytes"], 5 << 20);
    assert!(log(&cluster, 0).await == (stdout[..4 << 20].into(), false));
    assert!(log(&cluster, 4 << 20).await == (stdout[4 << 20..].into(), true));
    assert!(log(&cluster, usize::MAX).await == (Vec::new(), true));
    assert!(cluster.request("GET /v1/jobs/1/tasks/0/outputs").send().await.unwrap().bytes().await.unwrap() == stdout);

    assert_eq!(cluster.files_in("output"), 1);
    cluster.ok("DELETE /v1/jobs/1").await;
    is_refused(cluster.request("GET /v1/jobs/1/tasks/0/logs/stdout"), 404, "no job 1").await;
    eventually(async || (cluster.files_in("output") == 0).then_some(())).await;
}

#[tokio::test]
async fn a_follower_wakes_for_a_result_with_inline_output() {
    let (cluster, mut agent, id) = running_task().await;
    let (page, ()) = tokio::join!(log(&cluster, 1), agent.finish(id, 0, inline(b"a\0b")));
    assert_eq!(page, (b"\0b".into(), true));
    assert_eq!(cluster.files_in("output"), 0);
}

#[tokio::test]
async fn a_node_ships_only_its_own_output() {
    let (cluster, mut agent, id) = running_task().await;
    let other = Agent::join(&cluster, "n2").await;
    is_refused(other.ship(&cluster, id, Stdout, 0, &[0; 4 << 20]), 410, "no more").await;
    is_refused(agent.ship(&cluster, id, Stdout, 0, &[0; 5 << 20]), 413, "4 MiB").await;
    agent.credential = "guess".into();
    is_refused(agent.ship(&cluster, id, Stdout, 0, b"x"), 401, "credential").await;
    assert_eq!(cluster.files_in("output"), 0);
}

#[tokio::test]
async fn a_pack_of_a_newer_format_is_left_as_it_is() {
    let (cluster, agent, id) = running_task().await;
    std::fs::write(cluster.path("output/1.pack"), "muster-pack 002\nmore").unwrap();
    is_refused(agent.ship(&cluster, id, Stdout, 0, b"x"), 503, "newer").await;
    assert_eq!(std::fs::read(cluster.path("output/1.pack")).unwrap(), b"muster-pack 002\nmore");
}
