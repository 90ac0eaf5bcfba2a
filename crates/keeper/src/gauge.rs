//! Looks at a running task's processes. When they end, the kernel tells only the peak of the largest, and of a
//! container's it tells us nothing.
//!
//! It reads only files of `/proc` that take no lock of the process, so a task that hangs cannot hold up its keeper.

use std::{
    fs,
    time::{Duration, Instant},
};

use muster_model::Size;
use rustix::time::{ClockId, clock_gettime};

use crate::processes;

const INTERVAL: Duration = Duration::from_secs(1);
/// A look goes through all processes of the machine. The pause after it is at least this many times its CPU time.
const THRIFT: u32 = 500;
/// The unit of the times in `/proc`, whatever the kernel's own clock.
const TICK_US: u64 = 10_000;

/// Holds the most that was seen.
pub struct Gauge {
    pub due: Instant,
    pub cpu_us: u64,
    pub largest_process: Size,
    /// Pages that a fork left shared count once for each process.
    pub together: Size,
}

impl Gauge {
    pub fn new(started: Instant) -> Self {
        Self { due: started + INTERVAL, cpu_us: 0, largest_process: Size(0), together: Size(0) }
    }

    pub fn look_at_descendants(&mut self, parent: i32) {
        let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let before = spent();
        let (mut own, mut most_shared, mut ticks) = (0, 0, 0);
        for entry in processes::family(&processes::others(), |entry| entry.parent == parent) {
            let read = |file| fs::read(format!("/proc/{}/{file}", entry.process.pid)).unwrap_or_default();
            let (status, stat) = (read("status"), read("stat"));
            let status = String::from_utf8_lossy(&status);
            own += bytes(&status, "RssAnon:");
            most_shared = most_shared.max(bytes(&status, "RssFile:") + bytes(&status, "RssShmem:"));
            self.largest_process = self.largest_process.max(Size(bytes(&status, "VmHWM:")));
            // Its own time and that of the children that it has reaped, each outside and inside the kernel.
            let times = processes::fields_of(&stat).into_iter().flatten().skip(11).take(4);
            ticks += times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>();
        }
        self.together = self.together.max(Size(own + most_shared));
        self.cpu_us = self.cpu_us.max(ticks * TICK_US);
        self.due = Instant::now() + INTERVAL.max(spent().saturating_sub(before) * THRIFT);
    }
}

fn bytes(status: &str, key: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    value.unwrap_or(0) << 10
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn the_memory_of_a_tasks_processes_adds_up() {
        // Each fills its buffer, and then waits for room in the pipe. Their first bytes show that both have.
        let script = "dd if=/dev/zero bs=40M count=1 & dd if=/dev/zero bs=40M count=1 >&2; wait";
        let mut shell =
            Command::new("sh").args(["-c", script]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut first, mut second) = (shell.stdout.take().unwrap(), shell.stderr.take().unwrap());
        first.read_exact(&mut [0]).and_then(|()| second.read_exact(&mut [0])).unwrap();

        let mut gauge = Gauge::new(Instant::now());
        gauge.look_at_descendants(shell.id() as i32);
        drop((first, second));
        shell.wait().unwrap();

        let [largest, together] = [gauge.largest_process, gauge.together].map(|size| size.0 >> 20);
        assert!((39..50).contains(&largest) && (78..95).contains(&together), "{largest} and {together} MiB");
    }
}
