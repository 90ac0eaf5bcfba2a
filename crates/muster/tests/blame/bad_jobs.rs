//! Jobs that fail by their own fault. They get no node blamed, and what can run of them does.

use std::{
    collections::BTreeSet,
    process::{Command, Stdio},
};

use muster_testkit::{Cluster, Value, json, require, wait_for};

use crate::{MUSTER, NODES, Note, apply, array, cluster_of, events, finish, join};

fn failed_indexes(cluster: &Cluster, job: &str) -> BTreeSet<u32> {
    let index = |task: &Value| task["index"].as_u64().unwrap() as u32;
    cluster.tasks(job).iter().filter(|task| task["state"] == "failed").map(index).collect()
}

#[track_caller]
fn assert_no_node_was_blamed(cluster: &Cluster) {
    assert_eq!(events(cluster, "quarantined"), [""; 0]);
    for node in cluster.json(&["node", "list"]).as_array().unwrap() {
        assert_eq!(node["state"], "ready", "{node}");
    }
}

fn bad_inputs_on(nodes: &[&str]) {
    let cluster = cluster_of(nodes);
    let ledger = cluster.ledger("starts");
    let script = format!("{}; [ {{{{index}}}} -lt 900 ] || [ {{{{index}}}} -ge 1100 ]", ledger.record());

    let job = cluster.submit_script(&[&array(2000)], &script);

    finish(&cluster, &job).exits_with(1);
    assert_eq!(failed_indexes(&cluster, &job), (900..1100).collect());
    assert_eq!(cluster.job(&job)["tasks"]["succeeded"], 1800);
    assert!(ledger.len() <= 2060, "{} attempts were made", ledger.len());
    assert_no_node_was_blamed(&cluster);
}

#[test]
fn bad_inputs() {
    bad_inputs_on(&NODES);
}

#[test]
fn bad_inputs_on_one_node() {
    bad_inputs_on(&["a"]);
}

#[test]
fn flaky_job() {
    let cluster = cluster_of(&NODES);
    let good = cluster.ledger("good");
    let script = format!("[ $(od -An -N1 -tu1 /dev/urandom) -ge 77 ] && {}", good.record());

    let job = cluster.submit_script(&[&array(1500)], &script);

    finish(&cluster, &job).exits_with(1);
    let never_good = (0..).zip(good.counts(1500)).filter(|(_, count)| *count == 0).map(|(index, _)| index);
    assert_eq!(failed_indexes(&cluster, &job), never_good.collect());
    assert_eq!(events(&cluster, "held"), [""; 0]);
    NODES.iter().for_each(|node| cluster.wait_for_node(node, "ready"));
}

#[test]
fn typo() {
    let cluster = cluster_of(&NODES);
    let ledger = cluster.ledger("starts");
    let script = format!("{}; echo unknown option --fsat | tr a-z A-Z >&2; exit 2", ledger.record());

    let job = cluster.submit_script(&[&array(400_000)], &script);

    let waited = cluster.wait(&job).exits_with(3);
    assert!(waited.errors().contains("UNKNOWN OPTION --FSAT"), "{waited:?}");
    cluster.wait_for_tasks(&job, "pending", 400_000);
    assert_eq!(cluster.job(&job)["state"], "held");
    assert!(ledger.len() < 100, "{} attempts were made", ledger.len());
    assert_no_node_was_blamed(&cluster);
    assert_eq!(events(&cluster, "held").len(), 1);
}

/// The job's keys name `/no/such/folder`.
fn own_mistake_in(mut keys: Value) {
    let cluster = Cluster::start(MUSTER, &[]);
    let (prepared, hurry) = (Note::new(&cluster, "prepared"), Note::new(&cluster, "hurry"));
    apply(&cluster, json!({"prepare": [{"name": "count", "run": format!("echo $MUSTER_NODE >> {prepared}")}]}));
    join(&cluster, &NODES);
    let ledger = cluster.ledger("starts");
    let script = format!("{}; {}", ledger.record(), hurry.dawdle(5));
    // It fills no node: the path might exist on one that has had no room to try it.
    let other = cluster.submit_script(&[&array(1000), "--max-parallel", "3", "--cpus", "0.25"], &script);
    wait_for("the other job to run", || !ledger.is_empty());
    (keys["command"], keys["array"]) = (json!(["true"]), json!("1-1000"));

    let job = cluster.submit(&["-f", &cluster.write("job.json", keys.to_string())]);

    let waited = cluster.wait(&job).exits_with(3);
    assert!(waited.errors().contains("/no/such/folder"), "{waited:?}");
    hurry.set();
    finish(&cluster, &other).success();
    ledger.assert_once_each(1000);
    assert_eq!(prepared.lines(), NODES);
    assert_no_node_was_blamed(&cluster);
}

#[test]
fn own_mistake() {
    own_mistake_in(json!({"workdir": "/no/such/folder"}));
}

/// An image with no files, which is enough for a task that never starts.
struct EmptyImage(String);

impl Drop for EmptyImage {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rmi", &self.0]).output();
    }
}

#[test]
fn own_mistake_in_volumes() {
    let image = EmptyImage(format!("muster-test-empty:{}", std::process::id()));
    let import = format!("head -c 1024 /dev/zero | docker import - {}", image.0);
    let imported = Command::new("sh").args(["-c", &import]).stdout(Stdio::null()).status().unwrap();
    require!(imported.success(), "it needs Docker");

    own_mistake_in(json!({"image": image.0, "volumes": ["/no/such/folder:/data"]}));

    assert!(!std::path::Path::new("/no/such").exists());
}

#[test]
fn honest_failure() {
    let cluster = Cluster::start(MUSTER, &[]);
    let prepared = Note::new(&cluster, "prepared");
    let step = json!({"name": "count", "run": format!("echo $MUSTER_NODE >> {prepared}")});
    apply(&cluster, json!({"prepare": [step], "checks": [{"name": "fine", "run": "true"}]}));
    join(&cluster, &NODES);
    let (once, again) = (cluster.ledger("once"), cluster.ledger("again"));

    // More jobs than make a streak: each is judged alone.
    for _ in 0..10 {
        cluster.wait(&cluster.submit_script(&[], &format!("{}; exit 3", once.record()))).exits_with(1);
    }
    let retried = cluster.submit_script(&["--retries", "4"], &format!("{}; exit 3", again.record()));
    cluster.wait(&retried).exits_with(1);

    assert_eq!(once.len(), 10);
    assert_eq!(cluster.outcomes(&retried), [["failed"; 5]]);
    let starts = again.starts();
    assert!(starts.len() == 5 && starts.windows(2).all(|pair| pair[0].node != pair[1].node), "{starts:?}");
    assert_eq!(prepared.lines(), NODES);
    assert_no_node_was_blamed(&cluster);
}
