//! Room for the few tasks that blame sends to a node of its own choice.

use muster_model::{AssignmentId, JobId, NodeId, TaskId, records::Offer};
use muster_scheduler::admits;

use super::{Placement, may_wait_in_a_queue};
use crate::{Core, jobs::Job};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Slot,
    /// A node that is kept supplied with short tasks never has a free slot.
    Queue,
}

impl Placement {
    pub fn first_job_for(&self, offer: &Offer, wanted: impl Fn(JobId) -> bool) -> Option<JobId> {
        self.queue.heads(offer, |rank| wanted(rank.job)).first().map(|(rank, _)| rank.job)
    }
}

impl Core {
    pub(crate) fn room_for_blame(&self, job: &Job, id: NodeId) -> Option<Room> {
        let spec = &job.header.spec;
        let node =
            self.nodes.get(id).filter(|node| node.takes_probes() && admits(&node.record.offer, &spec.needs).is_ok())?;
        let (load, capacity) = (node.load.total(), node.record.offer.capacity);
        if spec.max_parallel.is_some_and(|most| job.out() >= most) {
            None
        } else if node.load.has_room(&node.record.offer, &spec.needs) {
            Some(Room::Slot)
        } else {
            let has_a_queue = !load.fits_in(capacity) && node.link.as_ref().is_some_and(|link| link.knows_its_load);
            (has_a_queue && may_wait_in_a_queue(spec)).then_some(Room::Queue)
        }
    }

    pub(crate) fn assign_for_blame(&mut self, task: TaskId, node: NodeId) -> Option<AssignmentId> {
        let room = self.room_for_blame(self.jobs.active.get(&task.job)?, node)?;
        let id = self.assign(task, node, room == Room::Queue)?;
        // It is of no use on another node.
        self.assignments.queued.remove(&(task.job, id));
        Some(id)
    }
}
