//! GPUs through a stand-in for NVIDIA's library, and how users share a cluster.

mod driver;
mod errors;
mod finding;
mod giving;
mod sharing;
mod watcher;

use std::fs;

use muster_testkit::{Cluster, Value, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// The node's GPUs, with `!` after each that is withdrawn.
fn listed(cluster: &Cluster, node: &str) -> String {
    let word =
        |gpu: &Value| format!("{}{}", gpu["id"].as_str().unwrap(), if gpu["fault"].is_null() { "" } else { "!" });
    let node = cluster.node(node).unwrap_or_default();
    node["gpus"].as_array().into_iter().flatten().map(word).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn wait_for_gpus(cluster: &Cluster, node: &str, expected: &str) {
    wait_for(&format!("node {node} to list {expected:?}"), || listed(cluster, node) == expected);
}

/// The outcome of each attempt of each task, with `*` after those that were charged.
fn verdicts(cluster: &Cluster, job: &str) -> Vec<String> {
    let word =
        |it: &Value| format!("{}{}", it["outcome"].as_str().unwrap(), if it["charged"] == true { "*" } else { "" });
    let of_task = |task: &Value| task["attempts"].as_array().unwrap().iter().map(word).collect::<Vec<_>>().join(" ");
    cluster.tasks(job).iter().map(of_task).collect()
}

/// A file in which tasks note the GPUs that they take and give back.
struct Holds(String);

impl Holds {
    fn new(cluster: &Cluster) -> Self {
        Self(cluster.write("holds", ""))
    }

    /// Keeps the exit code of `script`.
    fn around(&self, percent: u32, script: &str) -> String {
        let note = |sign| format!("echo {sign}{percent} $CUDA_VISIBLE_DEVICES >> {}", self.0);
        format!("{}; ({script}); code=$?; {}; exit $code", note('+'), note('-'))
    }

    /// The percent of each of its GPUs that a task took or gave back, and which those were.
    fn notes(&self) -> Vec<(i32, String)> {
        let note = |line: &str| line.split_once(' ').map(|(percent, gpus)| (percent.parse().unwrap(), gpus.to_owned()));
        fs::read_to_string(&self.0).unwrap().lines().map(|line| note(line).expect("a task has a GPU")).collect()
    }

    fn taken(&self) -> Vec<String> {
        self.notes().into_iter().filter(|(percent, _)| *percent > 0).map(|(_, gpus)| gpus).collect()
    }

    #[track_caller]
    fn assert_none_was_held_more_than_once_over(&self) {
        let mut held = std::collections::BTreeMap::<String, i32>::new();
        for (percent, gpus) in self.notes() {
            for gpu in gpus.split(',') {
                *held.entry(gpu.to_owned()).or_default() += percent;
                assert!(held[gpu] <= 100, "{gpu} is held {}%: {:?}", held[gpu], self.notes());
            }
        }
    }
}
