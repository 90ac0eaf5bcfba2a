//! The job that most stories run through their faults.

use crate::{Cluster, Gate, Ledger, wait_for};

/// A job whose tasks count their starts, and then run until they are let go.
pub struct Work {
    pub job: String,
    pub starts: Ledger,
    tasks: usize,
    gate: Gate,
}

impl Work {
    /// Jobs of one `name` share their ledger and their gate.
    #[track_caller]
    pub fn submit(cluster: &Cluster, name: &str, tasks: usize, flags: &[&str]) -> Self {
        Self::with_flags(cluster, name, tasks, &[&["--array", &format!("0-{}", tasks - 1)], flags].concat())
    }

    #[track_caller]
    pub fn gang(cluster: &Cluster, name: &str, nodes: usize, flags: &[&str]) -> Self {
        Self::with_flags(cluster, name, nodes, &[&["--nodes", &nodes.to_string()], flags].concat())
    }

    #[track_caller]
    fn with_flags(cluster: &Cluster, name: &str, tasks: usize, flags: &[&str]) -> Self {
        let (starts, gate) = (cluster.ledger(name), cluster.gate(name));
        let job = cluster.submit_script(flags, &format!("{}; {}", starts.record(), gate.wait()));
        Self { job, starts, tasks, gate }
    }

    /// Gives their nodes, by name.
    #[track_caller]
    pub fn wait_until_running(&self) -> Vec<String> {
        wait_for(&format!("every task of job {} to start", self.job), || self.starts.len() >= self.tasks);
        let mut nodes: Vec<_> = self.starts.starts().into_iter().map(|start| start.node).collect();
        nodes.sort();
        nodes
    }

    /// Lets the tasks go. Each must have started once, and succeed.
    #[track_caller]
    pub fn ends_undisturbed(&self, cluster: &Cluster) {
        self.gate.open();
        cluster.wait(&self.job).success();
        self.starts.assert_once_each(self.tasks);
        assert_eq!(cluster.outcomes(&self.job), vec![["succeeded"]; self.tasks]);
    }
}
