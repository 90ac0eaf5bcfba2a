//! How a machine leaves: its node takes no more work, runs dry and ships its log, and only then is it deleted.

use std::{cmp::Reverse, collections::BTreeSet};

use muster_model::{
    NodeId, Span,
    records::{Contact, Intent, Standing, StopCause},
    scaling::MachinePhase,
};
use muster_protocol::link::ToAgent;

use super::Tracked;
use crate::{Core, Mark, Rejection, attempts::Loss, nodes::Node};

const LOG_WITHIN: Span = Span::seconds(5);
/// Stands where a removal is stored with the name of a token, which has no spaces.
pub const AUTOSCALER: &str = "the autoscaler";

impl Core {
    /// The decision and the end of placement are one step, so no task can land on a node that is being deleted.
    pub(super) fn retire_surplus(&mut self, needed: &BTreeSet<String>) {
        let now = self.liveness.now();
        let (mut unsent, mut unwanted, mut retiring) = (Vec::new(), Vec::new(), Vec::new());
        for (spec, scaling) in self.pools.elastic() {
            let staying = self.census(&spec.name).staying();
            let (mut spare, mut excess) = (staying.saturating_sub(scaling.min), staying.saturating_sub(scaling.max));
            let node_of = |machine: &Tracked| self.nodes.get(machine.node?);
            let is_idle = |node: &Node| node.is_idle() && now - node.last_work >= scaling.idle_timeout;
            let is_unused = |machine: &Tracked| {
                (machine.sent.is_none() || machine.is_stuck_launching() || node_of(machine).is_some_and(is_idle))
                    && !needed.contains(&machine.record.name)
            };
            let is_staying = |machine: &&Tracked| machine.is_starting() || self.is_staying(machine);
            let mut machines: Vec<_> =
                self.machines_of(&spec.name).filter(is_staying).filter(|it| excess > 0 || is_unused(it)).collect();
            // The emptiest first, then the dearest, then the youngest.
            machines.sort_by_key(|it| {
                let (shape, number) = (&it.record.shape, it.record.number);
                (
                    !is_unused(it),
                    node_of(it).map(|node| node.assignments.len()),
                    shape.spot,
                    Reverse((shape.price, number)),
                )
            });
            for machine in machines {
                let cause = match (spec.account.closing, excess) {
                    (false, 0) if is_unused(machine) && !scaling.shapes.contains(&machine.record.shape) => {
                        "its shape has changed".to_owned()
                    }
                    _ if spare == 0 => continue,
                    (true, _) => "its pool was deleted".to_owned(),
                    (_, 1..) => format!("its pool has more machines than its max of {}", scaling.max),
                    _ if machine.is_starting() && is_unused(machine) => "it is no longer needed".to_owned(),
                    _ if is_unused(machine) => format!("it was idle for {}", scaling.idle_timeout),
                    _ => break,
                };
                (spare, excess) = (spare.saturating_sub(1), excess.saturating_sub(1));
                match (machine.node, machine.sent) {
                    (Some(node), _) => retiring.push((node, cause)),
                    (None, Some(_)) => unwanted.push((machine.record.name.clone(), cause)),
                    (None, None) => unsent.push(machine.record.name.clone()),
                }
            }
        }
        unsent.iter().for_each(|name| self.forget_machine(name));
        unwanted.into_iter().for_each(|(name, cause)| self.set_phase(&name, MachinePhase::Deleting(cause)));
        retiring.into_iter().for_each(|(node, cause)| self.retire(node, cause));
    }

    /// An operator removes a machine that has not joined.
    pub(crate) fn call_off(&mut self, name: &str, by: &str) -> Result<(), Rejection> {
        let machine =
            self.fleet.machines.get(name).ok_or_else(|| Rejection::NotFound(format!("there is no node {name:?}")))?;
        if machine.is_starting() {
            let (pool, message) =
                (machine.record.pool.clone(), format!("{by} removed machine {name:?} before it joined"));
            self.set_phase(name, MachinePhase::Deleting(format!("removed by {by}")));
            self.pool_event(&pool, Some(name), "node_terminating", message);
        }
        Ok(())
    }

    /// It stops no task.
    pub(super) fn retire(&mut self, id: NodeId, cause: String) {
        self.marks.hit(Mark::MachineRetired);
        self.intend(id, Intent::Retiring(cause.clone()), &cause);
        self.recall_queue_of(id);
        self.fleet.due = true;
    }

