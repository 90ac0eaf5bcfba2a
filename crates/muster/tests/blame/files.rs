//! A pool's `files`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use muster_testkit::{Cluster, Launch, json, wait_for};

use crate::{MUSTER, apply, join, wait_for_reason};

#[test]
fn files_arrive_before_the_steps_and_change_under_a_running_task() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let node = cluster.root().join("node").display().to_string();
    let program = |version: &str| format!("#!/bin/sh\n{}; {}\necho {version}\n", ledger.record(), gate.wait());
    fs::set_permissions(cluster.write("app/bin/run", program("old")), Permissions::from_mode(0o755)).unwrap();
    symlink("bin/run", cluster.work().join("app/start")).unwrap();
    cluster.write("settings", "fast");
    let pool = json!({
        "files": {format!("{node}/opt/app"): "./app", format!("{node}/etc/app.conf"): "settings"},
        "prepare": [{"name": "use", "run": format!("grep fast {node}/etc/app.conf && test -x {node}/opt/app/start")}],
    });
    apply(&cluster, pool.clone());
    join(&cluster, &["a", "b"]);
    let start = format!("{node}/opt/app/start");
    let old = cluster.submit(&["--", &start]);
    wait_for("the task to start", || ledger.len() == 1);
    fs::write(format!("{node}/opt/app/foreign"), "kept").unwrap();

    cluster.write("app/bin/run", program("new"));
    apply(&cluster, pool);

    wait_for("the new program", || fs::read_to_string(&start).unwrap() == program("new"));
    gate.open();
    cluster.wait(&old).success();
    assert_eq!(cluster.logs(&old, 0).text(), "old\n");
    assert_eq!(cluster.muster(&["run", "--", &start]).success().text(), "new\n");
    let read = |name| fs::read_to_string(format!("{node}/{name}")).unwrap();
    assert_eq!(["etc/app.conf", "opt/app/foreign"].map(read), ["fast", "kept"]);
}

#[test]
fn a_file_that_cannot_be_placed_keeps_the_node_preparing_and_says_why() {
    let cluster = Cluster::start(MUSTER, &[]);
    let obstacle = cluster.write("obstacle", "");
    apply(&cluster, json!({"files": {format!("{obstacle}/app.conf"): cluster.write("settings", "fast")}}));

    cluster.spawn_agent("a", Launch::default());

    wait_for_reason(&cluster, "a", "preparing", &format!("cannot be copied: {obstacle:?}"));
    fs::remove_file(&obstacle).unwrap();
    cluster.wait_for_node("a", "ready");
    assert_eq!(fs::read_to_string(format!("{obstacle}/app.conf")).unwrap(), "fast");
}
