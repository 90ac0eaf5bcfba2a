//! A random story: a cluster, jobs and faults from one seed; then everything heals, and must converge.

mod healing;
mod jobs;
mod steps;

use std::panic::{self, AssertUnwindSafe};

use muster_core::Marks;
use muster_model::{Cpus, Gpus, Resources, Size, Span, Uptime};

use self::steps::KINDS;
use crate::{Sim, mounting_pool, note};

pub struct Report {
    /// The invariant that was broken.
    pub failure: Option<String>,
    pub marks: Marks,
    pub trace: Vec<String>,
}

pub fn run(seed: u64, keep_trace: bool) -> Report {
    let lost_after = Span::seconds([6, 6, 20, 120][(seed % 4) as usize]);
    let mut sim = Sim::new(seed, lost_after, keep_trace);
    let failure = panic::catch_unwind(AssertUnwindSafe(|| Scenario::new(&mut sim).play())).err().map(|payload| {
        let literal = payload.downcast_ref::<&str>().map(ToString::to_string);
        payload.downcast_ref::<String>().cloned().or(literal).unwrap_or_default()
    });
    Report { failure, marks: sim.marks(), trace: sim.take_trace() }
}

struct Scenario<'a> {
    sim: &'a mut Sim,
    lost_after: Span,
    /// Each seed leaves out some kinds of step, so that the others come thick and fast.
    kinds: Vec<u32>,
    /// In a harmless story, a fault waits until the one before it has been got over.
    busy_until: Vec<Uptime>,
    server_spared_until: Uptime,
    server_busy_until: Uptime,
    has_cloud: bool,
}

const LARGEST_GANG: u32 = 3;

const POOLS: [&str; 2] = ["default", "other"];

impl<'a> Scenario<'a> {
    fn new(sim: &'a mut Sim) -> Self {
        sim.truth.harmless = sim.one_in(3);
        note!(sim, "lost_after is {}; faults are harmless: {}", sim.timers.lost_after, sim.truth.harmless);
        let has_cloud = sim.rng.bool();
        (sim.cloud.boot, sim.cloud.lag) = (sim.up_to(sim.timers.lost_after), sim.up_to(sim.timers.lost_after));
        for _ in 0..sim.rng.usize(1..=if has_cloud { 2 } else { 7 }) {
            let capacity = Resources::new(Cpus::whole(sim.rng.u64(2..=4)), Size::gib(4));
            let capacity = Resources { gpus: Gpus::whole(sim.rng.u64(0..=3)), ..capacity };
            let pool = POOLS[usize::from(sim.one_in(4))];
            sim.add_machine(pool, capacity);
        }
        for pool in POOLS {
            if !sim.one_in(4) {
                let check_every = sim.rng.bool().then_some(sim.timers.lost_after / 4);
                sim.apply(mounting_pool(pool, "first", check_every));
            }
        }
        let kinds = (0..KINDS).filter(|kind| *kind == 0 || !sim.one_in(3)).collect();
        let (lost_after, busy_until) = (sim.timers.lost_after, vec![Uptime(500); sim.machines.len()]);
        Self {
            sim,
            lost_after,
            kinds,
            busy_until,
            server_spared_until: Uptime(0),
            server_busy_until: Uptime(0),
            has_cloud,
        }
    }

    fn play(mut self) {
        self.resize_cloud();
        self.submit();
        for _ in 0..self.sim.rng.usize(5..60) {
            let longest = *self.choose(&[Span::millis(10), self.sim.timers.heartbeat, self.lost_after / 2]);
            let pause = self.sim.up_to(longest);
            self.sim.run_for(pause);
            self.step();
        }
        self.heal();
        self.sim.run_until_idle();
    }

    fn recovery(&self) -> Span {
        self.sim.timers.unreachable_after + self.sim.timers.allowance()
    }

    fn choose<'b, T>(&mut self, options: &'b [T]) -> &'b T {
        &options[self.sim.rng.usize(..options.len())]
    }
}
