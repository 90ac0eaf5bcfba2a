//! A random story: a cluster, jobs and faults from one seed; then everything heals, and must converge.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

use muster_core::{Invitation, Marks, Request};
use muster_model::{
    Cpus, EndsWith, Gpus, JobId, LostAfter, NodeState, OnNodeFault, Resources, Size, Span, Uptime, Volume,
    records::Standing,
};

use crate::{Direction, Fault, MOUNT, MachineId, Plan, Sim, Trouble, elastic_pool, gang, mounting_pool, note, tasks};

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

const KINDS: u32 = 43;

const LARGEST_GANG: u32 = 3;

const CLOUD: &str = "cloud";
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

    fn step(&mut self) {
        self.busy_until.resize(self.sim.machines.len(), self.sim.now + self.recovery());
        let living: Vec<_> =
            (0..self.sim.machines.len()).filter(|id| *id == 0 || !self.sim.machines[*id].gone).collect();
        let machine = *self.choose(&living);
        let is_rented = self.sim.machines[machine].invitation == Invitation::Machine;
        let job = JobId(self.sim.rng.u64(1..=self.sim.users.plan_numbers.len().max(1) as u64));
        let direction = *self.choose(&[Direction::ToServer, Direction::ToAgent, Direction::Both]);
        let (span, long) = (self.length(), self.sim.up_to(self.lost_after * 3));
        let harsh = !self.sim.truth.harmless;
        match self.kinds[self.sim.rng.usize(..self.kinds.len())] {
            0 | 1 => self.submit(),
            2 => self.ask_about(job),
            3 => self.operate(machine),
            4 => self.hit_server(Fault::KillServer(long), long),
            5 => self.hit_server(Fault::UnplugServer(span), span),
            6 => self.hit_server(Fault::FreezeServer(long), long),
            7 => self.sim.inject(Fault::HangServerDisk(span)),
            8 => self.sim.inject(Fault::StepServerClock { millis: (long.0 as i64 - span.0 as i64) * 1000 }),
            9 => self.hit(machine, Fault::KillAgent(machine, span), span),
            10 => self.hit(machine, Fault::FreezeAgent(machine, span), span),
            11 => self.sim.inject(Fault::HangDisk(machine, long)),
            12 => self.hit(machine, Fault::Cut(machine, direction, span), span),
            13 => self.hit(machine, Fault::HalfOpen(machine), self.sim.timers.unreachable_after),
            14 => self.hit(machine, Fault::LateHello(machine, span), self.lost_after / 2),
            15 => self.cut_most(span),
            16 if !is_rented && self.sim.one_in(4) => self.hit(machine, Fault::Clone(machine), self.lost_after),
            17 if harsh => self.sim.inject(Fault::KillKeeper(machine)),
            18 if harsh => self.sim.inject(Fault::DamageRecord(machine)),
            19 if harsh => self.sim.inject(Fault::LoseIdentity(machine)),
            20 if harsh => self.sim.inject(Fault::WipeFolder(machine)),
            21 if harsh => self.sim.inject(Fault::Reboot(machine, span)),
            22 if harsh => self.sim.inject(Fault::FillDisk(machine, span)),
            23 if harsh && self.sim.one_in(3) => self.sim.inject(Fault::Die(machine)),
            24..=26 if harsh => {
                self.sim.inject(Fault::Cut(machine, direction, self.lost_after + self.recovery() + span))
            }
            27 | 28 if harsh => self.sim.inject(Fault::BlackHole(machine, long)),
            29 if harsh => self.sim.inject(Fault::KillMount(machine, span)),
            30 if harsh => self.break_all(long),
            31 => self.change_pool(),
            32..=34 => self.trouble_cloud(long),
            35 if harsh && is_rented => {
                let notice = *self.choose(&[Span::ZERO, span]);
                self.sim.inject(Fault::Preempt(machine, notice));
            }
            36 if self.sim.one_in(5) => self.delete_cloud(),
            36 => self.resize_cloud(),
            37 => self.sim.inject(Fault::StoreDown(long)),
            38 => self.sim.inject(Fault::HoldWrites(machine, long * 2)),
            39 | 40 => self.submit_gang(),
            41 if harsh => {
                let number = self.sim.rng.usize(..3);
                self.sim.inject(Fault::BreakGpu(machine, number));
            }
            42 if self.sim.one_in(6) => self.submit_singles(),
            _ => {}
        }
    }

    /// Often close to `lost_after`, where the races are.
    fn length(&mut self) -> Span {
        let limit = self.lost_after;
        let longest = if self.sim.truth.harmless { Span(limit.0 - 1) } else { *self.choose(&[limit, limit * 3]) };
        match self.sim.rng.u32(..4) {
            0 => self.sim.up_to(Span::millis(30)),
            1 if self.sim.truth.harmless => longest,
            1 => limit + self.sim.up_to(self.sim.timers.allowance() * 2),
            _ => self.sim.up_to(longest),
        }
    }

    fn hit(&mut self, machine: MachineId, fault: Fault, span: Span) {
        if self.sim.truth.harmless {
            if self.sim.now < self.busy_until[machine].max(self.server_busy_until) {
                return;
            }
            self.busy_until[machine] = self.sim.now + span + self.recovery();
            if span > self.lost_after / 4 {
                self.server_spared_until = self.server_spared_until.max(self.busy_until[machine]);
            }
        }
        self.sim.inject(fault);
    }

    fn hit_server(&mut self, fault: Fault, span: Span) {
        if !self.sim.truth.harmless || self.sim.now >= self.server_spared_until.max(self.server_busy_until) {
            self.server_busy_until = self.sim.now + span + self.recovery();
            self.sim.inject(fault);
        }
    }

    fn recovery(&self) -> Span {
        self.sim.timers.unreachable_after + self.sim.timers.allowance()
    }

    fn cut_most(&mut self, span: Span) {
        for machine in 0..self.busy_until.len() {
            if !self.sim.one_in(5) {
                self.hit(machine, Fault::Cut(machine, Direction::Both, span), span);
            }
        }
    }

    fn resize_cloud(&mut self) {
        if !self.has_cloud {
            return;
        }
        let (rng, lost_after) = (&mut self.sim.rng, self.lost_after);
        let mut pool = elastic_pool(CLOUD, rng.u64(2..=4), |scaling| {
            scaling.max = rng.u32(1..=6);
            scaling.min = rng.u32(0..=2).min(scaling.max);
            scaling.idle_timeout = lost_after * rng.u64(0..=8) / 4;
            scaling.join_timeout = lost_after * 3;
            Arc::make_mut(&mut scaling.provider).poll = lost_after / 6;
            if rng.u32(..4) == 0 {
                scaling.shapes.iter_mut().for_each(|shape| Arc::make_mut(shape).cpus = None);
            }
        });
        pool.setup = mounting_pool(CLOUD, "first", None).setup;
        self.sim.apply(pool);
    }

    fn trouble_cloud(&mut self, span: Span) {
        use Trouble::{Down, Duds, EmptyListings, LostReplies, NoQuota, NoSpot, Slow, Throttling};
        let trouble = *self.choose(&[Slow, LostReplies, Down, Throttling, EmptyListings, NoSpot, NoQuota, Duds]);
        self.sim.inject(Fault::Cloud(trouble, span));
    }

    fn break_all(&mut self, span: Span) {
        let fault = if self.sim.rng.bool() { Fault::BlackHole } else { Fault::KillMount };
        let gap = *self.choose(&[Span::ZERO, Span::millis(50), self.sim.timers.heartbeat]);
        self.sim.submit_and_go_on(tasks(150).lasting(Span::millis(200)));
        for machine in 0..self.busy_until.len() {
            self.sim.run_for(gap);
            self.sim.inject(fault(machine, span));
        }
    }

    /// Only once: a second delete is the operator's word that leaks are no longer to be looked for.
    fn delete_cloud(&mut self) {
        if self.sim.disk.pools.get(CLOUD).is_none_or(|pool| !pool.account.closing) {
            self.sim.request(Request::DeletePool(CLOUD.to_owned()));
        }
    }

    fn change_pool(&mut self) {
        let (pool, version) = (*self.choose(&POOLS), *self.choose(&["first", "second", "third", "typo"]));
        if self.sim.one_in(6) {
            return self.sim.request(Request::DeletePool(pool.to_owned()));
        }
        let check_every = self.sim.rng.bool().then_some(self.lost_after / 4);
        self.sim.apply(mounting_pool(pool, version, check_every));
    }

    fn submit_gang(&mut self) {
        let longest = *self.choose(&[Span::millis(50), self.lost_after / 2, self.lost_after * 3]);
        let (failure_rate, hangs) = (*self.choose(&[0.0, 0.0, 0.0, 0.3]), self.sim.one_in(3));
        let ends_with = *self.choose(&[EndsWith::All, EndsWith::All, EndsWith::Leader]);
        let plan =
            Plan { shortest: longest / 2, longest, failure_rate, hangs, ..gang(self.sim.rng.u32(1..=LARGEST_GANG)) };
        self.vary_and_submit(plan.with(|spec| spec.gang = Some(ends_with)));
    }

    /// Short jobs of one task, which nodes come to queue, and then some long ones.
    fn submit_singles(&mut self) {
        for (count, longest) in [(60, Span::millis(5)), (20, self.lost_after / 4)] {
            let plan = Plan { shortest: Span::ZERO, longest, ..tasks(1) };
            let plan = plan.with(|spec| spec.needs.resources.cpus = Cpus(500));
            for _ in 0..count {
                self.sim.submit_and_go_on(plan.clone());
            }
        }
    }

    fn submit(&mut self) {
        let (count, longest) = match self.sim.rng.u32(..3) {
            0 => (self.sim.rng.u32(20..150), Span::millis(self.sim.rng.u64(1..60))),
            1 => (self.sim.rng.u32(1..30), self.lost_after / 4),
            _ => (self.sim.rng.u32(1..8), self.lost_after * 4),
        };
        let failure_rate = *self.choose(&[0.0, 0.0, 0.0, 0.0, 0.1, 0.3, 0.6, 0.9, 1.0]);
        self.vary_and_submit(Plan { shortest: Span::ZERO, longest, failure_rate, ..tasks(count) });
    }

    fn vary_and_submit(&mut self, mut plan: Plan) {
        let (count, gpus) = (plan.spec.indexes.count(), *self.choose(&[0, 0, 0, 0, 0, 0, 400, 1000, 2000]));
        (plan.talkative, plan.owner) = (self.sim.one_in(4), *self.choose(&["ann", "ann", "bo"]));
        let sim = &mut *self.sim;
        let spec = &mut plan.spec;
        spec.needs.resources = Resources::new(Cpus(sim.rng.u64(1..=4) * 500), Size::gib(sim.rng.u64(0..=2)));
        spec.needs.resources.gpus = Gpus(gpus);
        spec.priority = sim.rng.i32(0..=4) / 3;
        spec.retries = sim.rng.u32(0..=2);
        spec.max_parallel = (spec.gang.is_none() && sim.one_in(6)).then(|| sim.rng.u32(1..=3));
        if sim.one_in(6) {
            let can_end = |job: &JobId| !sim.users.plan_of(*job).is_hopeless();
            spec.after.extend(sim.rng.choice(sim.users.acknowledged().filter(can_end).collect::<Vec<_>>()));
        }
        let harsh = !sim.truth.harmless;
        let plan = match sim.rng.u32(..12) {
            0 | 1 => plan.never_twice(),
            2 | 3 => plan.lost_after(LostAfter::Never),
            4 => plan.lost_after(LostAfter::Silence(self.lost_after * 2)),
            5 if harsh => plan.lost_after(LostAfter::Silence(self.lost_after / 2)),
            6 if harsh && sim.one_in(3) => plan.with_killer(0),
            _ => plan,
        };
        let first_bad = sim.rng.u32(..count);
        let plan = match sim.rng.u32(..24) {
            0..=2 => plan.with_bad_inputs(first_bad..first_bad + count / 4),
            3..=6 => plan.in_folder(MOUNT),
            7 => plan.in_folder("/mnt/typo"),
            8 => plan.with_missing_image(),
            10 | 11 => {
                let volume = Volume { host: MOUNT.to_owned(), container: MOUNT.to_owned(), read_only: false };
                plan.with_run(|run| run.volumes = vec![volume])
            }
            9 => plan.with_run(|run| run.brake = false),
            _ => plan,
        };
        let plan = if sim.one_in(4) { plan.publishing() } else { plan };
        let plan = if plan.spec.gang.is_none() && sim.one_in(8) { plan.stopping_early() } else { plan };
        let plan = plan.with(|spec| spec.preemptible = spec.on_node_fault == OnNodeFault::Rerun && sim.one_in(3));
        sim.submit_and_go_on(plan);
    }

    fn ask_about(&mut self, job: JobId) {
        match self.sim.rng.u32(..6) {
            0 => self.sim.cancel(job),
            1 => self.sim.request(Request::Hold(job)),
            2 => self.sim.request(Request::Resume(job)),
            // A client that repeats its submit after the job was deleted would rightly make a new one.
            3 if self.sim.users.acknowledged().any(|known| known == job) => self.sim.delete(job),
            _ => (0..2).for_each(|_| self.sim.retry(job)),
        }
    }

    fn operate(&mut self, machine: MachineId) {
        match self.sim.rng.u32(..5) {
            0 if !self.sim.truth.harmless => self.sim.remove(machine),
            0..=2 => self.sim.drain(machine),
            _ => self.sim.undrain(machine),
        }
    }

    /// The faults run out, and an operator does what only an operator can.
    fn heal(&mut self) {
        self.sim.run_for(self.lost_after * 5 + self.recovery() * 2);
        note!(self.sim, "HEALING");
        self.sim.connections.iter_mut().for_each(|connection| connection.lag = Span::ZERO);
        let has_gangs = self.sim.users.plan_numbers.keys().any(|job| self.sim.users.plan_of(*job).spec.gang.is_some());
        for _ in 0..if has_gangs || self.sim.users.is_waiting_for_an_id() { LARGEST_GANG } else { 1 } {
            self.sim
                .add_machine("default", Resources { cpus: Cpus::whole(4), memory: Size::gib(4), gpus: Gpus::whole(2) });
        }
        for machine in 0..self.sim.machines.len() {
            self.sim.undrain(machine);
        }
        POOLS.iter().for_each(|pool| self.sim.apply(mounting_pool(pool, "last", None)));
        let jobs: Vec<_> = self.sim.disk.jobs.keys().copied().collect();
        jobs.into_iter().for_each(|job| self.sim.request(Request::Resume(job)));
        self.give_proof();
    }

    /// Work that waits for proof from a machine or a folder that is gone gets it by the node's removal.
    fn give_proof(&mut self) {
        let awaiting_proof: Vec<_> = (0..self.sim.machines.len())
            .filter(|machine| {
                let here = &self.sim.machines[*machine];
                let name = &here.name;
                let is_silent = self.sim.node_state(*machine) != Some(NodeState::Ready);
                let is_shared = self.sim.machines.iter().filter(|other| other.name == *name).count() > 1;
                self.sim.disk.assignments.values().any(|open| {
                    let waits = self.sim.users.plan_of(open.task.job).spec.lost_after == Some(LostAfter::Never);
                    let is_out_of_reach = open.standing == Standing::Stranded
                        || (is_silent && (here.gone || here.invitation == Invitation::Machine));
                    waits && self.sim.disk.nodes[&open.node].name == *name && (is_out_of_reach || is_shared)
                })
            })
            .collect();
        awaiting_proof.into_iter().for_each(|machine| self.sim.remove(machine));
    }

    fn choose<'b, T>(&mut self, options: &'b [T]) -> &'b T {
        &options[self.sim.rng.usize(..options.len())]
    }
}
