//! What most stories begin and end with.

use muster_testkit::{Cluster, Gate, Ledger, Start, Value, process, wait_for};

/// More output than travels with a result.
const LINES: u32 = 2000;

/// A job whose tasks print, wait at a gate, and print again.
pub struct HeldJob<'a> {
    cluster: &'a Cluster,
    tasks: u32,
    pub id: String,
    pub ledger: Ledger,
    pub gate: Gate,
}

impl<'a> HeldJob<'a> {
    /// Returns when the server knows that every task runs.
    #[track_caller]
    pub fn start(cluster: &'a Cluster, name: &str, tasks: u32, flags: &[&str]) -> Self {
        let job = Self::submit(cluster, name, tasks, flags);
        job.wait_for_starts(tasks as usize);
        cluster.wait_for_tasks(&job.id, "running", tasks.into());
        job
    }

    #[track_caller]
    pub fn submit(cluster: &'a Cluster, name: &str, tasks: u32, flags: &[&str]) -> Self {
        let (ledger, gate) = (cluster.ledger(name), cluster.gate(name));
        let script = format!("echo before; {}; {}; seq {LINES}", ledger.record(), gate.wait());
        let id = cluster.submit_script(&[&["--array", &format!("0-{}", tasks - 1)], flags].concat(), &script);
        Self { cluster, tasks, id, ledger, gate }
    }

    #[track_caller]
    pub fn wait_for_starts(&self, count: usize) {
        wait_for(&format!("{count} starts of job {}", self.id), || self.ledger.len() >= count);
    }

    pub fn starts_on(&self, node: &str) -> Vec<Start> {
        self.ledger.starts().into_iter().filter(|start| start.node == node).collect()
    }

    /// Lets one attempt end, and does not wait for the server to hear of it.
    #[track_caller]
    pub fn end(&self, start: &Start) {
        self.gate.open_for(start.index);
        wait_for_end(start);
    }

    #[track_caller]
    pub fn assert_running(&self, count: u32) {
        assert_eq!(self.cluster.job(&self.id)["tasks"]["running"], count);
    }

    /// Lets all tasks end. They must succeed with their whole output, and with no attempt charged.
    #[track_caller]
    pub fn finish(&self) {
        self.gate.open();
        self.cluster.wait(&self.id).success();
        let whole: String = ["before\n".to_owned()].into_iter().chain((1..=LINES).map(|n| format!("{n}\n"))).collect();
        for index in 0..self.tasks {
            assert!(self.cluster.logs(&self.id, index).text() == whole, "the output of task {index} is not whole");
        }
        self.cluster.assert_uncharged(&self.id);
    }

    /// As [`Self::finish`], and what went before must have cost nothing.
    #[track_caller]
    pub fn finish_unharmed(&self) {
        self.finish();
        self.ledger.assert_once_each(self.tasks as usize);
        assert_eq!(self.cluster.outcomes(&self.id), vec![["succeeded"]; self.tasks as usize]);
    }
}

#[track_caller]
pub fn wait_for_end(start: &Start) {
    wait_for(&format!("{start:?} to end"), || !process::is_alive(start.pid));
}

#[track_caller]
pub fn attempts(cluster: &Cluster, job: &str, index: u32) -> Vec<Value> {
    cluster.tasks(job)[index as usize]["attempts"].as_array().unwrap().clone()
}

#[track_caller]
pub fn wait_for_outcomes(cluster: &Cluster, job: &str, index: u32, expected: &[&str]) {
    wait_for(&format!("task {index} of job {job} to have the attempts {expected:?}"), || {
        cluster.outcomes(job)[index as usize] == expected
    });
}

/// Runs a task on the node that has the label `node=NAME`.
#[track_caller]
pub fn assert_takes_work(cluster: &Cluster, name: &str) {
    let job = cluster.submit_script(&["--label", &format!("node={name}")], "echo $MUSTER_NODE");
    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text().trim(), name);
}

#[track_caller]
pub fn wait_for_events(cluster: &Cluster, kind: &str, count: usize) {
    wait_for(&format!("{count} events of the kind {kind}"), || cluster.messages(kind).len() >= count);
}

#[track_caller]
pub fn assert_no_event(cluster: &Cluster, kind: &str) {
    assert_eq!(cluster.messages(kind), [""; 0]);
}
