//! No task pays for a node's fault, told with real processes. Tasks count their own starts.

mod bad_jobs;
mod broken_nodes;
mod checks;
mod disks;
mod files;
mod mounts;
mod preparation;
mod why;

use std::{fs, path::PathBuf, time::Duration};

use muster_testkit::{Cluster, Finished, Ledger, Value, json, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
const NODES: [&str; 3] = ["a", "b", "c"];
const SLOTS: usize = 2;
/// For a job of thousands of tasks that waits out some pauses.
const LONG: Duration = Duration::from_secs(300);

fn join(cluster: &Cluster, nodes: &[&str]) {
    for node in nodes {
        cluster.agent(node, &["--cpus", &SLOTS.to_string()]);
    }
}

fn cluster_of(nodes: &[&str]) -> Cluster {
    let cluster = Cluster::start(MUSTER, &[]);
    join(&cluster, nodes);
    cluster
}

/// Gives these keys to the pool that agents join if they name none.
#[track_caller]
fn apply(cluster: &Cluster, mut pool: Value) {
    pool["name"] = json!("default");
    cluster.apply_pool(pool).success();
}

fn array(tasks: usize) -> String {
    format!("--array=0-{}", tasks - 1)
}

#[track_caller]
fn finish(cluster: &Cluster, job: &str) -> Finished {
    cluster.muster_in_background(&["wait", job]).finish_within(LONG)
}

/// Waits until the node is in this state, for a reason that holds these words.
#[track_caller]
fn wait_for_reason(cluster: &Cluster, node: &str, state: &str, words: &str) {
    wait_for(&format!("node {node} to be {state} for {words:?}"), || {
        let shown = cluster.node(node).unwrap_or_default();
        shown["state"] == state && shown["reason"].as_str().is_some_and(|reason| reason.contains(words))
    });
}

/// The events that hold this word.
fn events(cluster: &Cluster, word: &str) -> Vec<String> {
    let texts = cluster.events().into_iter().map(|event| format!("{} {}", event["kind"], event["message"]));
    texts.filter(|text| text.contains(word)).collect()
}

#[track_caller]
fn assert_none_charged(cluster: &Cluster, job: &str) {
    for task in cluster.tasks(job) {
        let is_spoiled_and_charged = |attempt: &Value| attempt["outcome"] != "succeeded" && attempt["charged"] == true;
        assert!(!task["attempts"].as_array().unwrap().iter().any(is_spoiled_and_charged), "{task}");
    }
}

fn starts_on(ledger: &Ledger, node: &str) -> usize {
    ledger.starts().iter().filter(|start| start.node == node).count()
}

/// A file that scripts write to or look for. It shows as its whole path.
struct Note(PathBuf);

impl Note {
    fn new(cluster: &Cluster, name: &str) -> Self {
        Self(cluster.work().join(name))
    }

    fn set(&self) {
        fs::write(&self.0, "").unwrap();
    }

    fn clear(&self) {
        fs::remove_file(&self.0).unwrap();
    }

    fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| Some(line.strip_suffix('\n')?.to_owned())).collect()
    }

    fn pids(&self) -> Vec<u32> {
        self.lines().iter().map(|line| line.parse().unwrap()).collect()
    }

    /// A shell command that takes this many tenths of a second until the note is set, so that a job lasts.
    fn dawdle(&self, tenths: u32) -> String {
        format!("n={tenths}; while [ $n -gt 0 ] && [ ! -e {self} ]; do sleep 0.5; n=$((n - 5)); done")
    }
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}
