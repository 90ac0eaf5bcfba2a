//! `--log-format json`.

use muster_testkit::{Cluster, Daemon, Launch, Value, wait_for};

use crate::{MUSTER, json_of};

fn lines(daemon: &Daemon) -> Vec<Value> {
    // The test's own notes in the file are not the log's.
    let lines: Vec<_> = daemon.log().lines().filter(|line| !line.starts_with("[test: ")).map(json_of).collect();
    for line in &lines {
        assert!(line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{line}");
        assert!(["info", "warn", "error"].contains(&line["level"].as_str().unwrap()) && line["message"].is_string());
    }
    lines
}

#[test]
fn every_line_is_an_object_and_an_event_names_its_subject() {
    let cluster = Cluster::start(MUSTER, &["--log-format", "json"]);
    let agent = cluster.agent_with("a", Launch::flags(&[]).env("MUSTER_LOG_FORMAT", "json"));
    let job = cluster.submit_script(&["--name", r#"", "level": "x\"#], "true");
    cluster.wait(&job).success();
    wait_for("the agent's log to arrive", || !cluster.muster(&["node", "logs", "a"]).text().is_empty());
    assert!(cluster.muster(&["node", "logs", "a"]).text().lines().all(|line| line.starts_with("20")));
    agent.terminate();
    cluster.server().terminate();

    let of_server = lines(&cluster.server());
    let of_kind = |kind| of_server.iter().find(|line| line["kind"] == kind).unwrap();
    assert!(of_kind("job_submitted")["message"].as_str().unwrap().contains("level"));
    assert_eq!(of_kind("job_succeeded")["job"], 1);
    assert_eq!([&of_kind("node_joined")["node"], &of_kind("node_joined")["pool"]], ["a", "default"]);
    for lines in [of_server.clone(), lines(&agent)] {
        assert!(lines.iter().any(|line| line["message"].as_str().unwrap().starts_with("exiting: received SIGTERM")));
    }
}

#[test]
fn text_stays_the_default_and_another_format_is_refused() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.submit_script(&[], "true");
    wait_for("the event's line", || cluster.server().log().contains("submitted"));
    assert!(!cluster.server().log().contains("job_submitted"));
    assert!(cluster.muster(&["server", "--log-format", "xml"]).exits_with(2).errors().contains("write text or json"));
}
