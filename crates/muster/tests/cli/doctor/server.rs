use muster_testkit::{Cluster, Launch, Postgres, json, own_address, require, require_root_and, wait_for};

use super::{assert_found, hasty, patient, report, stand_in::StandIns};
use crate::{MUSTER, local, words};

#[test]
fn a_good_token_passes_every_step_and_a_bad_one_fails_its_own() {
    let cluster = Cluster::start(MUSTER, &[]);
    let revoked = cluster.create_token("gone", "user");
    cluster.muster(&words("token revoke gone")).success();
    let with = |token: &str, code| report(&cluster, &patient(&cluster, &[]).env("MUSTER_TOKEN", token), code);

    for role in ["admin", "join"] {
        let report = with(&cluster.token(role), 0);
        let checks = &report["servers"][0]["checks"];
        ["name", "connect", "tls", "server", "version", "clock"]
            .iter()
            .for_each(|step| assert_found(checks, step, "ok", ""));
        assert_found(checks, "token", "ok", &format!("the role {role}"));
        assert!(!report.to_string().contains("muster1_"));
    }
    assert_found(&with(&revoked, 4)["servers"][0]["checks"], "token", "failed", "revoked");
    let foreign = with(&StandIns::new().token, 4);
    assert_found(&foreign["servers"][0]["checks"], "tls", "failed", "another cluster");
    assert_found(&foreign["servers"][0]["checks"], "token", "skipped", "");
    let cut = with(&revoked[..40], 4);
    assert_found(&json!([cut["login"]]), "login", "failed", "cut short");
    assert_found(&cut["servers"][0]["checks"], "connect", "ok", "");
}

#[test]
fn a_server_that_is_frozen_or_gone_fails_and_is_not_waited_for() {
    let cluster = Cluster::start(MUSTER, &[]);

    cluster.server().freeze();
    let frozen = report(&cluster, &hasty(&cluster, &[]), 4);
    cluster.server().kill();
    let gone = report(&cluster, &patient(&cluster, &[]), 4);

    assert!(format!("{} {}", frozen["login"], frozen["servers"]).contains("no answer in 1s"), "{frozen:#}");
    assert_found(&gone["servers"][0]["checks"], "connect", "failed", "start `muster server`");
}

#[test]
fn a_name_that_is_unknown_fails() {
    require_root_and!(["unshare"]);
    let cluster = local();
    let launch = patient(&cluster, &["--server", "head.invalid"]).env("MUSTER_TOKEN", &StandIns::new().token);

    // In a closed network, so that no resolver is asked.
    let report = report(&cluster, &launch.wrapper(&["unshare", "--net"]), 4);

    assert_found(&report["servers"][0]["checks"], "name", "failed", "DNS");
}

#[test]
fn a_standby_is_no_fault_while_another_address_leads() {
    let (cluster, servers) = (local(), StandIns::new());
    let me = json!({"name": "n", "role": "viewer", "version": "99.0.0", "upload_limit_bytes": 1}).to_string();
    let leader = servers.serve("200 OK\r\nDate: Sat, 01 Jan 2000 00:00:00 GMT", &me);
    let standby = servers.serve("503 Service Unavailable\r\nMuster-Standby: true", "");
    let broken = servers.serve("503 Service Unavailable", "");
    let with = |addresses: &[&str], code| {
        let launch = patient(&cluster, &["--server", &addresses.join(",")]).env("MUSTER_TOKEN", &servers.token);
        report(&cluster, &launch, code)["servers"].take()
    };

    let (led, leaderless) = (with(&[&standby, &broken, &leader], 0), with(&[&standby, &broken], 4));

    assert_eq!([0, 1, 2].map(|place| led[place]["state"].clone()), ["standby", "unknown", "leader"]);
    assert_found(&led[0]["checks"], "server", "ok", "standby");
    assert_found(&led[1]["checks"], "server", "warning", "503");
    assert_found(&led[2]["checks"], "version", "warning", "99.0.0");
    assert_found(&led[2]["checks"], "clock", "warning", "ahead of the server's");
    assert_found(&leaderless[0]["checks"], "server", "failed", "no address that was given leads");
    assert_found(&leaderless[1]["checks"], "server", "failed", "503");
}

#[test]
fn of_two_real_servers_one_leads_and_one_stands_by() {
    require!(Postgres::is_installed(), "it needs PostgreSQL");
    let (postgres, second) = (Postgres::start(), own_address());
    let (cluster, launch) = (local().also_at(second), Launch::flags(&["--db", &postgres.url()]));
    cluster.start_server(launch.clone());
    cluster.spawn_server("standby", second, &launch);

    // A stall of the machine may change the lead.
    wait_for("a clean report of both", || {
        let report = cluster.spawn(&mut cluster.command_with(&patient(&cluster, &[]))).finish().json();
        let has = |state| (0..2).any(|place| report["servers"][place]["state"] == state);
        report["healthy"] == true
            && has("leader")
            && has("standby")
            && !report["servers"].to_string().contains("warning")
    });
}
