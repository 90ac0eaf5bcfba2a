//! A node can always come back: squaring what an agent holds with what the server gave it.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, NodeId, Place,
    records::{Standing, StopCause},
};
use muster_protocol::link::{Hello, Inventory, Phase, ToAgent};

use super::Loss;
use crate::{Core, Mark};

impl Core {
    /// `rebooted_from` is a place whose processes are proved dead.
    pub(crate) fn adopt(&mut self, node: NodeId, hello: &Hello, rebooted_from: Option<Place>) {
        let held: BTreeMap<_, _> = hello.held.iter().map(|held| (held.id, held.phase)).collect();
        for id in self.nodes.assignments_of(node).into_iter().filter(|id| !held.contains_key(id)) {
            self.account_for_missing(node, id, hello, rebooted_from);
        }
        for (id, phase) in held {
            // An agent that was only renamed is still in the same place.
            match self.assignments.get(id).filter(|record| record.node == node || record.place == hello.place) {
                Some(_) => self.adopt_one(node, id, phase, hello.place),
                None if matches!(phase, Phase::Ended { .. }) => {}
                None => {
                    let message = format!(
                        "node {:?} runs assignment {id}, which this server has no record of; stopping it",
                        hello.name
                    );
                    self.node_event(node, "unknown_attempt", message);
                    self.send(node, ToAgent::Stop(id));
                }
            }
        }
    }

    fn account_for_missing(&mut self, node: NodeId, id: AssignmentId, hello: &Hello, rebooted_from: Option<Place>) {
        let Some(record) = self.assignments.get(id) else { return };
        if record.place == hello.place {
            match hello.inventory {
                Inventory::Partial => self.marks.hit(Mark::PartialInventory),
                Inventory::Complete if record.started.is_none() => {
                    self.marks.hit(Mark::NeverStarted);
                    if !self.reseat(node, id) {
                        self.take_back(id);
                    }
                }
                Inventory::Complete | Inventory::Damaged => {
                    self.marks.hit(Mark::DamagedInventory);
                    self.lose(id, Loss::RecordsGone);
                }
            }
        } else if Some(record.place) == rebooted_from {
            self.marks.hit(Mark::RebootProved);
            self.lose(id, Loss::Rebooted);
        } else if record.standing == Standing::Held {
            self.marks.hit(Mark::Stranded);
            self.amend(id, |record| record.standing = Standing::Stranded);
            self.note_stranding(node);
        }
    }

    fn adopt_one(&mut self, node: NodeId, id: AssignmentId, phase: Phase, place: Place) {
        let Some(record) = self.assignments.get(id) else { return };
        if record.node != node || record.place != place || record.standing == Standing::Stranded {
            self.amend(id, |record| {
                (record.node, record.place) = (node, place);
                if record.standing == Standing::Stranded {
                    record.standing = Standing::Held;
                }
            });
        }
        let Some(record) = self.assignments.get(id) else { return };
        let is_lost = record.standing == Standing::Lost;
        if record.stop.is_some() {
            self.send(node, ToAgent::Stop(id));
        }
        if phase != Phase::Running {
            self.assignments.running_since.remove(&id);
        }
        match phase {
            Phase::Running => self.found_running(id),
            Phase::Starting => {}
            Phase::Ended { success: false } if is_lost => {}
            // Other copies are stopped only once this one's success is stored.
            Phase::Ended { .. } => self.found_started(id),
        }
    }

    /// Of two copies that run, the younger is stopped.
    pub(super) fn found_running(&mut self, id: AssignmentId) {
        let Some(record) = self.assignments.get(id) else { return };
        let (task, was_lost) = (record.task, record.standing == Standing::Lost);
        self.assignments.running_since.entry(id).or_insert(self.liveness.now());
        self.found_started(id);
        if was_lost {
            let contenders =
                self.assignments.copies(task).filter(|copy| copy.standing != Standing::Lost && copy.stop.is_none());
            let contenders: Vec<_> = contenders.map(|copy| (copy.id, copy.started.is_some())).collect();
            let oldest_running = contenders.iter().find(|(_, started)| *started).map(|(id, _)| *id);
            for (younger, _) in
                contenders.into_iter().filter(|(id, _)| oldest_running.is_some_and(|oldest| *id > oldest))
            {
                self.marks.hit(Mark::YoungerCopyStopped);
                self.stop(younger, StopCause::Superseded);
            }
        }
    }

    pub(super) fn found_started(&mut self, id: AssignmentId) {
        let Some(record) = self.assignments.get(id).filter(|record| !record.is_running()).cloned() else { return };
        let now = self.wall;
        self.amend(id, |record| {
            record.started.get_or_insert(now);
            record.standing = Standing::Held;
        });
        if record.standing == Standing::Lost {
            self.marks.hit(Mark::LostAttemptRevived);
            self.gate.batch().attempts.insert((record.task, record.number), None);
            if let Some(task) = self.jobs.change(record.task.job).and_then(|job| job.tasks.get_mut(&record.task.index))
            {
                // It was a cut, not a death.
                let deaths = &mut task.history.deaths;
                deaths.iter().rposition(|node| *node == record.node).map(|position| deaths.remove(position));
            }
            self.store_task(record.task);
        }
        self.settle_task(record.task);
    }
}
