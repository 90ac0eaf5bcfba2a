//! What every work is measured with.

use std::{
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use muster_testkit::{Cluster, PATIENCE, process};

use crate::hyperqueue::Shape;

pub const TRUE: &str = "/bin/true";

#[derive(Clone)]
pub struct Rig {
    pub muster: PathBuf,
    /// One for each core.
    pub slots: usize,
    pub divisor: u32,
    /// `None` without `hq`.
    pub hyperqueue: Option<Shape>,
}

impl Rig {
    pub fn size(&self, full: u32) -> u32 {
        (full / self.divisor).max(1)
    }

    /// A time of watching. It shrinks only for sizes that are too small to mean anything.
    pub fn span(&self, full: Duration) -> Duration {
        full / self.divisor.div_ceil(10)
    }

    /// A server, and one agent that is ready.
    pub fn cluster(&self, slots: usize) -> Cluster {
        let cluster = Cluster::start(&self.muster, &[]);
        cluster.agent("bench", &["--cpus", &slots.to_string()]);
        cluster
    }

    /// Seconds for `muster run` of an array, on a cluster that is up.
    pub fn run(&self, slots: usize, tasks: u32, command: &[&str]) -> f64 {
        let cluster = self.cluster(slots);
        let seconds = time(cluster.command(&["run", "--array", &range(tasks), "--"]).args(command));
        assert_eq!(cluster.job("1")["tasks"]["succeeded"], tasks);
        seconds
    }
}

pub fn range(tasks: u32) -> String {
    format!("1-{tasks}")
}

/// Seconds for a command that must succeed.
pub fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.output().expect("the command can be started");
    let elapsed = start.elapsed();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    elapsed.as_secs_f64()
}

/// Seconds until the condition holds. Unlike a test's wait, it looks at a steady rate.
pub fn time_until(what: &str, every: Duration, condition: impl FnMut() -> bool) -> f64 {
    time_within(PATIENCE, what, every, condition)
}

pub fn time_within(deadline: Duration, what: &str, every: Duration, mut condition: impl FnMut() -> bool) -> f64 {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < deadline, "waited {deadline:?} in vain for {what}");
        thread::sleep(every);
    }
    start.elapsed().as_secs_f64()
}

pub fn resident_mb(pid: u32) -> f64 {
    process::resident_bytes(pid).expect("the process runs") as f64 / 1e6
}

pub fn peak_mb(pid: u32) -> f64 {
    process::peak_resident_bytes(pid).expect("the process runs") as f64 / 1e6
}

pub fn cpu_seconds(pid: u32) -> f64 {
    process::cpu_time(pid).expect("the process runs").as_secs_f64()
}
