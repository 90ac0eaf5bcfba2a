//! A mistake gets one line, and changes nothing.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use muster_testkit::json;

use crate::{assert_refused, local, words};

#[test]
fn a_mistake_does_not_even_start_the_local_cluster() {
    let cluster = local();
    cluster.write("typo.yaml", "command: echo\nretrys: 2\n");
    cluster.write("ragged.csv", "a,b\n1,2\n3\n");
    cluster.write("empty.txt", "");
    fs::File::create(cluster.write("huge/sparse", "")).unwrap().set_len(2 << 30).unwrap();
    for (line, cause) in [
        ("run", "no command"),
        ("run echo", "after `--`"),
        ("run --retrys 1 -- true", "--retries"),
        ("run --cpus -1 -- true", "--cpus"),
        ("run --env NAME -- true", "--env"),
        ("run --command a -- b", "--command"),
        ("submit -f typo.yaml", "typo.yaml:2"),
        ("submit -f missing.yaml", "missing.yaml"),
        ("submit -f /dev/zero", "1 MiB"),
        ("submit -f - --each -", "standard input"),
        ("submit --array 1-10000001 -- true", "limit"),
        ("submit --each ragged.csv -- true", "ragged.csv:3"),
        ("submit --each empty.txt -- true", "empty.txt"),
        ("submit --each huge -- true", "directory"),
        ("submit --upload missing -- true", "missing"),
        ("submit --upload huge -- true", "1 GiB"),
        ("submit --output ../secret -- true", "--output"),
        ("wait twelve", "twelve"),
        ("wait 1 --timeout soon", "--timeout"),
        ("job tasks 1 --state asleep", "pending"),
        ("node show ../tokens", "name"),
        ("token create ada", "--role"),
        ("status --server http://127.0.0.1", "HTTPS"),
        ("status --server 127.0.0.1", "no token"),
        ("status --token-file missing.token", "missing.token"),
        ("server --lost-after 100ms", "500ms"),
        ("server --listen 7420", "port"),
        ("agent", "needs a server"),
    ] {
        assert_refused(cluster.muster(&words(line)), 2, cause);
    }
    let not_text = cluster.spawn(cluster.command(&words("run -- echo")).arg(OsStr::from_bytes(b"\xff")));
    assert_refused(not_text.finish(), 2, "UTF-8");

    assert_eq!(fs::read_dir(cluster.home()).unwrap().count(), 0);
}

#[test]
fn a_dry_run_shows_the_first_commands_and_starts_nothing() {
    let cluster = local();
    let rows: String = (0..1200).map(|row| format!("file {row}\n")).collect();

    let shown = cluster.muster_with_input(&words("run --dry-run --each - -- wc {{line}}"), rows.as_bytes()).success();
    assert!(shown.text().contains("1,200 tasks") && shown.text().contains("task 1: wc 'file 1'"), "{shown:?}");
    let plan = cluster.muster(&words("submit --dry-run --json --array 5-9:2 -- echo {{index}}")).success().json();
    assert_eq!((&plan["tasks"], &plan["first"][1]["command"]), (&json!(3), &json!(["echo", "7"])));

    assert_eq!(fs::read_dir(cluster.home()).unwrap().count(), 0);
}

#[test]
fn a_token_in_the_wrong_place_is_not_repeated() {
    let cluster = crate::remote();
    let token = cluster.token("admin");
    for flag in ["--token-file", "--server"] {
        let said = cluster.muster(&["status", flag, &token]).errors();
        assert!(said.contains("was given a token itself") && !said.contains(&token), "{said}");
    }
}

#[test]
fn what_the_server_refuses_exits_with_2() {
    let cluster = local();
    cluster.muster(&words("run --array 1-2 -- true")).success();
    for (line, cause) in [
        ("submit --after 99 -- true", "99"),
        ("wait 99", "99"),
        ("logs 99", "99"),
        ("logs 1 --task 3", "3"),
        ("logs 1 --attempt 1", "--task"),
        ("logs 1 --task 1 --attempt 2", "no attempt 2"),
        ("fetch 1 results", "no `outputs`"),
        ("job hold 1", "1"),
        ("node drain nobody", "nobody"),
        ("token revoke nobody", "nobody"),
    ] {
        assert_refused(cluster.muster(&words(line)), 2, cause);
    }
    assert_eq!(cluster.json(&words("job list")).as_array().unwrap().len(), 1);
    assert!(!cluster.work().join("results").exists());
}
