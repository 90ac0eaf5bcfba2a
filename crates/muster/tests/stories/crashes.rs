//! `kill -9` of the server or of an agent, and a restart.

use std::{collections::BTreeSet, path::Path, time::Duration};

use muster_client::{Client, target::Target};
use muster_testkit::{Cluster, Running, files_under, json, process, require, wait_for, wait_until};

use crate::{MUSTER, assert_same_bytes, one_node, seq};

#[test]
fn server_killed() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    // Every tenth task prints too much for its output to travel with its result.
    let print = "seq {{index}} $(({{index}} % 10 ? {{index}} : 5000))";
    let job = cluster.submit_script(
        &["--array", "0-399"],
        &format!("{}; echo begun >&2; {}; {print}", ledger.record(), gate.wait()),
    );

    // Just after the acknowledgement.
    cluster.restart_server();
    cluster.agent("a", &["--cpus", "2"]);
    cluster.agent("b", &["--cpus", "2"]);
    let following = cluster.muster_in_background(&["logs", &job, "--task", "0", "--follow"]);
    wait_for("a client to follow the first task", || following.stderr().contains("begun"));

    // Under running tasks, which end while it is away.
    wait_for("four tasks to start", || ledger.len() == 4);
    cluster.server().kill();
    gate.open();
    wait_for("those tasks to end", || ledger.starts()[..4].iter().all(|start| !process::is_alive(start.pid)));

    // As it starts.
    cluster.server().start();
    cluster.restart_server();

    // At full speed.
    for started in [50, 120, 200, 300, 400] {
        wait_for("more tasks to start", || ledger.len() >= started);
        cluster.restart_server();
    }

    assert_same_bytes(&following.finish().success().stdout, seq(0, 5000).as_bytes());
    cluster.wait(&job).success();
    cluster.restart_server();
    ledger.assert_once_each(400);
    assert_eq!(cluster.outcomes(&job), [["succeeded"]; 400]);
    let expected: String = (0..400).map(|index| seq(index, if index % 10 == 0 { 5000 } else { index })).collect();
    assert_same_bytes(&cluster.muster(&["logs", &job]).success().stdout, expected.as_bytes());
}

#[test]
fn server_killed_under_submits() {
    let cluster = one_node(2);
    let ledger = cluster.ledger("starts");
    let mut acknowledged = BTreeSet::new();

    for _ in 0..4 {
        let mut submits = [(); 6].map(|()| cluster.muster_in_background(&["submit", "--command", &ledger.record()]));
        wait_for("the first acknowledgement", || submits.iter_mut().any(|submit| !submit.is_running()));
        cluster.restart_server();
        for submit in submits.map(Running::finish) {
            // One that never reached the server says so, and must have made no job. Any other asks again.
            if submit.code != Some(4) || !submit.errors().contains("cannot reach") {
                assert!(acknowledged.insert(submit.success().text().trim().to_owned()));
            }
        }
    }

    for job in &acknowledged {
        cluster.wait(job).success();
    }
    assert_eq!([cluster.json(&["job", "list"]).as_array().unwrap().len(), ledger.len()], [acknowledged.len(); 2]);
    assert_eq!(ledger.starts().into_iter().map(|start| start.job).collect::<BTreeSet<_>>(), acknowledged);
}

#[tokio::test]
async fn server_killed_and_a_submit_repeated() {
    let cluster = one_node(1);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let file = json!({"command": format!("{}; {}", ledger.record(), gate.wait())});
    let submit = async || {
        let target = Target { servers: vec![cluster.url()], token: cluster.token("admin").parse().unwrap() };
        Client::new(target).unwrap().submit(&file, "one key").await.unwrap().id.to_string()
    };
    let job = submit().await;

    cluster.restart_server();
    assert_eq!(submit().await, job);
    gate.open();
    cluster.wait(&job).success();
    cluster.restart_server();
    assert_eq!(submit().await, job);

    assert_eq!(cluster.json(&["job", "list"]).as_array().unwrap().len(), 1);
    ledger.assert_once_each(1);
}

