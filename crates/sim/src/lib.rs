//! The two cores under a seeded network, clock and disk.
//!
//! [`Sim`] plays the shells around the production cores, and knows what really happened. The [`oracle`] holds every
//! step against that. A test tells a story through `Sim`'s methods; [`scenario::run`] tells a random one.

mod agent;
mod bucket;
mod chores;
mod cloud;
mod disk;
mod faults;
mod gangs;
mod gpus;
mod keeper;
mod network;
mod oracle;
mod plan;
pub mod scenario;
mod server;
pub mod study;
mod sweeps;
mod trace;
mod truth;
mod users;

use std::collections::BTreeMap;

use muster_core::{Core, Marks, Timers};
use muster_model::{
    Cpus, JobId, JobState, NodeState, Resources, Size, Span, TaskCounts, Uptime, records::AttemptRecord,
};

use crate::{
    agent::Machine, bucket::Bucket, cloud::Cloud, disk::Disk, network::Connection, server::Server, truth::Truth,
    users::Users,
};
pub use crate::{
    chores::{MOUNT, mounting_pool},
    cloud::{Trouble, elastic_pool},
    faults::{Direction, Fault},
    plan::{Plan, gang, tasks},
};

/// Adds a line to the trace, if one is kept.
macro_rules! note {
    ($sim:expr, $($line:tt)+) => {
        if $sim.trace.is_some() {
            let line = format!("{:>9.3}  {}", $sim.now.0 as f64 / 1000.0, format_args!($($line)+));
            $sim.trace.get_or_insert_default().push(line);
        }
    };
}
pub(crate) use note;

pub type MachineId = usize;

pub struct Sim {
    now: Uptime,
    rng: fastrand::Rng,
    /// By time, and then in the order of planning.
    agenda: BTreeMap<(Uptime, u64), Step>,
    planned: u64,
    timers: Timers,
    server: Server,
    disk: Disk,
    cloud: Cloud,
    bucket: Bucket,
    machines: Vec<Machine>,
    connections: Vec<Connection>,
    /// The connection behind each of the server's links.
    links: Vec<usize>,
    users: Users,
    truth: Truth,
    trace: Option<Vec<String>>,
}

type Step = Box<dyn FnOnce(&mut Sim)>;

impl Sim {
    pub fn new(seed: u64, lost_after: Span, keep_trace: bool) -> Self {
        let mut sim = Self {
            now: Uptime(0),
            rng: fastrand::Rng::with_seed(seed),
            agenda: BTreeMap::new(),
            planned: 0,
            timers: Timers::new(lost_after),
            server: Server::default(),
            disk: Disk::default(),
            cloud: Cloud::default(),
            bucket: Bucket::default(),
            machines: Vec::new(),
            connections: Vec::new(),
            links: Vec::new(),
            users: Users::default(),
            truth: Truth::default(),
            trace: keep_trace.then(Vec::new),
        };
        sim.start_server();
        sim
    }

    /// Nodes of two CPUs that have joined, with the default timers.
    pub fn with_nodes(count: usize) -> Self {
        let mut sim = Self::new(0, Span::minutes(2), false);
        for _ in 0..count {
            sim.add_machine("default", Resources::new(Cpus::whole(2), Size::gib(8)));
        }
        sim.run_for(Span::seconds(1));
        sim
    }

    /// Panics as soon as an invariant is broken.
    pub fn run_for(&mut self, span: Span) {
        let end = self.now + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), step) = next.remove_entry();
            self.now = time;
            step(self);
        }
        self.now = end;
    }

    /// Until every job has ended, or is hopeless and held, and every agent is empty.
    pub fn run_until_idle(&mut self) {
        let deadline = self.now + self.users.patience() + self.timers.lost_after * 40 + Span::minutes(90);
        while let Some(unrest) = self.unrest() {
            assert!(self.now < deadline, "no convergence: {unrest}");
            self.run_for(self.timers.heartbeat);
        }
    }

    /// How often each task of the job was really started, by index.
    pub fn starts(&self, job: JobId) -> Vec<usize> {
        self.users.tasks_of(job).map(|task| self.truth.runs_of(task).len()).collect()
    }

    pub fn counts(&self, job: JobId) -> TaskCounts {
        self.disk.jobs[&job].1.counts
    }

    pub fn state(&self, job: JobId) -> JobState {
        self.disk.jobs[&job].1.state
    }

    /// Why it has not succeeded.
    pub fn failure(&self, job: JobId) -> Option<String> {
        muster_core::ended_reason(&self.disk.jobs[&job].1)
    }

    pub fn cost(&self, job: JobId) -> Option<f64> {
        self.disk.jobs[&job].1.cost.map(|cost| cost.as_f64())
    }

    /// How many attempts a broken machine has really spoiled.
    pub fn spoiled(&self, machine: MachineId) -> usize {
        self.truth.spoiled.get(&machine).copied().unwrap_or(0)
    }

    /// The running server, for its answers.
    pub fn core(&self) -> &Core {
        self.server.core.as_ref().expect("the server runs")
    }

    /// Returns how long it took.
    pub fn run_until(&mut self, patience: Span, condition: impl Fn(&Self) -> bool) -> Span {
        let began = self.now;
        while !condition(self) {
            assert!(self.now - began < patience, "still waiting after {patience}: {:?}", self.unrest());
            self.run_for(Span::millis(10));
        }
        self.now - began
    }

    /// The stored attempts of the job, by task and number.
    pub fn attempts(&self, job: JobId) -> Vec<&AttemptRecord> {
        self.disk.attempts.iter().filter(|((task, _), _)| task.job == job).map(|(_, attempt)| attempt).collect()
    }

    pub fn node_state(&self, machine: MachineId) -> Option<NodeState> {
        Some(self.server.core.as_ref()?.node(&self.machines[machine].name)?.state)
    }

    /// How many events of this kind were stored.
    pub fn events(&self, kind: &str) -> usize {
        self.disk.events.get(kind).copied().unwrap_or(0)
    }

    /// Of all stored events, by name.
    pub fn authors(&self) -> Vec<&str> {
        self.disk.authors.iter().map(String::as_str).collect()
    }

    pub fn marks(&self) -> Marks {
        let mut marks = self.server.marks_of_the_dead.clone();
        self.server.core.iter().for_each(|core| marks.absorb(core.marks()));
        marks
    }

    pub fn take_trace(&mut self) -> Vec<String> {
        self.trace.take().unwrap_or_default()
    }

    fn after(&mut self, delay: Span, step: impl FnOnce(&mut Self) + 'static) {
        self.planned += 1;
        self.agenda.insert((self.now + delay, self.planned), Box::new(step));
    }

    fn up_to(&mut self, most: Span) -> Span {
        Span(self.rng.u64(0..=most.0))
    }

    fn one_in(&mut self, cases: u32) -> bool {
        self.rng.u32(..cases) == 0
    }
}
