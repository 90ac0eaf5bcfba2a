//! Containers in a pool whose `user` is `nobody`.

use std::fs;

use muster_testkit::tool;

use crate::yard::Yard;

fn with_nobody() -> (Yard, String) {
    let yard = Yard::new(&[]);
    yard.apply_pool("{name: default, user: nobody}").success();
    yard.join("a", 2);
    let image = yard.image("plain", &["USER 0"]);
    (yard, image)
}

#[test]
fn a_container_and_its_sessions_are_the_pools_users_and_its_files_work() {
    require_docker!();
    let (yard, image) = with_nobody();
    yard.write("app/file", "upload\n");
    let who = r#"echo $(id -u) $(id -G) $USER $LOGNAME
        while read name value; do case $name in NoNewPrivs:|CapBnd:) echo $value; esac; done </proc/self/status"#;
    let gate = yard.gate("go");
    let script = format!(
        r#"saved=$MUSTER_CHECKPOINT_DIR/state; set -e
        if [ ! -e $saved ]; then echo saved >$saved; exit 1; fi
        touch file $saved; cat file $saved >out; echo '{{"loss": 7}}' >>$MUSTER_METRICS_FILE; {who}; {}"#,
        gate.wait()
    );
    let [uid, groups] = ["-u", "-G"].map(|flag| tool::run(&["id", flag, "nobody"]).trim().to_owned());
    let expected = format!("{uid} {groups} nobody nobody\n0000000000000000\n1\n");

    let job = yard.submit_in(&image, &["--upload", "app", "--output", "out", "--retries", "1"], &script);

    muster_testkit::wait_for("the second attempt", || yard.logs(&job, 0).text() == expected);
    yard.wait_for_tasks(&job, "running", 1);
    assert_eq!(yard.muster(&["exec", &job, "--", "sh", "-c", who]).success().text(), expected);
    gate.open();
    yard.wait(&job).success();
    yard.muster(&["fetch", &job, "fetched"]).success();
    assert_eq!(fs::read_to_string(yard.work().join("fetched/0/out")).unwrap(), "upload\nsaved\n");
    assert!(yard.json(&["job", "results", &job]).to_string().contains(r#""loss":7"#));
}

#[test]
fn a_volume_is_one_that_the_pools_user_can_reach() {
    require_docker!();
    let (yard, image) = with_nobody();
    yard.folder("closed", 0o700);
    let inner = yard.folder("closed/open", 0o777);

    let job = yard.submit_script(&["--image", &image, "--volume", &inner], "true");

    assert!(yard.failure(&job).contains("Permission denied"));
}
