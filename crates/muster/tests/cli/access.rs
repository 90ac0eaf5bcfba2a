//! Finding the server, logins, tokens, and the processes that stay in the foreground.

use std::{fs, os::unix::fs::PermissionsExt};

use muster_testkit::{Cluster, Signal, wait_for};

use crate::{MUSTER, assert_refused, local, remote, words};

#[test]
fn a_login_lasts_until_it_is_forgotten() {
    let (cluster, laptop) = (remote(), local());
    let (address, token) = (cluster.address().to_string(), cluster.token("admin"));

    laptop.muster_with_input(&["login", "--server", &address], token.as_bytes()).success();
    assert_eq!(laptop.muster(&["run", "--command", "echo $MUSTER_NODE"]).success().text(), "a\n");
    assert_eq!(fs::metadata(laptop.home().join("login.json")).unwrap().permissions().mode() & 0o777, 0o600);
    laptop.muster(&["status", "--server", &cluster.url()]).success();
    assert_refused(laptop.muster(&["status", "--server", &laptop.url()]), 2, "no token");
    assert_eq!(laptop.local_folder(), None);

    laptop.muster(&words("login --forget")).success();
    assert_eq!(laptop.muster(&words("job list --json")).success().text(), "[]\n");
}

#[test]
fn a_login_that_fails_saves_nothing() {
    let (cluster, other, laptop) = (Cluster::start(MUSTER, &[]), Cluster::start(MUSTER, &[]), local());
    let login = |url: &str, token: &str| laptop.muster_with_input(&["login", "--server", url], token.as_bytes());

    assert_refused(login(&cluster.url(), &other.token("admin")), 4, "another cluster");
    assert_refused(login(&cluster.url(), "hunter2"), 4, "not a Muster token");
    assert_refused(login(&laptop.url(), &cluster.token("admin")), 4, "cannot reach");
    assert_eq!(fs::read_dir(laptop.home()).unwrap().count(), 0);
}

#[test]
fn a_token_does_what_its_role_allows_until_it_is_revoked() {
    let cluster = remote();
    for (name, role) in [("ada", "user"), ("guest", "viewer")] {
        cluster.write(name, cluster.create_token(name, role));
    }
    let with = |name: &str, line: &str| cluster.muster(&[&["--token-file", name], &words(line)[..]].concat());

    with("ada", "run -- true").success();
    assert_eq!(with("guest", "job show 1 --json").success().json()["owner"], "ada");
    assert_refused(with("guest", "submit -- true"), 4, "viewer");
    assert_refused(with("guest", "submit --upload . -- true"), 4, "viewer");
    assert_refused(with("ada", "node drain a"), 4, "user");
    assert!(!cluster.json(&words("token list")).to_string().contains("muster1_"));

    cluster.muster(&words("token revoke ada")).success();
    assert_refused(with("ada", "status"), 4, "token");
}

#[test]
fn the_first_server_that_answers_is_used() {
    let (cluster, absent) = (Cluster::start(MUSTER, &[]), local());
    cluster.muster(&["status", "--server", &format!("{},{}", absent.url(), cluster.address())]).success();
    for line in ["status", "run -- true", "wait 1", "logs 1 --follow"] {
        assert_refused(cluster.muster(&[&["--server", &absent.url()], &words(line)[..]].concat()), 4, "refused");
    }
}

#[test]
fn server_and_agent_log_why_they_exit_and_never_a_token() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (server, agent) = (cluster.server(), cluster.agent("a", &[]));
    agent.signal(Signal::HUP);
    wait_for("the agent to pass over SIGHUP", || agent.log().contains("ignoring SIGHUP"));

    assert_eq!(agent.terminate().code(), Some(0));
    assert!(agent.log().contains("exiting: received SIGTERM"));
    let second = ["server", "--listen", "127.0.0.1:0", "--data-dir", server.data_dir().to_str().unwrap()];
    assert!(cluster.muster(&second).exits_with(1).errors().contains("exiting: "));
    server.signal(Signal::INT);
    assert_eq!(server.wait_for_exit().code(), Some(0));

    let log = server.log();
    assert!(log.contains("exiting: received SIGINT") && log.contains("join.token"), "{log}");
    assert!(!(log + &agent.log()).contains("muster1_"));
}

#[test]
fn agents_on_one_machine_get_a_folder_each() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.write("join.token", cluster.token("join"));
    let start = |name| cluster.muster_in_background(&["agent", "--token-file", "join.token", "--name", name]);
    let _agents = ["a", "b"].map(start);

    cluster.wait_for_node("a", "ready");
    cluster.wait_for_node("b", "ready");
    assert_eq!(cluster.node("b").unwrap()["pool"], "default");
}
