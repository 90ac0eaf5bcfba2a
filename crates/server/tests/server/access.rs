use serde_json::json;

use crate::cluster::*;

#[tokio::test]
async fn a_user_changes_only_their_own_jobs() {
    let cluster = Cluster::start().await;
    let (ada, bob) = (cluster.token("ada", "user").await, cluster.token("bob", "user").await);
    let job = succeeds(cluster.request_as(&ada, "POST /v1/jobs").json(&json!({"command": "true"}))).await;
    assert_eq!(job["owner"], "ada");

    let actions = ["cancel", "hold", "resume", "retry", "exec"].map(|action| format!("POST /v1/jobs/1/{action}"));
    for route in actions.iter().map(String::as_str).chain(["DELETE /v1/jobs/1"]) {
        is_refused(cluster.request_as(&bob, route), 403, "belongs to ada").await;
    }
    assert_eq!(succeeds(cluster.request_as(&ada, "POST /v1/jobs/1/hold")).await["state"], "held");
    assert_eq!(cluster.ok("POST /v1/jobs/1/cancel").await["reason"], "canceled by admin");
}

#[tokio::test]
async fn a_revoked_token_is_void_at_once_and_for_good() {
    let cluster = Cluster::start().await;
    let (kept, revoked) = (cluster.token("kept", "viewer").await, cluster.token("ada", "user").await);
    let newest = cluster.ok("GET /v1/events?limit=1").await[0]["id"].clone();
    let route = format!("GET /v1/events?after={newest}&wait_ms=60000");
    let (events, _) = tokio::join!(cluster.ok(&route), cluster.ok("DELETE /v1/tokens/ada"));
    assert_eq!(events[0]["message"], r#"user token "ada" revoked by admin"#);
    is_refused(cluster.request_as(&revoked, "GET /v1/whoami"), 401, "revoked").await;

    let cluster = cluster.restart().await;
    is_refused(cluster.request_as(&revoked, "GET /v1/whoami"), 401, "revoked").await;
    assert_eq!(succeeds(cluster.request_as(&kept, "GET /v1/whoami")).await["role"], "viewer");
    let tokens = cluster.ok("GET /v1/tokens").await;
    assert_eq!(column(&tokens, "name"), json!(["admin", "join", "kept"]));
    assert!(!tokens.to_string().contains("muster1_"));
}

#[tokio::test]
async fn mistakes_with_tokens_are_refused() {
    let cluster = Cluster::start().await;
    let create = |name: &str, role: &str| cluster.request("POST /v1/tokens").json(&json!({"name": name, "role": role}));
    is_refused(create("join", "user"), 409, "already").await;
    is_refused(create("../x", "user"), 400, "not a valid token name").await;
    is_refused(create("x", "root"), 400, "`viewer`").await;
    is_refused(cluster.request("DELETE /v1/tokens/admin"), 409, "last admin").await;
}

#[tokio::test]
async fn every_mistake_in_a_url_gets_the_one_shape() {
    let cluster = Cluster::start().await;
    cluster.submit(json!({"command": "true"})).await;
    for (route, status, words) in [
        ("GET /v2/jobs", 404, "no route"),
        ("PUT /v1/jobs", 405, "does not take PUT"),
        ("GET /v1/jobs/seven", 400, "seven"),
        ("GET /v1/jobs/%0A%FF", 400, "bad id"),
        ("GET /v1/jobs/18446744073709551615", 404, "no job"),
        ("GET /v1/jobs?state=done%0A", 400, "`succeeded`"),
        ("GET /v1/jobs?limit=1001", 400, "limit: must be from 1 to 1000"),
        ("GET /v1/jobs?stat=held", 400, "`stat`"),
        ("GET /v1/jobs/1?wait_ms=-1", 400, "wait_ms"),
        ("GET /v1/jobs/1/tasks/1", 404, "job 1 has no task 1"),
        ("GET /v1/jobs/1/tasks/0/logs/outputs", 404, "stdout and stderr"),
        ("GET /v1/jobs/1/tasks/0/logs/stdout?attempt=2", 404, "no attempt 2"),
        ("GET /v1/jobs/1/tasks/0/outputs", 404, "no outputs"),
        ("DELETE /v1/jobs/1", 409, "has not ended"),
    ] {
        is_refused(cluster.request(route), status, words).await;
    }
    assert_eq!(column(&cluster.ok("GET /v1/jobs?state=&after=&limit=").await, "id"), json!([1]));
    assert_eq!(cluster.ok("GET /v1/events?after=18446744073709551615").await, json!([]));
}
