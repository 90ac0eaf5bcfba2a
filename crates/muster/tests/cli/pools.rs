//! `muster pool`, and the job keys that go with containers.

use std::fs;

use muster_testkit::{Finished, wait_for};
use serde_json::json;

use crate::{assert_refused, local, remote, words};

#[test]
fn a_pool_is_applied_changed_shown_and_deleted() {
    let cluster = remote();
    let (folder, conf) = (cluster.root().join("node/app"), cluster.root().join("node/app.conf"));
    cluster.write("site/app/.gitignore", "*.bin\n");
    cluster.write("site/app/model.bin", "weights");
    cluster.write("site/settings", "one");
    let files = format!("files: {{{}: app, {}: ./settings}}", folder.display(), conf.display());
    cluster.write("site/pool.yaml", format!("name: default\nlabels: {{disk: ssd}}\n{files}\nprepare: [echo prepared]"));
    let apply = || cluster.muster(&words("pool apply -f site/pool.yaml")).success().text();

    assert!(apply().starts_with("pool default is created"));
    wait_for("the file", || fs::read(&conf).is_ok_and(|content| content == b"one"));
    let run = cluster.muster(&words(&format!("run --label disk=ssd -- cat {}/model.bin", folder.display())));
    assert_eq!(run.success().text(), "weights");

    cluster.write("site/settings", "one");
    assert_eq!(apply(), "pool default is unchanged\n");
    cluster.write("site/settings", "two");
    assert!(apply().starts_with("pool default is changed"));
    wait_for("the new file", || fs::read(&conf).is_ok_and(|content| content == b"two"));

    let shown = cluster.muster(&words("pool show default")).success().text();
    assert!(shown.contains("1: echo prepared (timeout 10m)") && shown.contains("disk=ssd"), "{shown}");
    assert!(cluster.muster(&words("pool list")).success().text().contains("default"));

    cluster.muster(&words("pool delete default")).success();
    assert!(cluster.json(&words("pool show default"))["spec"].is_null());
    cluster.muster(&words("run -- true")).success();
}

#[test]
fn a_dry_run_or_a_bad_file_starts_no_cluster() {
    let cluster = local();
    cluster.write("app/run.sh", "true");
    let apply =
        |flags: &str, file: &str| cluster.muster_with_input(&words(&format!("pool apply {flags}")), file.as_bytes());
    let good = "name: spot\nfiles: {/opt/app: app}\nchecks: [a]";

    let shown = apply("-f - --dry-run", good).success().text();
    assert!(shown.contains("/opt/app: 1 file") && shown.contains("1: a (every 30s, timeout 10s)"), "{shown}");
    let uploads = json!([{"path": "/opt/app", "from": "app", "files": 1, "bytes": 4}]);
    assert_eq!(apply("-f - --dry-run --json", good).success().json()["uploads"], uploads);
    assert_refused(apply("-f -", "name: spot\nprepair: [a]"), 2, "stdin:2: unknown key \"prepair\"");
    assert_refused(apply("-f -", "name: spot\nprovider: {type: local}"), 2, "has no `max`");
    assert_refused(apply("-f -", "name: spot\nfiles: {/a: gone}"), 2, "cannot upload gone");
    assert_refused(apply("-f gone.yaml", ""), 2, "cannot read the pool file gone.yaml");
    assert_eq!(cluster.local_folder(), None);
}

#[test]
fn the_local_cluster_gives_advice_that_works_there() {
    let cluster = local();
    let applied = cluster.apply_pool("name: demo").success().text();
    let shown = ["pool list", "pool show demo", "why --pool demo"].map(|line| cluster.muster(&words(line)).success());
    for said in shown.iter().map(Finished::text).chain([applied]) {
        assert!(!said.contains("muster agent") && said.contains("`provider: {type: local}` and `max: 1`"), "{said}");
    }

    cluster.apply_pool("name: demo\nprovider: {type: local}\nmax: 1").success();
    assert_eq!(cluster.muster(&words("run --pool demo -- echo here")).success().text(), "here\n");

    let program = cluster.executable("cloud", "#!/bin/sh\necho '{\"machines\": []}'");
    let pool = json!({"name": "far", "provider": {"type": "command", "program": program}, "max": 1});
    let warning = cluster.apply_pool(pool).success().errors();
    assert!(warning.contains("the local cluster listens only on") && warning.contains("`muster server "), "{warning}");
}

#[test]
fn only_an_admin_changes_pools() {
    let cluster = remote();
    let token = cluster.write("ada.token", cluster.create_token("ada", "user"));
    cluster.write("pool.yaml", "name: spot");
    let as_ada = |line: &str| cluster.muster(&words(&format!("pool {line} --token-file {token}")));

    assert_refused(as_ada("apply -f pool.yaml"), 4, "role admin");
    assert_refused(as_ada("show spot"), 2, "no pool");
    cluster.muster(&words("pool apply -f pool.yaml")).success();
    assert_refused(as_ada("delete spot"), 4, "role admin");
    assert_eq!(as_ada("show spot --json").success().json()["spec"], json!({"name": "spot"}));
}

#[test]
fn a_container_on_the_local_cluster_inherits_neither_folder_nor_environment() {
    let cluster = local();
    // No node is in this pool, so no image is pulled.
    let spec = |flags: &str| {
        let mut submit = cluster.command(&words(&format!("submit --json --pool none {flags} -- true")));
        cluster.spawn(submit.env("OF_THE_CALLER", format!("mark for {flags}."))).finish().success().json()["spec"]
            .take()
    };

    let contained = spec("--image localhost/a:1 --volume /a:/b:ro --volumes /c --brake false");
    assert_eq!((&contained["volumes"], &contained["brake"]), (&json!(["/a:/b:ro", "/c"]), &json!(false)));
    assert!(contained["workdir"].is_null());
    assert_eq!(spec("--image localhost/a:1 --workdir .")["workdir"], spec("--volume /c")["workdir"]);

    // The API never shows the caller's environment, so look where it is stored.
    let folder = cluster.local_folder().unwrap();
    let is_stored = |mark| cluster.spawn(cluster.program("grep").args(["-rqFe", mark]).arg(&folder)).finish().code;
    assert_eq!(["mark for --volume", "mark for --image"].map(is_stored), [Some(0), Some(1)]);
    assert_refused(cluster.muster(&words("submit --volume /a:/b -- true")), 2, "give an image");
    assert_refused(cluster.muster(&words("submit --image localhost/a:1")), 2, "no command");
}
