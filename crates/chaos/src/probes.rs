//! Jobs of one task, which prove that a node is back in contact and takes work.

use std::sync::Mutex;

use muster_testkit::{Cluster, Finished, Ledger, wait_for_some};

/// The exit code of a command that finds the server down.
const UNREACHABLE: i32 = 4;

pub struct Probes<'a> {
    cluster: &'a Cluster,
    ledger: Ledger,
    acknowledged: Mutex<Vec<String>>,
}

impl<'a> Probes<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, ledger: cluster.ledger("probes"), acknowledged: Mutex::default() }
    }

    pub fn run_on(&self, node: &str) {
        let (label, script) = (format!("node={node}"), self.ledger.record());
        let submitted = self.ask(&["submit", "--priority", "1", "--label", &label, "--command", &script]);
        let job = submitted.text().trim().to_owned();
        self.ask(&["wait", &job]);
        self.acknowledged.lock().unwrap().push(job);
    }

    fn ask(&self, args: &[&str]) -> Finished {
        let answer = || Some(self.cluster.muster(args)).filter(|finished| finished.code != Some(UNREACHABLE));
        wait_for_some("the server to answer", answer).success()
    }

    /// Gives their number.
    pub fn check(&self) -> usize {
        let (starts, acknowledged) = (self.ledger.starts(), self.acknowledged.lock().unwrap());
        for job in acknowledged.iter() {
            assert_eq!(starts.iter().filter(|start| start.job == *job).count(), 1, "the starts of probe job {job}");
        }
        acknowledged.len()
    }
}
