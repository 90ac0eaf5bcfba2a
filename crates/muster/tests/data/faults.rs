//! Stores that are down, agents that die, and attempts that are superseded.

use muster_testkit::wait_for;

use crate::{
    minio::{PASSWORD, Scene, USER, aimed_at, authorized, require_minio},
    reason,
    relay::Relay,
};

const TO_THE_STORE: [&str; 4] = ["--output", "r", "--output-to", "s3://data/out/{{index}}"];
/// Large enough to go in parts.
const LARGE: &str = "head -c 17000000 /dev/zero >> r";

#[test]
fn a_store_that_is_down_charges_no_task() {
    require_minio!();
    let scene = Scene::new(&[]);
    scene.join("a", "4");
    scene.put("in", "text");
    scene.stop_store();
    let reading = || scene.submit_script(&["--input", "x=s3://data/in"], "cat x");
    let writing = |text: &str| scene.submit_script(&["--output", text, "--output-to", "s3://data"], "echo 1 | tee r s");
    let (kept, canceled) = ([reading(), writing("r")], [reading(), writing("s")]);

    for [reader, writer] in [&kept, &canceled] {
        scene.wait_for_words(&["why", reader], "cannot read the input s3://data/in: the store does not answer");
        scene.wait_for_words(&["why", writer], "cannot store the outputs of task 0 yet");
    }
    for job in &canceled {
        scene.muster(&["job", "cancel", job]).success();
        scene.wait(job).exits_with(1);
    }
    scene.start_store();

    for job in &kept {
        scene.wait(job).success();
        assert_eq!(scene.outcomes(job), [["succeeded"]]);
    }
    assert_eq!((scene.get("r"), scene.get("s")), (Some("1\n".to_owned()), None));
    assert_eq!(scene.outcomes(&canceled[1]), [["canceled"]]);
}

#[test]
fn a_node_without_working_credentials_costs_no_task() {
    require_minio!();
    let scene = Scene::new(&[]);
    scene.put("in", "text");
    let launch = |name: &str| ["--cpus".to_owned(), "1".to_owned(), "--label".to_owned(), format!("node={name}")];
    let (none, wrong) = (launch("none"), launch("wrong"));
    scene.agent_with("none", aimed_at(scene.store, &none.each_ref().map(String::as_str)));
    let wrong = authorized(scene.store, &wrong.each_ref().map(String::as_str));
    let agent = scene.agent_with("wrong", wrong.env("AWS_SECRET_ACCESS_KEY", &format!("{PASSWORD}2")));

    for (label, cause) in [("node=none", "no credentials were found"), ("node=wrong", "403 Forbidden")] {
        let job = scene.submit_script(&["--label", label, "--input", "x=s3://data/in"], "true");
        scene.wait(&job).exits_with(1);
        assert!(reason(&scene, &job).contains(cause), "{}", reason(&scene, &job));
    }
    scene.join("right", "1");
    let job = scene.submit_script(&["--array", "0-39", "--input", "x=s3://data/in"], "true");

    scene.wait(&job).success();
    assert!(scene.outcomes(&job).concat().contains(&"node_fault".to_owned()));
    assert!(!agent.log().contains(PASSWORD));
}

#[test]
fn keys_that_were_put_right_need_no_restart() {
    require_minio!();
    let scene = Scene::new(&[]);
    scene.put("in", "text");
    let keys =
        |secret| scene.write("keys", format!("[default]\naws_access_key_id={USER}\naws_secret_access_key={secret}"));
    let file = scene.work().join(keys("mistyped"));
    scene.agent_with("a", aimed_at(scene.store, &[]).env("AWS_SHARED_CREDENTIALS_FILE", file.to_str().unwrap()));
    let run = || scene.muster(&["run", "--input", "x=s3://data/in", "--", "cat", "x"]);
    assert!(run().exits_with(1).errors().contains("403"));

    keys(PASSWORD);

    assert_eq!(run().success().text(), "text");
}

#[test]
fn a_named_source_of_credentials_that_is_down_is_waited_for() {
    require_minio!();
    let scene = Scene::new(&[]);
    let closed = "http://127.0.0.1:1";
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", closed),
        ("AZURE_AUTHORITY_HOST", closed),
        ("AZURE_STORAGE_ENDPOINT", closed),
        ("AZURE_STORAGE_ACCOUNT", "lab"),
        ("AZURE_TENANT_ID", "lab"),
        ("AZURE_CLIENT_ID", "muster"),
        ("AZURE_CLIENT_SECRET", "secret"),
    ];
    let launch = aimed_at(scene.store, &["--cpus", "2"]);
    scene.agent_with("a", variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value)));

    for input in ["x=s3://data/in", "x=az://data/in"] {
        let job = scene.submit_script(&["--input", input], "true");
        scene.wait_for_words(&["why", &job], "the credentials cannot be got");
    }
}

#[test]
fn an_agent_is_restarted_in_a_download_and_in_an_upload() {
    require_minio!();
    const SIZE: usize = 20 << 20;
    let scene = Scene::new(&[]);
    let text: String = (0..SIZE / 1024).map(|line| format!("{line:1023}\n")).collect();
    scene.put("in", &text);
    let (relay, ledger) = (Relay::to(scene.store), scene.ledger("starts"));
    let agent = scene.agent_with("a", authorized(relay.address, &["--cpus", "1"]));
    relay.hold_answers_from(SIZE * 3 / 4);
    let job = scene.submit_script(&[&TO_THE_STORE[..], &["--input", "r=s3://data/in"]].concat(), &ledger.record());

    relay.wait_until_holding();
    agent.kill();
    relay.release();
    relay.hold_request(["PUT", "partNumber=3"]);
    agent.start();
    relay.wait_until_holding();
    assert_eq!((scene.unfinished_uploads(), scene.get("out/0/r")), (1, None));
    agent.kill();
    relay.release();
    agent.start();

    scene.wait(&job).success();
    assert!(scene.get("out/0/r") == Some(text));
    assert!(relay.received() < SIZE * 7 / 4, "the download began again");
    ledger.assert_once_each(1);
    wait_for("the first upload to be aborted", || scene.unfinished_uploads() == 0);
}

/// The first attempt has the right to publish, and its write is on its way, when its node is lost.
fn superseded(script: &str, write: [&'static str; 2]) {
    let scene = Scene::new(&["--lost-after", "4s"]);
    let relay = Relay::to(scene.store);
    let first = scene.agent_with("first", authorized(relay.address, &["--cpus", "1"]));
    relay.hold_request(write);
    let job = scene.submit_script(&TO_THE_STORE, &format!("echo $MUSTER_NODE > r; {script}"));
    relay.wait_until_holding();
    first.freeze();
    scene.join("second", "1");
    scene.wait(&job).success();

    let before = relay.received();
    relay.release();
    wait_for("the store to answer the late write", || relay.received() > before);
    first.thaw();

    wait_for("the first attempt to end", || scene.outcomes(&job)[0][0] == "superseded");
    assert_eq!(scene.get("out/0/r").unwrap().lines().next(), Some("second"));
    wait_for("its upload to be aborted", || scene.unfinished_uploads() == 0);
}

#[test]
fn a_superseded_attempt_does_not_overwrite_the_winners_small_output() {
    require_minio!();
    superseded("true", ["PUT", "/out/0/r"]);
}

#[test]
fn a_superseded_attempt_does_not_overwrite_the_winners_large_output() {
    require_minio!();
    superseded(LARGE, ["POST", "uploadId="]);
}
