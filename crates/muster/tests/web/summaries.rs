//! The routes behind the pages, without a browser.

use muster_testkit::{Cluster, Value, has_program, json, require, wait_for};

use crate::{MUSTER, remote};

/// The status and the body.
fn ask(cluster: &Cluster, bearer: &str, method: &str, route: &str) -> (u16, Value) {
    let (status, body) = cluster.curl(bearer, &format!("/v1/{route}"), &["-X", method]);
    (status, body.parse().unwrap_or_default())
}

fn get(cluster: &Cluster, route: &str) -> Value {
    let (status, body) = ask(cluster, &cluster.token("admin"), "GET", route);
    assert_eq!(status, 200, "{body}");
    body
}

fn each(list: &Value, pick: impl Fn(&Value) -> Value) -> Value {
    list.as_array().unwrap().iter().map(pick).collect()
}

#[test]
fn the_map_and_the_timeline_agree_with_the_tasks() {
    require!(has_program("curl"), "it needs curl");
    let cluster = remote();
    let gate = cluster.gate("go");
    let script = format!("case {{{{index}}}} in 10) exit 1;; 0|20) ;; *) {};; esac", gate.wait());
    let job = cluster.submit_script(&["--array", "0-90:10", "--max-parallel", "2"], &script);
    wait_for("two tasks to hang", || {
        cluster.job(&job)["tasks"] == json!({"pending": 5, "running": 2, "succeeded": 2, "failed": 1, "canceled": 0})
    });
    let map = |query: &str| {
        let states = ["pending", "running", "succeeded", "failed", "canceled"];
        let bin = |bin: &Value| json!([bin["first"], bin["last"], states.map(|state| &bin["tasks"][state])]);
        each(&get(&cluster, &format!("jobs/{job}/map?{query}"))["bins"], bin)
    };

    assert_eq!(map("limit=3"), json!([[0, 40, [0, 2, 2, 1, 0]], [50, 90, [5, 0, 0, 0, 0]]]));
    assert_eq!(map("first=5&last=29"), json!([[10, 10, [0, 0, 0, 1, 0]], [20, 20, [0, 0, 1, 0, 0]]]));
    assert_eq!(map("first=50&last=20"), json!([]));
    let timeline = get(&cluster, &format!("jobs/{job}/timeline"));
    assert_eq!(
        each(&timeline["attempts"], |attempt| json!([attempt["task"], attempt["node"], attempt["outcome"]])),
        json!([
            [0, "a", "succeeded"],
            [10, "a", "failed"],
            [20, "a", "succeeded"],
            [30, "a", "running"],
            [40, "a", "running"]
        ])
    );

    cluster.muster(&["job", "cancel", &job]).success();
    cluster.wait(&job).exits_with(1);
    assert_eq!(map("limit=1&last=4294967295"), json!([[0, 90, [0, 0, 2, 1, 7]]]));
}

#[test]
fn the_history_and_a_session_outlast_a_restart() {
    require!(has_program("curl"), "it needs curl");
    let cluster = remote();
    let (_, opened) = ask(&cluster, &cluster.token("admin"), "POST", "sessions");
    cluster.wait(&cluster.submit_script(&["--array", "1-5"], "[ {{index}} != 2 ]")).exits_with(1);
    let ended = || {
        let (_, history) = ask(&cluster, opened["session"].as_str().unwrap(), "GET", "history");
        let points = history["points"].as_array().unwrap();
        ["succeeded", "failed"].map(|key| points.iter().map(|point| point[key].as_u64().unwrap()).sum::<u64>())
    };
    wait_for("the history to count the attempts", || ended() == [4, 1]);

    cluster.restart_server();

    assert_eq!(ended(), [4, 1]);
    assert_eq!(ask(&cluster, &cluster.token("admin"), "GET", "history?seconds=0").0, 400);
}

#[test]
fn a_session_does_only_what_the_pages_do() {
    require!(has_program("curl"), "it needs curl");
    let cluster = Cluster::start(MUSTER, &[]);
    for _ in 0..3 {
        cluster.submit(&["--", "true"]);
    }
    let secret = |bearer: &str, route, key| ask(&cluster, bearer, "POST", route).1[key].as_str().unwrap().to_owned();
    let ticket = secret(&cluster.token("admin"), "tickets", "ticket");
    assert_eq!(ask(&cluster, &ticket, "GET", "status").0, 401);
    let session = secret(&ticket, "sessions", "session");
    let status = |method, route| ask(&cluster, &session, method, route).0;

    assert_eq!(ask(&cluster, &ticket, "POST", "sessions").0, 401);
    assert_eq!(ask(&cluster, &cluster.token("join"), "POST", "sessions").0, 403);
    for route in ["jobs", "tokens", "tickets", "sessions", "pools", "jobs/1/exec", "nodes/a/remove"] {
        assert_eq!(status("POST", route), 403, "{route}");
    }
    assert_eq!([status("DELETE", "jobs/1"), status("POST", "jobs/1/hold")], [403, 200]);
    assert_eq!(each(&ask(&cluster, &session, "GET", "jobs?before=3").1, |job| job["id"].clone()), json!([2, 1]));
    assert_eq!([status("DELETE", "sessions/current"), status("GET", "status")], [204, 401]);
}
