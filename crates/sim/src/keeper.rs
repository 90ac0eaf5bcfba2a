//! Keepers and their tasks. They outlive the agent, and wait while the machine's disk hangs.

use muster_agent_core::{Input, Launch};
use muster_model::{
    AssignmentId, Resources, Span, TaskId, Uptime,
    exit::{End, Exit, Output, Status, StreamSizes, Usage},
};
use muster_protocol::link::{Inventory, Order};

use crate::{Fault, MachineId, Sim, chores::SPOILED, note};

/// A start is reported only for a task that lasts this long.
const REPORT_START_AFTER: Span = Span::millis(20);

pub struct Keeper {
    pub order: Order,
    paths: Vec<String>,
    stage: Stage,
    /// False once its folder has been wiped: it runs on, and no agent finds it.
    pub reachable: bool,
}

enum Stage {
    Ordered,
    Running(Uptime),
    Exited(Exit),
    /// Acknowledged, but a new agent would still find the record.
    Forgotten(Exit),
}

impl Keeper {
    pub fn task(&self) -> TaskId {
        self.order.task
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running(_))
    }
}

impl Sim {
    pub(crate) fn order_start(&mut self, machine: MachineId, Launch { order, run, .. }: Launch) {
        let id = order.id;
        let keeper = Keeper { order, paths: run.host_paths(), stage: Stage::Ordered, reachable: true };
        assert!(self.machines[machine].keepers.insert(id, keeper).is_none(), "assignment {id} was started twice");
        let delay = self.up_to(Span::millis(3));
        self.keeper_step(machine, id, delay, Self::spawn);
    }

    pub(crate) fn order_stop(&mut self, machine: MachineId, id: AssignmentId) {
        let Some(keeper) = self.machines[machine].keepers.get(&id) else { return };
        match keeper.stage {
            Stage::Ordered => self.never_start(machine, id),
            Stage::Running(_) => {
                note!(self, "m{machine}: stops #{id}");
                self.check_stop(machine, &keeper.order);
                // A task that handles SIGTERM may well exit with 0.
                let status = if self.rng.bool() { Status::Code(0) } else { Status::Signal(15) };
                let grace = self.up_to(self.timers.heartbeat);
                self.keeper_step(machine, id, grace, move |sim, machine, id| {
                    sim.exit(machine, id, End::Stopped(status))
                });
            }
            Stage::Exited(_) | Stage::Forgotten(_) => {}
        }
    }

    pub(crate) fn ship(&mut self, machine: MachineId, life: u64, id: AssignmentId) {
        let delay = self.up_to(self.timers.heartbeat) + Span::millis(1);
        self.after(delay, move |sim| {
            let here = &sim.machines[machine];
            let blocked_until = here.cut_up_until.max(here.cut_down_until).max(here.disk_hung_until);
            match sim.server.core.is_some() && !sim.server.frozen && blocked_until <= sim.now {
                _ if here.life != life => {}
                true => sim.tell_agent(machine, Input::Shipped(id)),
                false => sim.ship(machine, life, id),
            }
        });
    }

    pub(crate) fn forget(&mut self, machine: MachineId, id: AssignmentId) {
        let keepers = &mut self.machines[machine].keepers;
        keepers.retain(|_, keeper| !matches!(keeper.stage, Stage::Forgotten(_)));
        if let Some(keeper) = keepers.get_mut(&id)
            && let Stage::Exited(exit) = &keeper.stage
        {
            keeper.stage = Stage::Forgotten(exit.clone());
        }
    }

    /// A new agent asks the keepers what they have.
    pub(crate) fn survey(&mut self, machine: MachineId) {
        let here = &mut self.machines[machine];
        if self.now < here.disk_hung_until {
            let (life, wait) = (here.life, here.disk_hung_until - self.now);
            self.after(wait, move |sim| {
                if sim.machines[machine].life == life {
                    sim.survey(machine)
                }
            });
            return self.tell_agent(machine, Input::Surveyed(Inventory::Partial));
        }
        here.surveyed = true;
        let mut findings = Vec::new();
        for (&id, keeper) in here.keepers.iter_mut().filter(|(_, keeper)| keeper.reachable) {
            let ordered_by_this_agent = matches!(keeper.stage, Stage::Ordered);
            if !ordered_by_this_agent {
                findings.push(Input::Adopted {
                    id,
                    resources: keeper.order.resources,
                    gpus: keeper.order.gpus.clone(),
                    ok_codes: vec![0],
                    paths: keeper.paths.clone(),
                });
            }
            if let Stage::Exited(exit) | Stage::Forgotten(exit) = &keeper.stage {
                findings.push(Input::Exited(id, exit.clone()));
                keeper.stage = Stage::Exited(exit.clone());
            }
        }
        findings.push(Input::Surveyed(if here.records_damaged { Inventory::Damaged } else { Inventory::Complete }));
        findings.into_iter().for_each(|finding| self.tell_agent(machine, finding));
    }

    /// Orders that a dying agent had not yet passed on die with it.
    pub(crate) fn drop_unsent_orders(&mut self, machine: MachineId) {
        self.machines[machine].keepers.retain(|_, keeper| !matches!(keeper.stage, Stage::Ordered));
    }

    /// Returns the assignment of the keeper that was hit, if any ran.
    pub(crate) fn kill_a_keeper(&mut self, machine: MachineId) -> Option<AssignmentId> {
        let id = self.rng.choice(self.machines[machine].running().map(|it| it.order.id).collect::<Vec<_>>())?;
        self.exit(machine, id, End::KeeperDied);
        Some(id)
    }

