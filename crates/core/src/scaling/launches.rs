//! From the decision to launch a machine until it has joined, or is given up.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    NodeId, RefusalKind, Span, counted,
    scaling::{CallError, Machine, MachinePhase, Shape},
};
use muster_protocol::link::Hello;

use super::{Setback, Supply, Tracked, calls::MOST_LAUNCHES, demand::Plan};
use crate::{Core, Mark, backoff::Backoff};

const SOONEST_TRY: Span = Span::seconds(1);
const LATEST_TRY: Span = Span::minutes(2);
/// A machine that never joins is paid for.
const LATEST_TRY_AFTER_NO_SHOW: Span = Span::minutes(30);

impl Core {
    pub(super) fn carry_out(&mut self, plan: Plan) {
        let mut launched: BTreeMap<_, u32> = BTreeMap::new();
        for (pool, shape) in plan.launches {
            *launched.entry((pool.clone(), shape.name.clone())).or_default() += 1;
            self.order_machine(pool, shape);
        }
        for ((pool, shape), count) in launched {
            let message = format!("pool {pool:?} launches {} of shape {shape:?}", counted(count, "machine"));
            self.pool_event(&pool, None, "machines_launched", message);
        }
        for id in plan.trials {
            self.marks.hit(Mark::TrialMachine);
            self.jobs.active.entry(id).and_modify(|job| job.blame.had_trial = true);
        }
        plan.crowded_out.into_iter().for_each(|job| self.make_room_for_trial(job));
        for pool in self.elastic_pools() {
            let wanted = self.census(&pool).staying().saturating_add(plan.unmet.get(&pool).copied().unwrap_or(0));
            self.elastic(&pool).wanted = wanted;
        }
    }

    fn order_machine(&mut self, pool: String, shape: Arc<Shape>) {
        let number = self.count(|counters| counters.machine += 1).machine;
        let name = self.config.tag.machine_name(&pool, number);
        let agent = self.scaling_of(&pool).and_then(|scaling| scaling.agent.clone());
        let phase = MachinePhase::Launching;
        let record = Machine { name: name.clone(), number, pool, shape, agent, launched: self.wall, phase };
        self.gate.batch().machines.insert(name.clone(), Some(record.clone()));
        self.fleet.machines.insert(name, Tracked::new(record, None));
    }

    /// The answer means nothing for a machine that has joined, or has been given up, meanwhile.
    pub(super) fn on_launched(&mut self, name: &str, result: Result<(), CallError>) {
        let now = self.liveness.now();
        let launching = |machine: &&mut Tracked| machine.record.phase == MachinePhase::Launching;
        let Some(machine) = self.fleet.machines.get_mut(name).filter(launching) else { return };
        let record = machine.record.clone();
        match result {
            Ok(()) => self.note_accepted(name),
            Err(error @ (CallError::Unknown(_) | CallError::Refused(RefusalKind::Throttled, _))) => {
                self.marks.hit(Mark::LaunchRepeated);
                machine.retry.wait(now, SOONEST_TRY, Span::seconds(30));
                machine.trouble = Some(format!("its launch is being repeated: {error}"));
            }
            Err(refusal) => {
                self.marks.hit(Mark::LaunchRefused);
                self.set_phase(name, MachinePhase::Refused);
                self.set_back(&record, Some(&refusal), &refusal.to_string());
            }
        }
    }

    pub(super) fn note_accepted(&mut self, name: &str) {
        self.set_phase(name, MachinePhase::Booting);
        let Some(record) = self.fleet.machines.get(name).map(|machine| machine.record.clone()) else { return };
        self.elastic(&record.pool).supply(&record.shape.name).recover(record.number, false);
    }

    /// A machine's pool and labels are the server's to say.
    pub(crate) fn place_in_its_pool(&self, hello: &mut Hello) {
        if let Some(Tracked { record, .. }) = self.fleet.machines.get(&hello.name) {
            hello.offer.pool.clone_from(&record.pool);
            hello.offer.labels.extend(record.shape.labels.clone());
        }
    }

    pub(crate) fn on_machine_joined(&mut self, id: NodeId, hello: &Hello) {
        let now = self.liveness.now();
        let Some(machine) = self.fleet.machines.get_mut(&hello.name).filter(|it| it.is_starting()) else { return };
        machine.node = Some(id);
        let record = machine.record.clone();
        let supply = self.elastic(&record.pool).supply(&record.shape.name);
        supply.last_join = Some(now);
        supply.recover(record.number, true);
        self.learn_shape_of(id);
        self.set_phase(&hello.name, MachinePhase::Joined);
    }