    pub(crate) fn on_notice(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(id) else { return };
        if matches!(node.record.intent, Intent::Active | Intent::Draining(_) | Intent::Retiring(_)) {
            self.marks.hit(Mark::Noticed);
            self.intend(
                id,
                Intent::Noticed,
                "its machine is about to be taken away, so its tasks are stopped and run elsewhere",
            );
        }
        self.nodes.assignments_of(id).into_iter().for_each(|assignment| self.stop(assignment, StopCause::Notice));
        self.fleet.due = true;
    }

    /// Moves each leaving machine on, as far as it can go.
    pub(super) fn see_off(&mut self) {
        let joined = self.fleet.machines.values().filter(|machine| machine.record.phase == MachinePhase::Joined);
        let leaving = joined.filter(|machine| !self.is_staying(machine));
        for (name, id) in leaving.filter_map(|it| Some((it.record.name.clone(), it.node?))).collect::<Vec<_>>() {
            let Some(node) = self.nodes.get(id) else { continue };
            match &node.record.intent {
                Intent::Removing(_) if node.assignments.is_empty() => self.await_log(&name, id),
                Intent::Removing(_) | Intent::Removed(_) => {}
                _ if self.may_hold_work(node) => {}
                Intent::Retiring(cause) => self.dismiss(id, &cause.clone()),
                Intent::Noticed => self.dismiss(id, "its machine was about to be taken away"),
                Intent::Active | Intent::Draining(_) => {
                    self.marks.hit(Mark::LostMachineDeleted);
                    self.dismiss(id, "it was lost");
                }
            }
        }
    }

    /// A lost node whose tasks have not ended elsewhere gets as long again to come back with them.
    fn may_hold_work(&self, node: &Node) -> bool {
        let may_return =
            self.liveness.silence(node.record.id) < self.config.lost_after * 2 + self.liveness.timers().allowance();
        let is_awaited = |task| may_return && node.record.intent != Intent::Noticed && self.jobs.task(task).is_some();
        self.assignments.of_node(node).any(|record| record.standing != Standing::Lost || is_awaited(record.task))
    }

    pub(super) fn on_machine_gone(&mut self, id: NodeId, cause: &str) {
        self.nodes.assignments_of(id).into_iter().for_each(|assignment| self.lose(assignment, Loss::MachineGone));
        self.hang_up_on(id);
        self.dismiss(id, cause);
    }

    fn dismiss(&mut self, id: NodeId, cause: &str) {
        self.nodes.assignments_of(id).into_iter().for_each(|assignment| self.lose(assignment, Loss::NodeRemoved));
        self.intend(id, Intent::Removing(format!("{AUTOSCALER}, as {cause}")), cause);
        let name = self.nodes.get(id).map(|node| node.record.name.clone()).unwrap_or_default();
        self.await_log(&name, id);
    }

    fn await_log(&mut self, name: &str, id: NodeId) {
        let now = self.liveness.now();
        let (Some(node), Some(machine)) = (self.nodes.get(id), self.fleet.machines.get_mut(name)) else { return };
        let Intent::Removing(by) = &node.record.intent else { return };
        let cause = format!("removed by {by}");
        match machine.farewell {
            None if node.link.is_some() && node.record.contact == Contact::Connected => {
                machine.farewell = Some(now);
                self.send(id, ToAgent::Farewell(cause));
            }
            Some(since) if now - since < LOG_WITHIN => {}
            _ => self.on_log_shipped(id),
        }
    }

    pub(crate) fn on_log_shipped(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(id).filter(|node| node.assignments.is_empty()) else { return };
        let is_joined =
            self.fleet.machines.get(&node.record.name).is_some_and(|it| it.record.phase == MachinePhase::Joined);
        if let (Intent::Removing(by), true) = (&node.record.intent, is_joined) {
            self.set_phase(&node.record.name.clone(), MachinePhase::Deleting(format!("removed by {by}")));
        }
    }

    /// For a machine that is gone, or whose launch was never sent.
    pub(super) fn forget_machine(&mut self, name: &str) {
        let Some(machine) = self.fleet.machines.remove(name) else { return };
        self.gate.batch().machines.insert(name.to_owned(), None);
        self.book(&machine);
        // Its node has only been waiting for this.
        machine.node.map(|node| self.nodes.change(node));
        self.fleet.due = true;
    }

    pub(super) fn close_empty_pools(&mut self) {
        let closing = self.pools.elastic().map(|(spec, _)| spec).filter(|spec| spec.account.closing);
        let is_clear = |pool: &String| {
            let is_listed = self.fleet.pools.get(pool).is_some_and(|it| it.was_listed_clear);
            is_listed && self.machines_of(pool).next().is_none()
        };
        for pool in closing.map(|spec| spec.name.clone()).filter(is_clear).collect::<Vec<_>>() {
            self.drop_pool(&pool, format!("pool {pool:?} is gone, with its last machine"));
        }
    }
}