    pub(crate) fn spoil_running(&mut self, machine: MachineId) {
        for id in self.machines[machine].running().map(|it| it.order.id).collect::<Vec<_>>() {
            let delay = self.up_to(Span::millis(200));
            self.keeper_step(machine, id, delay, |sim, machine, id| sim.exit(machine, id, SPOILED));
        }
    }

    /// Every process dies, and with no fsync every record may too.
    pub(crate) fn lose_power(&mut self, machine: MachineId) {
        self.kill_agent(machine, true);
        for (id, keeper) in std::mem::take(&mut self.machines[machine].keepers) {
            if let Stage::Running(since) = keeper.stage {
                self.truth.worked = self.truth.worked + (self.now - since);
                self.truth.ended(keeper.order.task, id, None);
                self.desert(&keeper.order);
            }
        }
        self.machines[machine].place.boot += 1;
        self.machines[machine].condition.prepared = None;
    }

    pub(crate) fn keeper_step(
        &mut self,
        machine: MachineId,
        id: AssignmentId,
        delay: Span,
        step: impl FnOnce(&mut Self, MachineId, AssignmentId) + 'static,
    ) {
        self.after(delay, move |sim| match sim.machines[machine].disk_hung_until - sim.now {
            _ if !sim.machines[machine].keepers.contains_key(&id) => {}
            Span::ZERO => step(sim, machine, id),
            wait => sim.keeper_step(machine, id, wait, step),
        });
    }

    fn never_start(&mut self, machine: MachineId, id: AssignmentId) {
        self.machines[machine].keepers.remove(&id);
        self.tell_agent(machine, Input::NeverStarted(id));
    }

    fn spawn(&mut self, machine: MachineId, id: AssignmentId) {
        let here = &mut self.machines[machine];
        let Some(keeper) = here.keepers.get_mut(&id) else { return };
        if self.now < here.disk_full_until {
            return self.record_exit(machine, id, End::NodeFault("no space left on device".to_owned()).into());
        }
        keeper.stage = Stage::Running(self.now);
        let order = keeper.order.clone();
        note!(self, "m{machine}: starts #{id}, attempt {} of {}", order.attempt, order.task);
        let running = here.running().filter(|keeper| keeper.reachable);
        let in_use = running.fold(Resources::default(), |sum, keeper| sum + keeper.order.resources);
        self.check_gpus(machine);
        self.check_member_start(machine, &order);
        self.check_start(machine, &order, in_use);

        let breakage = self.breakage(machine).or(self.has_broken_gpu(machine, &order.gpus).then_some(SPOILED));
        let plan = self.users.plan_of(order.task.job);
        let fails = self.rng.f64() < plan.failure_rate || plan.bad_inputs.contains(&order.task.index.0);
        let length = Span(self.rng.u64(plan.shortest.0..=plan.longest.0));
        let (length, end) = match (plan.mistake(), breakage) {
            (Some(end), _) => (Span::millis(1), end),
            (_, Some(end)) => (Span(self.rng.u64(1..40)), end),
            _ if fails => (plan.fails_after.unwrap_or(length), End::Finished(Status::Code(1))),
            _ => (length, End::Finished(Status::Code(0))),
        };
        if plan.killer == Some(order.task.index) {
            let fuse = self.up_to(Span::millis(50));
            return self.keeper_step(machine, id, fuse, |sim, machine, _| {
                sim.inject(Fault::Reboot(machine, sim.timers.heartbeat))
            });
        }
        self.keeper_step(machine, id, REPORT_START_AFTER, |sim, machine, id| {
            if sim.machines[machine].keepers[&id].is_running() {
                sim.report(machine, id, Input::Started(id));
            }
        });
        self.plan_reports(machine, &order, length);
        self.keeper_step(machine, id, length, move |sim, machine, id| sim.exit(machine, id, end));
    }

    pub(crate) fn exit(&mut self, machine: MachineId, id: AssignmentId, end: End) {
        let keeper = &self.machines[machine].keepers[&id];
        let Stage::Running(since) = keeper.stage else { return };
        note!(self, "m{machine}: #{id} ends: {end:?}");
        let task = keeper.order.task;
        if end != End::Finished(Status::Code(0)) {
            self.desert(&keeper.order.clone());
        }
        self.truth.worked = self.truth.worked + (self.now - since);
        self.truth.ended(task, id, Some(&end));
        let output = match self.users.plan_of(task.job).talkative {
            true => Output::Spooled(StreamSizes { stdout: 1 << 20, ..StreamSizes::default() }),
            false => Output::default(),
        };
        let has_run = !matches!(end, End::CannotStart(_) | End::NoImage(_));
        let usage = Usage { elapsed_us: if has_run { (self.now - since).0 * 1000 } else { 0 }, ..Usage::default() };
        let parcel = self.parcel(task, &end);
        self.record_exit(machine, id, Exit { end, usage, output, finding: None, parcel, checkpoint: None });
    }

    fn record_exit(&mut self, machine: MachineId, id: AssignmentId, exit: Exit) {
        self.machines[machine].keepers.entry(id).and_modify(|keeper| keeper.stage = Stage::Exited(exit.clone()));
        self.report(machine, id, Input::Exited(id, exit));
    }

    fn report(&mut self, machine: MachineId, id: AssignmentId, news: Input) {
        if self.machines[machine].keepers[&id].reachable {
            self.tell_agent(machine, news);
        }
    }
}
