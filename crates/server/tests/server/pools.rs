use muster_protocol::{link::ToAgent, wire};
use serde_json::{Value, json};

use crate::{agent::Agent, cluster::*};

async fn upload(cluster: &Cluster, name: &str) -> Value {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(0);
    archive.append_data(&mut header, name, std::io::empty()).unwrap();
    succeeds(cluster.request("POST /v1/uploads").body(archive.into_inner().unwrap())).await["id"].take()
}

#[tokio::test]
async fn a_pool_is_stored_shown_as_its_file_and_deleted() {
    let cluster = Cluster::start().await;
    let applied = succeeds(cluster.request("POST /v1/pools").json(&json!({"name": "spot", "checks": "true"}))).await;
    let file = json!({"name": "spot", "checks": [{"name": "1", "run": "true", "every": "30s", "timeout": "10s"}]});
    assert_eq!(applied["spec"], file);

    let cluster = cluster.restart().await;
    assert_eq!(cluster.ok("GET /v1/pools/spot").await, applied);
    let pools = cluster.ok("GET /v1/pools").await;
    assert_eq!((column(&pools, "name"), column(&pools, "spec")), (json!(["spot"]), json!([null])));

    cluster.ok("DELETE /v1/pools/spot").await;
    let cluster = cluster.restart().await;
    for route in ["GET /v1/pools/spot", "DELETE /v1/pools/spot", "GET /v1/pools/spot/why"] {
        is_refused(cluster.request(route), 404, "spot").await;
    }
}

#[tokio::test]
async fn a_bad_pool_is_refused_and_leaves_nothing() {
    let cluster = Cluster::start().await;
    for (file, words) in [
        (json!({"name": "a", "max": 5}), "only a pool with a `provider`"),
        (json!({"name": "a", "files": {"/opt/app": "./app"}}), "reads no path"),
        (json!({"name": "a", "files": {"/opt/app": {"folder": "0".repeat(64)}}}), "has no upload"),
    ] {
        is_refused(cluster.request("POST /v1/pools").json(&file), 400, words).await;
    }
    is_refused(cluster.request("POST /v1/pools").body(vec![b' '; 2 << 20]), 413, "1 MiB").await;
    assert_eq!(cluster.ok("GET /v1/pools").await, json!([]));
}

#[tokio::test]
async fn a_pools_file_outlives_the_job_that_shared_it_and_reaches_the_nodes() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, "n1").await;
    let (shared, own) = (upload(&cluster, "shared").await, upload(&cluster, "own").await);
    let file = json!({"name": "default", "files": {"/opt/app": {"folder": shared}}});
    succeeds(cluster.request("POST /v1/pools").json(&file)).await;
    for (job, archive) in [(1, shared), (2, own)] {
        cluster.submit(json!({"command": "true", "pool": "none", "upload": {"archive": archive}})).await;
        cluster.ok(&format!("POST /v1/jobs/{job}/cancel")).await;
        cluster.ok(&format!("DELETE /v1/jobs/{job}")).await;
    }
    // Jobs are purged in order, so the first is done with once a file has gone.
    eventually(async || (cluster.files_in("uploads") < 2).then_some(())).await;

    let Some(ToAgent::Setup(setup)) = agent.receive().await else { panic!("the node got no setup") };
    let route = format!("GET {}", wire::upload_path(&setup.files[0].archive));
    assert_eq!(cluster.request_as(&agent.credential, &route).send().await.unwrap().status(), 200);
}
