//! The tasks, and what they must have done.

use std::{fmt::Write, time::Duration};

use muster_testkit::{Cluster, Gate, Ledger};

/// One task in this many sleeps in the middle of its output, so that a fault often finds it there.
const SLOW_EVERY: u32 = 19;
/// (one task in this many, prints this many lines): more than travels with a result, and more than one shipment.
const PRINTERS: [(u32, u32); 2] = [(7, 2_000), (499, 200_000)];
const READING_DEADLINE: Duration = Duration::from_secs(600);

pub struct Job<'a> {
    cluster: &'a Cluster,
    id: String,
    tasks: u32,
    ledger: Ledger,
    gate: Gate,
}

impl<'a> Job<'a> {
    /// One task on each node runs until [`Self::finish`], and so through every fault.
    pub fn submit(cluster: &'a Cluster, tasks: u32) -> Self {
        let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("end"));
        let printing = PRINTERS.map(|(every, lines)| format!("[ $((i % {every})) != 0 ] || seq $i $((i + {lines}))"));
        let claim = format!("{:?}/$MUSTER_NODE", cluster.work());
        let script = [
            ledger.record(),
            "i=$MUSTER_TASK_INDEX; echo begin $i".to_owned(),
            printing.join("\n"),
            format!("[ -d {claim} ] || ! mkdir {claim} 2>/dev/null || {}", gate.wait()),
            format!("[ $((i % {SLOW_EVERY})) != 0 ] || sleep $((i % 3)).5"),
            "echo end $i; echo error $i >&2".to_owned(),
        ];
        let id = cluster.submit_script(&["--array", &format!("0-{}", tasks - 1)], &script.join("\n"));
        Self { cluster, id, tasks, ledger, gate }
    }

    pub fn started(&self) -> u32 {
        self.ledger.len() as u32
    }

    pub fn finish(&self) {
        self.gate.open();
        self.cluster.wait(&self.id).success();
    }

    pub fn check(&self) {
        self.ledger.assert_once_each(self.tasks as usize);
        let outcomes = self.cluster.outcomes(&self.id);
        assert_eq!(outcomes.len(), self.tasks as usize);
        for (index, outcomes) in outcomes.iter().enumerate() {
            assert_eq!(outcomes, &["succeeded"], "the attempts of task {index}");
        }

        let logs = self.cluster.muster_in_background(&["logs", &self.id]).finish_within(READING_DEADLINE).success();
        self.assert_whole("standard output", &logs.stdout, output);
        self.assert_whole("standard error", &logs.stderr, |index| format!("error {index}\n"));
        let megabytes = (logs.stdout.len() + logs.stderr.len()) as f64 / 1e6;
        println!("{} tasks started once and succeeded, and their {megabytes:.1} MB of output is whole", self.tasks);
    }

    fn assert_whole(&self, stream: &str, mut bytes: &[u8], expected: impl Fn(u32) -> String) {
        for index in 0..self.tasks {
            let rest = bytes.strip_prefix(expected(index).as_bytes());
            bytes = rest.unwrap_or_else(|| panic!("the {stream} of task {index} is not what it wrote"));
        }
        assert!(bytes.is_empty(), "{} bytes of {stream} are no task's", bytes.len());
    }
}

fn output(index: u32) -> String {
    let mut text = format!("begin {index}\n");
    for (_, lines) in PRINTERS.into_iter().filter(|(every, _)| index.is_multiple_of(*every)) {
        (index..=index + lines).for_each(|line| writeln!(text, "{line}").expect("a string can grow"));
    }
    text + &format!("end {index}\n")
}
