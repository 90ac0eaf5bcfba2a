//! HyperQueue, from `PATH`, with its journal and output streaming on.

use std::{fmt, fs, process::Command};

use muster_testkit::{Cluster, Running, wait_for};

use crate::rig::{Rig, TRUE, range, time};

const TRIALS: usize = 3;
const TRIAL_TASKS: u32 = 2000;

#[derive(Clone, Copy)]
pub struct Shape {
    pub workers: usize,
    pub slots_each: usize,
}

impl Shape {
    /// A worker spawns on one thread, so several workers, or more slots than cores, can be faster.
    pub fn fastest(rig: &Rig) -> Self {
        let shapes = [(1, rig.slots), (1, 8 * rig.slots), (rig.slots, 1), (rig.slots, 8)];
        let timed = shapes.iter().cycle().take(TRIALS * shapes.len()).map(|&(workers, slots_each)| {
            let shape = Self { workers, slots_each };
            (HyperQueue::start(rig, shape).run(TRIAL_TASKS, &[TRUE]), shape)
        });
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are shapes").1
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} workers of {} slots", self.workers, self.slots_each)
    }
}

pub struct HyperQueue {
    /// The server, then the workers.
    daemons: Vec<Running>,
    /// It gives a folder and a clean environment, and ends what is left.
    place: Cluster,
}

impl HyperQueue {
    pub fn start(rig: &Rig, shape: Shape) -> Self {
        let mut hq = Self { daemons: Vec::new(), place: Cluster::new(&rig.muster) };
        fs::create_dir(hq.place.work().join("stream")).expect("a folder can be made");
        hq.spawn(&["server", "start", "--host", "127.0.0.1", "--journal", "journal"], &["server", "info"]);
        for worker in 1..=shape.workers {
            let slots = shape.slots_each.to_string();
            let start = ["worker", "start", "--cpus", &slots, "--overview-interval", "0s"];
            hq.spawn(&start, &["worker", "info", &worker.to_string()]);
        }
        hq
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.place.program("hq");
        command.args(["--server-dir", "hq"]).args(arguments);
        command
    }

    fn spawn(&mut self, start: &[&str], is_up: &[&str]) {
        self.daemons.push(self.place.spawn(&mut self.command(start)));
        wait_for("HyperQueue to start", || self.command(is_up).output().is_ok_and(|output| output.status.success()));
    }

    pub fn server(&self) -> u32 {
        self.daemons[0].pid()
    }

    /// Seconds until every task has succeeded.
    pub fn run(&self, tasks: u32, command: &[&str]) -> f64 {
        time(self.command(&["submit", "--wait", "--stream", "stream", "--array", &range(tasks), "--"]).args(command))
    }

    /// Seconds until the job is accepted.
    pub fn submit(&self, tasks: u32, command: &[&str]) -> f64 {
        time(self.command(&["submit", "--stream", "stream", "--array", &range(tasks), "--"]).args(command))
    }
}
