//! What programs outside see: the API's description, metrics, JSON logs and webhooks.

mod api;
#[path = "../clouds/http.rs"]
mod http;
mod logs;
mod metrics;
mod webhooks;

use muster_testkit::{Cluster, Value};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

#[track_caller]
fn get(cluster: &Cluster, path: &str) -> String {
    let (status, body) = cluster.curl(&cluster.token("admin"), path, &[]);
    assert_eq!(status, 200, "{path}: {body}");
    body
}

#[track_caller]
fn json_of(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// Many at once, so that they share their commits.
fn post_all(cluster: &Cluster, path: &str, bodies: impl Iterator<Item = Value>) {
    let (token, ca) = (cluster.token("admin"), cluster.server().data_dir().join("ca.pem"));
    let requests = bodies.map(|body| {
        let (url, ca, body) = (cluster.url(), ca.display(), body.to_string());
        format!(
            "url = \"{url}{path}\"\ncacert = \"{ca}\"\nfail\n\
             header = \"Authorization: Bearer {token}\"\ndata = {body:?}\n"
        )
    });
    let requests = cluster.write("requests", requests.collect::<Vec<_>>().join("next\n"));
    cluster
        .spawn(cluster.program("curl").args(["-sS", "-Z", "--parallel-max", "20", "-K", &requests]))
        .finish()
        .success();
}
