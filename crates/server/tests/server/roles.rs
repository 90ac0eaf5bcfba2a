//! Every route, for every kind of caller.

use std::collections::BTreeSet;

use muster_protocol::{
    link::{Refusal, ToAgent},
    wire,
};

use self::Takes::*;
use crate::{
    agent::{Agent, hello},
    cluster::*,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Takes {
    Anyone,
    /// A valid token, of any role.
    Token,
    Viewer,
    User,
    Admin,
    /// A node's own credential.
    Node,
    /// The token that a provider's machine was launched with, which none of these callers has.
    Machine,
    /// A token that may join, beside the new node's credential.
    Joiner,
}

/// With whether a browser's session may use it, if its token may.
const ROUTES: &[(&str, Takes, bool)] = &[
    ("GET /healthz", Anyone, true),
    ("GET /openapi.json", Anyone, true),
    ("GET /", Anyone, true),
    ("GET /ui", Anyone, true),
    ("GET /ui/", Anyone, true),
    ("GET /ui/{*page}", Anyone, true),
    ("GET /assets/{*name}", Anyone, true),
    ("GET /v1/whoami", Token, true),
    ("GET /metrics", Viewer, true),
    ("GET /v1/attention", Viewer, true),
    ("GET /v1/digest", Viewer, true),
    ("GET /v1/events", Viewer, true),
    ("GET /v1/history", Viewer, true),
    ("GET /v1/jobs", Viewer, true),
    ("GET /v1/jobs/{job}", Viewer, true),
    ("GET /v1/jobs/{job}/map", Viewer, true),
    ("GET /v1/jobs/{job}/progress", Viewer, true),
    ("GET /v1/jobs/{job}/results", Viewer, true),
    ("GET /v1/jobs/{job}/tasks", Viewer, true),
    ("GET /v1/jobs/{job}/tasks/{index}", Viewer, true),
    ("GET /v1/jobs/{job}/tasks/{index}/logs/{stream}", Viewer, true),
    ("GET /v1/jobs/{job}/tasks/{index}/metrics", Viewer, true),
    ("GET /v1/jobs/{job}/tasks/{index}/outputs", Viewer, true),
    ("GET /v1/jobs/{job}/tasks/{index}/why", Viewer, true),
    ("GET /v1/jobs/{job}/timeline", Viewer, true),
    ("GET /v1/jobs/{job}/why", Viewer, true),
    ("GET /v1/nodes", Viewer, true),
    ("GET /v1/nodes/{name}", Viewer, true),
    ("GET /v1/nodes/{name}/logs", Viewer, true),
    ("GET /v1/nodes/{name}/why", Viewer, true),
    ("GET /v1/pools", Viewer, true),
    ("GET /v1/pools/{name}", Viewer, true),
    ("GET /v1/pools/{name}/why", Viewer, true),
    ("GET /v1/secrets", Viewer, true),
    ("GET /v1/status", Viewer, true),
    ("GET /v1/why", Viewer, true),
    ("POST /v1/tickets", Viewer, false),
    ("POST /v1/sessions", Viewer, false),
    ("DELETE /v1/sessions/current", Viewer, true),
    ("POST /v1/jobs", User, false),
    ("POST /v1/jobs/{job}/cancel", User, true),
    ("POST /v1/jobs/{job}/hold", User, true),
    ("POST /v1/jobs/{job}/resume", User, true),
    ("POST /v1/jobs/{job}/retry", User, true),
    ("POST /v1/jobs/{job}/exec", User, false),
    ("DELETE /v1/jobs/{job}", User, false),
    ("POST /v1/tables", User, false),
    ("POST /v1/uploads", User, false),
    ("POST /v1/nodes/{name}/drain", Admin, true),
    ("POST /v1/nodes/{name}/resume", Admin, true),
    ("POST /v1/nodes/{name}/remove", Admin, false),
    ("POST /v1/pools", Admin, false),
    ("DELETE /v1/pools/{name}", Admin, false),
    ("GET /v1/tokens", Admin, true),
    ("POST /v1/tokens", Admin, false),
    ("DELETE /v1/tokens/{name}", Admin, false),
    ("PUT /v1/secrets/{name}", Admin, false),
    ("DELETE /v1/secrets/{name}", Admin, false),
    ("GET /v1/backup", Admin, false),
    ("GET /agent/v1/link", Joiner, false),
    ("POST /agent/v1/log", Node, false),
    ("POST /agent/v1/output/{assignment}/{stream}", Node, false),
    ("POST /agent/v1/exec/{key}", Node, false),
    ("GET /agent/v1/uploads/{id}", Node, false),
    ("GET /agent/v1/checkpoints/{assignment}", Node, false),
    ("POST /agent/v1/checkpoints/{assignment}", Node, false),
    ("POST /agent/v1/checkpoints/{assignment}/draft", Node, false),
    ("POST /agent/v1/checkpoints/{assignment}/trouble", Node, false),
    ("GET /agent/v1/checkpoints/{assignment}/parts", Node, false),
    ("GET /agent/v1/checkpoints/{assignment}/parts/{index}/{archive}", Node, false),
    ("GET /agent/v1/machines/{name}/agent", Machine, false),
    ("GET /agent/v1/machines/{name}/sha256", Machine, false),
    ("POST /agent/v1/machines/{name}/failure", Machine, false),
];

const ROLES: [&str; 4] = ["join", "viewer", "user", "admin"];

/// It names things that do not exist, so it changes nothing.
fn filled(route: &str) -> String {
    let part = |part: &str| match part {
        "{stream}" => "stdout".to_owned(),
        "{name}" => "absent".to_owned(),
        "{id}" => "0".repeat(64),
        "{*name}" => "app.js".to_owned(),
        _ if part.starts_with('{') => "9".to_owned(),
        _ => part.to_owned(),
    };
    route.split('/').map(part).collect::<Vec<_>>().join("/") + if route.contains("/agent/") { "?offset=0" } else { "" }
}

/// The status of the refusal, if there is to be one.
fn refusal(takes: Takes, for_sessions: bool, caller: &str) -> Option<u16> {
    let role = caller.trim_end_matches("'s session");
    let (least, rank) = match (takes, ROLES.iter().position(|known| *known == role)) {
        (Anyone, _) => return None,
        (Node, _) if caller == "node" => return None,
        (Node | Machine | Joiner, _) | (_, None) => return Some(401),
        (Token, Some(rank)) => (0, rank),
        (Viewer, Some(rank)) => (1, rank),
        (User, Some(rank)) => (2, rank),
        (Admin, Some(rank)) => (3, rank),
    };
    (rank < least || role != caller && !for_sessions).then_some(403)
}

#[tokio::test]
async fn each_route_takes_its_callers_and_no_other() {
    let cluster = Cluster::start().await;
    let node = Agent::join(&cluster, "n").await;
    let revoked = cluster.token("gone", "admin").await;
    cluster.ok("DELETE /v1/tokens/gone").await;
    let strangers = [("nobody", String::new()), ("a guess", "guess".into()), ("revoked", revoked)];
    let mut callers: Vec<_> = strangers.map(|(name, secret)| (name.to_owned(), secret)).into();
    callers.push(("node".into(), node.credential.clone()));
    for role in ROLES {
        let token = cluster.token(&format!("a-{role}"), role).await;
        if role != "join" {
            let session = succeeds(cluster.request_as(&token, "POST /v1/sessions")).await;
            callers.push((format!("{role}'s session"), session["session"].as_str().unwrap().to_owned()));
        }
        callers.push((role.to_owned(), token));
    }
    // The logout comes last.
    let mut routes = ROUTES.to_vec();
    routes.sort_by_key(|(route, ..)| route.ends_with("/sessions/current"));

    for (route, takes, for_sessions) in routes {
        for (number, (caller, secret)) in callers.iter().enumerate() {
            if takes == Joiner {
                let mut agent = Agent::dial(&cluster, &format!("credential-{number}"), secret).await;
                match (caller.as_str(), agent.greet(hello(&format!("n{number}"))).await) {
                    ("join" | "admin", greeting) => assert!(matches!(greeting, Some(ToAgent::Welcome(_))), "{caller}"),
                    (_, greeting) => assert_eq!(greeting, Some(ToAgent::Refused(Refusal::NotInvited)), "{caller}"),
                }
                continue;
            }
            let mut request = cluster.request_as(secret, &filled(route)).build().unwrap();
            if secret.is_empty() {
                request.headers_mut().remove("authorization");
            }
            let response = cluster.http.execute(request).await.unwrap();
            let (status, body) = (response.status().as_u16(), response.text().await.unwrap());
            let is_right = match refusal(takes, for_sessions, caller) {
                Some(refusal) => status == refusal,
                None => {
                    matches!(status, 200..400 | 400 | 404 | 409 | 410)
                        && !body.starts_with(r#"{"error":"not_found","message":"there is no route"#)
                }
            };
            assert!(is_right, "{route}, for {caller}: {status} {body:.300}");
        }
    }
}

#[tokio::test]
async fn the_table_has_every_route() {
    let document = Cluster::start().await.ok("GET /openapi.json").await;
    let mut described = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        described.extend(item.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    // The others are found where they are routed.
    let sources = [
        include_str!("../../src/http/mod.rs"),
        include_str!("../../src/http/web/pages.rs"),
        include_str!("../../src/http/openapi/mod.rs"),
    ];
    for call in sources.iter().flat_map(|source| source.split(".route(").skip(1)) {
        let (path, handlers) = call.lines().next().unwrap().split_once(',').unwrap();
        let path = match path {
            "wire::LINK_PATH" => wire::LINK_PATH,
            "wire::AGENT_LOG_PATH" => wire::AGENT_LOG_PATH,
            quoted => quoted.trim_matches('"'),
        };
        let methods =
            ["post", "put", "delete", "get"].into_iter().filter(|method| handlers.contains(&format!("{method}(")));
        let methods: Vec<_> = methods.map(str::to_uppercase).collect();
        described.extend(methods.iter().map(|method| format!("{method} {path}")));
        described.extend(methods.is_empty().then(|| format!("GET {path}")));
    }

    let rows: BTreeSet<_> = ROUTES.iter().map(|(route, ..)| (*route).to_owned()).collect();
    assert_eq!(rows.symmetric_difference(&described).collect::<Vec<_>>(), [""; 0], "only in the table, or not in it");
}