#[test]
fn agent_killed() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "4"]);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let (record, wait) = (ledger.record(), gate.wait());
    let script = format!("echo before; {record}; {wait}; seq 1 $LINES_AFTER; echo last >&2; exit $CODE");
    let rows = [(0, 3), (7, 200_000), (0, 200_000), (9, 3), (0, 3), (0, 3)];
    let table: String = rows.map(|(code, lines)| format!("{code},{lines}\n")).concat();
    let table = cluster.write("tasks.csv", format!("code,lines\n{table}"));
    let job =
        cluster.submit_script(&["--each", &table, "--env", "CODE={{code}}", "--env", "LINES_AFTER={{lines}}"], &script);
    wait_for("four tasks to start", || ledger.len() == 4);
    let is_alive = |index| ledger.starts().iter().any(|start| start.index == index && process::is_alive(start.pid));

    agent.kill();
    gate.open_for(0);
    gate.open_for(1);
    wait_for("two tasks to end unseen", || !is_alive(0) && !is_alive(1));
    agent.start();
    cluster.wait_for_tasks(&job, "failed", 1);
    agent.restart();
    assert!(is_alive(2) && is_alive(3));
    gate.open();

    cluster.wait(&job).exits_with(1);
    ledger.assert_once_each(rows.len());
    for ((index, task), (code, lines)) in (0..).zip(cluster.tasks(&job)).zip(rows) {
        assert!(task["attempts"].as_array().unwrap().len() == 1 && task["attempts"][0]["exit_code"] == code, "{task}");
        let logs = cluster.logs(&job, index);
        assert_same_bytes(&logs.stdout, format!("before\n{}", seq(1, lines)).as_bytes());
        assert_eq!(logs.errors(), "last\n");
    }
}

#[test]
fn agent_killed_at_full_speed() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "4"]);
    let ledger = cluster.ledger("starts");
    let job = cluster.submit_script(&["--array", "0-999"], &(ledger.record() + "; echo {{index}}"));

    for started in (1..1000).step_by(100) {
        wait_for("more tasks to start", || ledger.len() >= started);
        agent.restart();
    }

    cluster.wait(&job).success();
    ledger.assert_once_each(1000);
    assert_eq!(cluster.outcomes(&job), [["succeeded"]; 1000]);
    assert_same_bytes(&cluster.muster(&["logs", &job]).success().stdout, seq(0, 999).as_bytes());
}

#[test]
fn three_agents_match_a_serial_run_although_the_server_and_an_agent_are_killed() {
    const LONG: Duration = Duration::from_secs(600);
    let files: Vec<_> = files_under(Path::new("/usr/share/doc"))
        .into_iter()
        .filter(|path| !path.is_symlink())
        .filter_map(|path| path.to_str().filter(|path| !path.contains(['\n', '\r'])).map(str::to_owned))
        .collect();
    require!(files.len() >= 50, "/usr/share/doc has only {} files", files.len());
    let cluster = Cluster::start(MUSTER, &[]);
    let agents = ["a", "b", "c"].map(|name| cluster.agent(name, &["--cpus", "2"]));
    let (ledger, list) = (cluster.ledger("starts"), cluster.write("files.txt", files.join("\n") + "\n"));

    let job = cluster.submit_script(&["--each", &list], &(ledger.record() + "; gzip -n < {{line}} | sha256sum"));
    wait_until("a quarter of the tasks", LONG, || ledger.len() >= files.len() / 4);
    cluster.restart_server();
    wait_until("half of the tasks", LONG, || ledger.len() >= files.len() / 2);
    agents[1].restart();
    cluster.muster_in_background(&["wait", &job]).finish_within(LONG).success();

    let one_by_one = r#"while IFS= read -r file; do gzip -n < "$file" | sha256sum; done < files.txt"#;
    let serial = cluster.spawn(cluster.program("sh").args(["-c", one_by_one])).finish_within(LONG).success();
    assert_same_bytes(&cluster.muster(&["logs", &job]).success().stdout, &serial.stdout);
    ledger.assert_once_each(files.len());
    assert_eq!(ledger.starts().into_iter().map(|start| start.node).collect::<BTreeSet<_>>().len(), 3);
}
