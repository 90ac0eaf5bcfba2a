//! Asking for queued tasks back, when they would start sooner elsewhere or stand in the way.

use std::collections::BTreeMap;

use muster_model::{AssignmentId, JobId, Needs, NodeId, Resources, Span};
use muster_scheduler::{admits, how_many_fit};

use crate::{Core, Mark, jobs::Job};

/// Long enough for the last recalls to have been answered.
const RECALL_EVERY: Span = Span::millis(100);

/// What one pass has counted, so that a free slot is promised once, however many jobs are queued.
#[derive(Default)]
struct Tally {
    /// Each node's load, less what is recalled.
    left: BTreeMap<NodeId, Resources>,
    /// For the jobs of one task, by what they need.
    free_slots: BTreeMap<Needs, u64>,
}

impl Core {
    pub(super) fn recall_where_it_helps(&mut self) {
        if self.liveness.now() < self.placement.next_recall {
            return;
        }
        self.placement.next_recall = self.liveness.now() + RECALL_EVERY;
        // The newest first, as they are at the back of their queues.
        let (mut last, mut tally) = (JobId(u64::MAX), Tally::default());
        while let Some(&(job, _)) = self.assignments.queued.range(..(last, AssignmentId(0))).next_back() {
            last = job;
            let recalls = self.jobs.active.get(&job).map_or_else(Vec::new, |job| self.worth_recalling(job, &mut tally));
            for (assignment, mark) in recalls {
                self.marks.hit(mark);
                self.recall(assignment);
            }
        }
    }

    fn worth_recalling(&self, job: &Job, tally: &mut Tally) -> Vec<(AssignmentId, Mark)> {
        let id = job.header.id;
        let queued = self.assignments.queued.range((id, AssignmentId(0))..=(id, AssignmentId(u64::MAX)));
        let free_slots = if job.is_single() {
            let count = || self.free_slots_for(job, self.assignments.queued.len() as u64);
            tally.free_slots.entry(job.header.spec.needs.clone()).or_insert_with(count)
        } else {
            &mut if job.ready() == 0 { self.free_slots_for(job, queued.clone().count() as u64) } else { 0 }
        };
        let is_outranked = self.placement.queue.top_priority().is_some_and(|top| top > job.rank().priority());
        let mut recalls = Vec::new();
        for record in queued.rev().filter_map(|(_, assignment)| self.assignments.get(*assignment)) {
            if *free_slots == 0 && !is_outranked && !job.is_single() {
                break;
            }
            let Some(node) = self.nodes.get(record.node).filter(|node| node.link.is_some()) else { continue };
            let load = tally.left.entry(record.node).or_insert(node.load.total());
            if load.fits_in(node.record.offer.capacity) {
                // It has a slot, and its start has just not been reported.
                continue;
            }
            let first_in_line =
                || self.placement.queue.heads(&node.record.offer, |_| true).first().map(|(rank, _)| *rank);
            if is_outranked && first_in_line().is_some_and(|first| first.priority() > job.rank().priority()) {
                recalls.push((record.id, Mark::RecalledForPriority));
            } else if *free_slots > 0 {
                *free_slots -= 1;
                recalls.push((record.id, Mark::RecalledForIdleNode));
            } else if job.is_single() && self.pace_for_queueing(job.rank(), node).is_none() {
                // The short jobs that it was taken for have given way to long ones.
                recalls.push((record.id, Mark::RecalledFromStalledQueue));
            } else {
                continue;
            }
            *load -= record.resources;
        }
        recalls
    }

    fn free_slots_for(&self, job: &Job, enough: u64) -> u64 {
        let needs = &job.header.spec.needs;
        let mut slots = 0;
        for node in self.placement.hungry.iter().chain(&self.placement.idle).filter_map(|id| self.nodes.get(*id)) {
            if node.reserved_for.is_none()
                && self.may_use(job, node)
                && !job.shuns(node)
                && admits(&node.record.offer, needs).is_ok()
            {
                slots += how_many_fit(needs.resources, node.record.offer.capacity, node.load.total());
            }
            if slots >= enough {
                break;
            }
        }
        slots
    }
}
