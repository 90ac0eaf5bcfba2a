//! Handing one task to one node.

use std::sync::Arc;

use muster_model::{
    AssignmentId, NodeId, TaskId,
    gangs::Seat,
    records::{Assignment, Standing},
};
use muster_protocol::link::{Order, ToAgent};

use crate::Core;

impl Core {
    pub(super) fn assign(&mut self, task: TaskId, node: NodeId, ahead: bool) -> Option<AssignmentId> {
        let number = self.jobs.task(task).map_or(0, |task| task.attempts) + 1;
        let record = self.draft(task, node, number)?;
        self.order(Assignment { ahead, ..record }, None)
    }

    pub(crate) fn assign_member(
        &mut self,
        task: TaskId,
        node: NodeId,
        number: u32,
        seat: Seat,
    ) -> Option<AssignmentId> {
        let record = self.draft(task, node, number)?;
        self.order(record, Some(seat))
    }

    /// In the place of a member's assignment that never started.
    pub(crate) fn assign_again(&mut self, record: &Assignment, seat: Seat) -> Option<AssignmentId> {
        let again = self.order(record.clone(), Some(seat))?;
        self.close(record.id);
        Some(again)
    }

    fn draft(&self, task: TaskId, node: NodeId, number: u32) -> Option<Assignment> {
        let (needs, here) = (&self.jobs.active.get(&task.job)?.header.spec.needs, self.nodes.get(node)?);
        Some(Assignment {
            id: AssignmentId::default(),
            task,
            number,
            node,
            place: here.record.place,
            resources: needs.resources,
            gpus: here.load.gpus_for(&here.record.offer, needs),
            ahead: false,
            started: None,
            stop: None,
            standing: Standing::Held,
            right: None,
        })
    }

    /// Gives the assignment its id.
    fn order(&mut self, record: Assignment, seat: Option<Seat>) -> Option<AssignmentId> {
        let id = self.count(|counters| counters.assignment.0 += 1).assignment;
        let Assignment { task, node, number, resources, .. } = record;
        let job = self.jobs.change(task.job)?;
        let is_news = self.nodes.get_mut(node)?.link.as_mut()?.told.insert(task.job);
        let params = Ok(job.header.spec.sweep.as_ref().map(|sweep| sweep.params(task.index)).unwrap_or_default());
        let resumes = job.checkpoints_for(task.index).next().is_some();
        let is_untouched = !job.tasks.contains_key(&task.index);
        if is_untouched {
            job.touch(task.index);
        }
        if is_news {
            job.told.insert(node);
            let run = Arc::clone(&job.header.spec.run);
            self.send(node, ToAgent::Job(task.job, run));
        }
        if is_untouched {
            self.store_task(task);
        }
        let (gpus, seat) = (record.gpus.clone(), seat.map(Box::new));
        self.open_assignment(Assignment { id, ..record });
        let order = Order { id, task, attempt: number, resources, gpus, seat, resumes, secrets: Vec::new(), params };
        self.send(node, ToAgent::Assign(order));
        self.note_turn(task.job, node);
        self.settle_task(task);
        self.update_queue(task.job);
        Some(id)
    }
}
