//! `/openapi.json`, against the server that it describes.

use std::{env, path::Path, time::Duration};

use muster_testkit::{Cluster, Launch, Network, Value, installed, json, require_root_and};

use crate::{MUSTER, get, json_of, post_all};

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    let parts =
        value.as_object().into_iter().flat_map(|map| map.values()).chain(value.as_array().into_iter().flatten());
    parts.for_each(|part| references(part, found));
}

#[test]
fn the_description_is_whole_and_each_route_takes_the_role_that_it_names() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (status, text) = cluster.curl("", "/openapi.json", &[]);
    assert_eq!(status, 200);
    let (document, mut found) = (json_of(&text), Vec::new());
    references(&document, &mut found);
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} leads nowhere");
    }

    let roles = ["join", "viewer", "user", "admin"];
    let tokens = roles.map(|role| cluster.create_token(&format!("a-{role}"), role));
    for (path, item) in document["paths"].as_object().unwrap() {
        let path = path.split('/').map(|part| if part.starts_with('{') { "7" } else { part }).collect::<Vec<_>>();
        for (method, operation) in item.as_object().unwrap() {
            let (path, method) = (path.join("/"), method.to_uppercase());
            let status = |token: &str| cluster.curl(token, &path, &["-X", &method]).0;
            assert!(operation["summary"].is_string(), "{method} {path} needs a comment");
            let least = roles.iter().position(|role| operation["x-least-role"] == *role).unwrap_or(0);
            assert!(![401, 403].contains(&status(&tokens[least])), "{method} {path}");
            let (lower, refusal) = least.checked_sub(1).map_or(("", 401), |lower| (&tokens[lower], 403));
            assert_eq!(status(lower), refusal, "{method} {path}");
        }
    }
}

#[test]
fn every_refusal_has_one_shape() {
    let cluster = Cluster::start(MUSTER, &[]);
    let refusals: &[(&str, &[&str], u16, &str)] = &[
        ("/v1/nothing", &[], 404, "not_found"),
        ("/v2/jobs", &[], 404, "not_found"),
        ("/v1/jobs/", &[], 404, "not_found"),
        ("/v1/jobs", &["-X", "PUT"], 405, "invalid"),
        ("/metrics", &["-X", "POST"], 405, "invalid"),
        ("/openapi.json", &["-X", "POST"], 405, "invalid"),
        ("/v1/jobs/one", &[], 400, "invalid"),
        ("/v1/jobs/99999999999999999999", &[], 400, "invalid"),
        ("/v1/nodes/%ff", &[], 400, "invalid"),
        ("/v1/nodes?limit=1001", &[], 400, "invalid"),
        ("/v1/jobs?limit=1&limit=2", &[], 400, "invalid"),
        ("/v1/pools?colour=red", &[], 400, "invalid"),
        ("/v1/jobs", &["-d", "{"], 400, "invalid"),
        ("/v1/tokens", &["-d", "[]"], 400, "invalid"),
        ("/v1/tokens", &["-d", &"x".repeat(5000)], 413, "too_large"),
    ];
    for (path, flags, status, kind) in refusals {
        let answer = cluster.curl(&cluster.token("admin"), path, flags);
        let body = json_of(&answer.1);
        assert_eq!((answer.0, &body["error"]), (*status, &json!(kind)), "{path}: {body}");
        assert!(body["message"].is_string() && body.as_object().unwrap().len() == 2, "{path}: {body}");
    }
}

#[test]
fn lists_by_name_come_in_pages_and_the_command_line_prints_them_whole() {
    let cluster = Cluster::start(MUSTER, &[]);
    for name in ["c", "a", "b"] {
        cluster.agent(name, &["--pool", &format!("of-{name}")]);
    }
    post_all(&cluster, "/v1/pools", (0..1000).map(|number| json!({"name": format!("p{number:03}")})));
    let names = |list: Value| -> Vec<_> { list.as_array().unwrap().iter().map(|it| it["name"].clone()).collect() };
    let page = |path| names(json_of(&get(&cluster, path)));

    assert_eq!(page("/v1/nodes?limit=2"), ["a", "b"]);
    assert_eq!(page("/v1/nodes?limit=2&after=b"), ["c"]);
    assert_eq!(page("/v1/pools?limit=1&after=of-aa"), ["of-b"]);
    assert_eq!(page("/v1/tokens?after=admin"), ["join"]);
    assert_eq!(page("/v1/pools").len(), 1000);
    let all = names(cluster.json(&["pool", "list"]));
    assert_eq!((all.len(), &all[0], &all[1002]), (1003, &json!("of-a"), &json!("p999")));
}

/// The server can reach nothing and finds no program, it has no node, and `fuzz_hooks.py` spoils every provider.
#[test]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    require_root_and!(Network::PROGRAMS);
    let Some(schemathesis) = installed("schemathesis/bin/schemathesis") else {
        return muster_testkit::skip("it needs target/tools/schemathesis");
    };
    let _closed = Network::enter();
    let cluster = Cluster::new(MUSTER).listening_on(([127, 0, 0, 1], 7420).into());
    cluster.start_server(Launch::flags(&[]).env("PATH", "/nowhere"));
    let token = cluster.create_token("the-fuzzer", "admin");

    // Real attempts and a real node to read, which is gone before the first request.
    let agent = cluster.agent("a", &[]);
    let job = cluster.submit_script(&["--array", "0-2", "--output", "out"], "echo {{index}} | tee out; exit {{index}}");
    cluster.wait(&job).exits_with(1);
    cluster.muster(&["node", "remove", "a"]).success();
    agent.kill();

    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/monitoring");
    let mut run = cluster.program(schemathesis);
    run.env("SCHEMATHESIS_HOOKS", here.join("fuzz_hooks.py")).env("PYTHONDONTWRITEBYTECODE", "1");
    run.arg("--config-file").arg(here.join("schemathesis.toml"));
    run.args(["run", &format!("{}/openapi.json", cluster.url()), "--no-color", "--tls-verify"]);
    run.arg(cluster.server().data_dir().join("ca.pem")).args(["-H", &format!("Authorization: Bearer {token}")]);
    run.args(["--seed", &setting("FUZZ_SEED", "1"), "--max-examples", &setting("FUZZ_EXAMPLES", "5")]);
    run.args(["--phases", &setting("FUZZ_PHASES", "examples,coverage,fuzzing")]);
    let report = cluster.spawn(&mut run).finish_within(Duration::from_secs(3600));
    println!("{}", report.text());
    assert!(report.success().text().contains(" passed"));

    assert_eq!(cluster.curl(&token, "/v1/nodes", &[]), (200, "[]".into()));
    assert!(!cluster.curl(&token, "/v1/pools", &[]).1.contains("\"scaling\":"));
}
