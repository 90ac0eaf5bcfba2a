//! `muster why`, for a job, a task, a node and a pool.

use muster_testkit::{Cluster, json, wait_for};

use crate::{MUSTER, Note, SLOTS, apply, array, cluster_of, join};

#[track_caller]
fn assert_says(cluster: &Cluster, about: &[&str], words: &[&str]) {
    let answer = cluster.muster(&[&["why"], about].concat()).success().text();
    assert!(words.iter().all(|word| answer.contains(word)), "not all of {words:?} are in:\n{answer}");
}

#[test]
fn why_a_job_or_a_task_waits() {
    let cluster = cluster_of(&["a"]);
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let busy = cluster.submit_script(&[&array(SLOTS + 1)], &format!("{}; {}", ledger.record(), gate.wait()));
    cluster.wait_for_tasks(&busy, "running", SLOTS as u64);
    wait_for("the tasks to start", || ledger.len() == SLOTS);

    assert_says(&cluster, &[&busy, "--task", "0"], &[r#"running on node "a""#]);
    assert_says(&cluster, &[&busy, "--task", &SLOTS.to_string()], &["pending"]);
    assert_says(&cluster, &[&cluster.submit_script(&["--cpus", "64"], "true")], &["no node", "64"]);
    assert_says(&cluster, &[&cluster.submit_script(&["--label", "disk=ssd"], "true")], &["disk"]);
    assert_says(&cluster, &[&cluster.submit_script(&["--pool", "spot"], "true")], &["spot"]);
    assert_says(&cluster, &[&cluster.submit_script(&["--after", &busy], "true")], &[&format!("job {busy}")]);
    cluster.muster(&["why", "999"]).exits_with(2);
}

#[test]
fn why_groups_failures_by_cause() {
    let cluster = cluster_of(&["a"]);
    let script = "case {{index}} in 3|13|23) echo bad header >&2; exit 4;; 7) echo no rows >&2; exit 5;; esac";
    let job = cluster.submit_script(&["--name", "convert", &array(30)], script);
    cluster.wait(&job).exits_with(1);

    let answer = cluster.json(&["why", &job]);

    let groups = answer["failures"].as_array().unwrap().iter();
    let groups: Vec<_> = groups.map(|group| json!([group["count"], group["example"]["last_lines"]])).collect();
    assert_eq!(groups, [json!([3, ["bad header"]]), json!([1, ["no rows"]])], "{answer}");
    assert_says(&cluster, &[&job], &["bad header", "no rows"]);
    assert_says(&cluster, &[&job, "--task", "7"], &["failed", "no rows"]);
}

#[test]
fn why_a_node_and_its_pool_take_no_work() {
    let cluster = Cluster::start(MUSTER, &[]);
    let broken = Note::new(&cluster, "broken");
    let run = format!("[ ! -e {broken} ] || {{ echo fan has stopped; exit 1; }}");
    apply(&cluster, json!({"checks": [{"name": "fan", "run": run, "every": "1s"}]}));
    join(&cluster, &["a"]);
    assert_says(&cluster, &["--node", "a"], &["ready"]);

    broken.set();
    cluster.wait_for_node("a", "quarantined");

    assert_says(&cluster, &["--node", "a"], &["quarantined", "fan has stopped", "muster node logs a"]);
    assert_says(&cluster, &["--pool", "default"], &["quarantined", "fan has stopped"]);
    assert_says(&cluster, &[&cluster.submit_script(&[], "true")], &["quarantined"]);
    cluster.muster(&["why", "--node", "nobody"]).exits_with(2);
}
