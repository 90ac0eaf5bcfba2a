//! One step of a random story: a submit, a fault, or something that an operator does.

use std::sync::Arc;

use muster_core::{Invitation, Request};
use muster_model::{JobId, Span};

use super::{POOLS, Scenario};
use crate::{Direction, Fault, MachineId, Trouble, elastic_pool, mounting_pool, tasks};

/// How many kinds [`Scenario::step`] tells apart.
pub const KINDS: u32 = 43;

const CLOUD: &str = "cloud";

impl Scenario<'_> {
    pub(super) fn step(&mut self) {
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
            // A newcomer notices it only by the default deadline, which a short `lost_after` does not wait for.
            13 if !harsh && !self.sim.machines[machine].was_welcomed && self.lost_after <= Span::seconds(10) => {}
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

    fn cut_most(&mut self, span: Span) {
        for machine in 0..self.busy_until.len() {
            if !self.sim.one_in(5) {
                self.hit(machine, Fault::Cut(machine, Direction::Both, span), span);
            }
        }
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

    fn trouble_cloud(&mut self, span: Span) {
        use Trouble::{Down, Duds, EmptyListings, LostReplies, NoQuota, NoSpot, Slow, Throttling};
        let trouble = *self.choose(&[Slow, LostReplies, Down, Throttling, EmptyListings, NoSpot, NoQuota, Duds]);
        self.sim.inject(Fault::Cloud(trouble, span));
    }

    pub(super) fn resize_cloud(&mut self) {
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
}
