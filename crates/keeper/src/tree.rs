//! A task's processes. The keeper is a subreaper, so they are all of its descendants, and it has a child for as long as
//! any of them lives. A task that leaves none behind costs no look at `/proc`.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use muster_model::exit::{Status, Usage};
use rustix::process::{Pid, Signal, getpid, kill_process_group};

use crate::{
    checkpoints::Witness,
    processes::{self, Entry, Process},
    sys::{Kernel, Reaped},
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// A process can be stuck in the kernel, or be another user's. The result does not wait for it longer than this.
const KILL_PATIENCE: Duration = Duration::from_secs(30);

pub struct Tree {
    first: Pid,
    spawned: Instant,
    grace: Duration,
    status: Option<Status>,
    usage: Usage,
    phase: Phase,
    witness: Option<Witness>,
}

enum Phase {
    Running,
    Warned { kill_at: Instant, sweep_at: Instant, warned: HashSet<Process> },
    Killed { give_up_at: Instant, sweep_at: Instant },
    Gone,
    Unkillable,
}

impl Tree {
    pub fn new(first: Pid, spawned: Instant, grace: Duration, witness: Option<Witness>) -> Self {
        Self { first, spawned, grace, status: None, usage: Usage::default(), phase: Phase::Running, witness }
    }

    pub fn first(&self) -> Option<Process> {
        self.status.is_none().then(|| Process::with_pid(self.first.as_raw_pid())).flatten()
    }

    /// Its first process runs, and has not been told to end.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn has_survivors(&self) -> bool {
        matches!(self.phase, Phase::Unkillable)
    }

    pub fn outcome(&self) -> Option<(Status, Usage)> {
        let status = self.status.unwrap_or(Status::Signal(Signal::KILL.as_raw() as u8));
        matches!(self.phase, Phase::Gone | Phase::Unkillable).then_some((status, self.usage))
    }

    pub fn reap(&mut self, kernel: &Kernel, now: Instant) {
        loop {
            match kernel.reap() {
                Reaped::Child { pid, status, cpu_us, peak_memory } => {
                    self.usage.cpu_us += cpu_us;
                    self.usage.peak_memory = self.usage.peak_memory.max(peak_memory);
                    if pid == self.first && self.status.is_none() {
                        self.status = Some(status);
                        self.usage.elapsed_us = (now - self.spawned).as_micros() as u64;
                    }
                }
                Reaped::SomeRun if self.status.is_some() => return self.end(now),
                Reaped::SomeRun => return,
                Reaped::NoChildren => return self.phase = Phase::Gone,
            }
        }
    }

    /// SIGTERM for every process now, and SIGKILL after the grace.
    pub fn end(&mut self, now: Instant) {
        if self.is_running() {
            let members = members();
            self.call_witness(&members);
            if members.is_empty() {
                self.signal_group(Signal::TERM);
            }
            let warned = members.iter().map(|member| member.process).inspect(|&process| warn(process)).collect();
            self.phase = Phase::Warned { kill_at: now + self.grace, sweep_at: now + SWEEP_INTERVAL, warned };
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        match self.phase {
            Phase::Warned { kill_at: deadline, sweep_at, .. } | Phase::Killed { give_up_at: deadline, sweep_at } => {
                Some(deadline.min(sweep_at))
            }
            Phase::Running | Phase::Gone | Phase::Unkillable => None,
        }
    }

    pub fn tend(&mut self, now: Instant) {
        if self.wake_at().is_none_or(|wake_at| now < wake_at) {
            return;
        }
        match &mut self.phase {
            Phase::Warned { kill_at, sweep_at, warned } if now < *kill_at => {
                // An orphan was forked while the others were being told. A newcomer with a parent is left to work:
                // that is how a task saves its state.
                let keeper = getpid().as_raw_pid();
                let orphans = members().into_iter().filter(|member| member.parent == keeper);
                orphans.filter(|orphan| warned.insert(orphan.process)).for_each(|orphan| warn(orphan.process));
                *sweep_at = now + SWEEP_INTERVAL.max(now.elapsed() * 20);
            }
            Phase::Warned { .. } => {
                self.call_witness(&members());
                self.kill(now, now + KILL_PATIENCE);
            }
            &mut Phase::Killed { give_up_at, .. } if now < give_up_at => self.kill(now, give_up_at),
            _ => self.phase = Phase::Unkillable,
        }
    }

    /// The processes stay stopped until their signal, so that none opens a file unseen.
    fn call_witness(&self, members: &[Entry]) {
        if let Some(witness) = self.witness.as_ref().filter(|witness| witness.has_files()) {
            members.iter().for_each(|member| member.process.signal(Signal::STOP));
            witness.note();
        }
    }

    fn kill(&mut self, now: Instant, give_up_at: Instant) {
        self.signal_group(Signal::KILL);
        members().iter().for_each(|member| member.process.signal(Signal::KILL));
        self.phase = Phase::Killed { give_up_at, sweep_at: now + SWEEP_INTERVAL };
    }

    /// Only until the first process is reaped, as after that its number can be a stranger's.
    fn signal_group(&self, signal: Signal) {
        if self.status.is_none() {
            let _ = kill_process_group(self.first, signal);
        }
    }
}

fn members() -> Vec<Entry> {
    let keeper = getpid().as_raw_pid();
    processes::family(&processes::others(), |entry| entry.parent == keeper)
}

fn warn(process: Process) {
    process.signal(Signal::TERM);
    // A stopped process would not see it.
    process.signal(Signal::CONT);
}
