//! Pools that grow and shrink, told with real processes on a cloud that misbehaves to order.

mod booting;
mod cloud;
mod growing;
mod notices;
mod operating;
mod shrinking;
mod unreliable;

use muster_testkit::{Cluster, Gate, Ledger, Value, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// A job whose tasks count their starts, and then run until they are let go.
struct Work {
    job: String,
    tasks: usize,
    starts: Ledger,
    gate: Gate,
}

impl Work {
    fn submit(cluster: &Cluster, name: &str, tasks: usize, flags: &[&str]) -> Self {
        let (starts, gate) = (cluster.ledger(name), cluster.gate(name));
        let array = format!("--array=0-{}", tasks - 1);
        let job =
            cluster.submit_script(&[&[&*array], flags].concat(), &format!("{}; {}", starts.record(), gate.wait()));
        Self { job, tasks, starts, gate }
    }

    /// Gives their nodes.
    #[track_caller]
    fn wait_until_running(&self) -> Vec<String> {
        wait_for("every task to start", || self.starts.len() >= self.tasks);
        self.starts.starts().into_iter().map(|start| start.node).collect()
    }

    #[track_caller]
    fn ends_undisturbed(&self, cluster: &Cluster) {
        self.gate.open();
        cluster.wait(&self.job).success();
        self.starts.assert_once_each(self.tasks);
        assert_eq!(cluster.outcomes(&self.job), vec![["succeeded"]; self.tasks]);
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// By name.
fn nodes_in(cluster: &Cluster, state: &str) -> Vec<String> {
    let nodes = cluster.json(&["node", "list"]);
    nodes.as_array().unwrap().iter().filter(|node| node["state"] == state).map(|node| text(&node["name"])).collect()
}

/// The nodes that the server has ever missed.
fn missed_nodes(cluster: &Cluster) -> Vec<String> {
    let events = cluster.json(&["events", "--last", "1000"]);
    let is_silence = |event: &&Value| ["node_unreachable", "node_lost"].contains(&&*text(&event["kind"]));
    events.as_array().unwrap().iter().filter(is_silence).map(|event| text(&event["node"])).collect()
}

#[track_caller]
fn wait_for_words(cluster: &Cluster, command: &[&str], words: &str) {
    wait_for(&format!("{command:?} to say {words:?}"), || cluster.muster(command).text().contains(words));
}