    /// Its idle time counts from now, however long its preparation took.
    pub(crate) fn on_machine_fit(&mut self, id: NodeId) {
        let now = self.liveness.now();
        let Some(node) = self.nodes.get_mut(id) else { return };
        let Some(machine) = self.fleet.machines.get_mut(&node.record.name).filter(|it| !it.has_been_fit) else {
            return;
        };
        (machine.has_been_fit, node.last_work) = (true, now);
        let (pool, took) = (machine.record.pool.clone(), now - machine.sent.unwrap_or(now));
        let boot = &mut self.elastic(&pool).boot;
        *boot = if *boot == Span::ZERO { took } else { (*boot * 3 + took) / 4 };
    }

    pub(super) fn give_up_on_no_shows(&mut self) {
        let now = self.liveness.now();
        let overdue = |machine: &Tracked| {
            let limit = self.scaling_of(&machine.record.pool)?.join_timeout;
            let trouble = machine.trouble.as_ref().map_or_else(String::new, |trouble| format!("; {trouble}"));
            let cause = || (machine.record.name.clone(), format!("it did not join within {limit}{trouble}"));
            (now - machine.sent? >= limit).then(cause)
        };
        let no_shows: Vec<_> = self.fleet.machines.values().filter(|it| it.is_starting()).filter_map(overdue).collect();
        no_shows.into_iter().for_each(|(name, cause)| self.on_no_show(&name, cause));
    }

    /// One dud among machines that do join slows nothing.
    pub(crate) fn on_no_show(&mut self, name: &str, cause: String) {
        let Some(machine) = self.fleet.machines.get(name).filter(|machine| machine.is_starting()) else { return };
        let (record, sent) = (machine.record.clone(), machine.sent);
        self.marks.hit(Mark::NeverJoined);
        self.pool_event(&record.pool, Some(name), "machine_failed", format!("machine {name:?} is deleted: {cause}"));
        if self.elastic(&record.pool).supply(&record.shape.name).last_join < sent {
            self.set_back(&record, None, &format!("machine {name:?} failed: {cause}"));
        }
        self.set_phase(name, MachinePhase::Deleting(cause));
    }

    /// Without a refusal, the machine was launched and never joined.
    fn set_back(&mut self, Machine { pool, shape, .. }: &Machine, refusal: Option<&CallError>, cause: &str) {
        let (needs_join, needs_person) = (refusal.is_none(), refusal.is_some_and(CallError::needs_person));
        let (now, after) = (self.liveness.now(), self.counters.machine);
        let supply = self.elastic(pool).supply(&shape.name);
        let is_news = supply.setback.as_ref().is_none_or(|setback| setback.cause.is_none());
        // Launches that were under way together are one piece of news.
        if supply.next_try.is_due(now) {
            supply.next_try.wait(now, SOONEST_TRY, if needs_join { LATEST_TRY_AFTER_NO_SHOW } else { LATEST_TRY });
        }
        let needs_join = needs_join || supply.setback.as_ref().is_some_and(|it| it.needs_join && it.cause.is_some());
        supply.setback = Some(Setback { cause: Some(cause.to_owned()), needs_person, needs_join, window: 1, after });
        if is_news {
            let message = format!("pool {pool:?} cannot get machines of shape {:?} for now: {cause}", shape.name);
            self.pool_event(pool, None, "launch_refused", message);
        }
        let is_unsent = |machine: &&Tracked| machine.sent.is_none() && machine.record.shape == *shape;
        for name in self.machines_of(pool).filter(is_unsent).map(|it| it.record.name.clone()).collect::<Vec<_>>() {
            self.forget_machine(&name);
        }
    }
}

impl Supply {
    fn recover(&mut self, machine: u64, has_joined: bool) {
        let counts = |setback: &&mut Setback| machine > setback.after && (has_joined || !setback.needs_join);
        let Some(setback) = self.setback.as_mut().filter(counts) else { return };
        (setback.cause, setback.window, self.next_try) = (None, setback.window + 1, Backoff::default());
        self.setback.take_if(|setback| setback.window as usize >= MOST_LAUNCHES);
    }
}
