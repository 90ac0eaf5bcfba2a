//! `checkpoint_to`, on a real MinIO.

use std::net::SocketAddr;

use muster_testkit::{Cluster, wait_for};

use crate::{
    FOR_EVER, MUSTER, archives, by_attempt,
    minio::{Scene, aimed_at, authorized, require_minio},
    wait_for_checkpoint, wait_for_remark,
};

const TO: &str = "--checkpoint-to=s3://data/saves";

/// The server has credentials too, and a limit that these checkpoints are not held to.
fn scene() -> Scene {
    let cluster = Cluster::new(MUSTER);
    let store = SocketAddr::new(cluster.address().ip(), cluster.address().port() + 1000);
    cluster.start_server(authorized(store, &["--checkpoint-limit", "1KiB"]));
    Scene::around(cluster)
}

fn objects(scene: &Scene) -> usize {
    let listed = scene.curl("?list-type=2", &[]);
    assert!(listed.status.success(), "{listed:?}");
    String::from_utf8_lossy(&listed.stdout).matches("<Key>saves/").count()
}

#[test]
fn a_store_holds_one_archive_for_as_long_as_it_is_needed_and_its_outage_is_waited_out() {
    require_minio!();
    let scene = scene();
    scene.join("a", "2");
    let gate = scene.gate("ends");
    let first = format!(
        "save one; {}; head -c 20000000 /dev/urandom > big.tmp; mv big.tmp big; cksum big > state; false",
        gate.wait()
    );
    let job = scene.submit_script(&[TO], &by_attempt(&[&first, "cksum big | cmp - state"]));
    let location = wait_for_checkpoint(&scene, &job, 0, 1)["location"].as_str().unwrap().to_owned();
    assert!(scene.get(location.strip_prefix("s3://data/").unwrap()).unwrap().contains("one\n"));
    gate.open();
    scene.wait(&job).exits_with(1);
    assert_eq!((objects(&scene), scene.unfinished_uploads(), archives(&scene).len()), (1, 0, 0));

    scene.stop_store();
    scene.muster(&["job", "retry", &job]).success();
    scene.wait_for_words(&["why", &job], "cannot restore the checkpoint: the store does not answer");
    scene.start_store();

    scene.wait(&job).success();
    assert_eq!(scene.outcomes(&job), [["failed", "succeeded"]]);
    wait_for("a success to free the archive", || objects(&scene) == 0);
    let failed = scene.submit_script(&[TO], &by_attempt(&["save one; false"]));
    scene.wait(&failed).exits_with(1);
    assert_eq!(objects(&scene), 1);
    scene.muster(&["job", "delete", &failed]).success();
    wait_for("a delete to free the archive", || objects(&scene) == 0);
}

#[test]
fn a_node_whose_credentials_are_refused_says_so_and_never_starts_from_nothing() {
    require_minio!();
    let scene = scene();
    scene.join("good", "1");
    let job = scene.submit_script(&[TO], &by_attempt(&["save one; false"]).replace("exit 99", "cat state"));
    scene.wait(&job).exits_with(1);
    scene.muster(&["node", "drain", "good"]).success();
    let wrong =
        aimed_at(scene.store, &["--cpus", "2"]).env("AWS_ACCESS_KEY_ID", "no").env("AWS_SECRET_ACCESS_KEY", "no");
    scene.agent_with("bad", wrong);

    let unsaved = scene.submit_script(&[TO], &by_attempt(&[&format!("save one; {FOR_EVER}")]));
    wait_for_remark(&scene, &unsaved, "cannot save the checkpoint: the store says 403");
    scene.muster(&["job", "retry", &job]).success();
    wait_for("the node's fault", || scene.outcomes(&job)[0].get(1).is_some_and(|outcome| outcome == "node_fault"));
    scene.muster(&["node", "resume", "good"]).success();

    scene.wait(&job).success();
    assert_eq!(scene.logs(&job, 0).text(), "one\n");
    let attempts = scene.tasks(&job)[0]["attempts"].as_array().unwrap().clone();
    assert!(attempts[1]["reason"].as_str().unwrap().contains("cannot restore the checkpoint"), "{attempts:#?}");
    assert!(attempts[1..].iter().all(|attempt| attempt["charged"] == false), "{attempts:#?}");
}
