//! Stopping `preemptible` attempts for a higher priority: no more than it needs, and only where that makes room.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_model::{
    AssignmentId, Needs, NodeId,
    records::{Assignment, StopCause},
};
use muster_scheduler::{Load, Rank, admits};

use crate::{Core, Mark, nodes::Node};

/// What it costs to stop some attempts: the lower, the less. Stopping none is lowest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toll {
    priority: Option<i32>,
    has_a_gang: bool,
    count: usize,
    oldest: Reverse<Option<AssignmentId>>,
}

impl Core {
    /// Runs at a tick, after all else has been placed.
    pub(super) fn preempt(&mut self) {
        let before = std::mem::take(&mut self.placement.vacated);
        let records = self.assignments.preemptible.iter().filter_map(|id| self.assignments.get(*id));
        let (nodes, priorities): (BTreeSet<_>, BTreeSet<_>) =
            records.map(|record| (record.node, self.assignments.rank(record).priority())).unzip();
        let claimants = priorities.first().map(|lowest| self.placement.queue.above(*lowest)).unwrap_or_default();
        let nodes = nodes.into_iter().filter_map(|id| self.nodes.get(id)).filter(|_| !claimants.is_empty());
        let mut loads: BTreeMap<_, _> =
            nodes.filter(|node| node.takes_work()).map(|node| (node.record.id, self.load_to_come(node))).collect();
        for rank in claimants {
            if !self.make_room(rank, &mut loads) {
                break;
            }
        }
        for node in before.into_keys() {
            self.update_appetite(node);
        }
    }

    /// Task by task, on the node where it costs least. It is false once a gang has been stopped, since that frees nodes
    /// which `loads` knows nothing of.
    fn make_room(&mut self, rank: Rank, loads: &mut BTreeMap<NodeId, Load>) -> bool {
        let Some(job) = self.jobs.active.get(&rank.job) else { return true };
        let (spec, wanted) = (job.header.spec.clone(), job.ready());
        let bid = |core: &Self, id: NodeId, mut load: Load| {
            let (job, node) = (core.jobs.active.get(&rank.job)?, core.nodes.get(id)?);
            (admits(&node.record.offer, &spec.needs).is_ok() && core.has_task_for(job, node)).then_some(())?;
            let victims = core.victims(node, &mut load, &spec.needs, rank.priority())?;
            load.suppose(rank, &node.record.offer, &spec.needs);
            Some(((core.toll(&victims), id), (victims, load)))
        };
        let mut bids: BTreeMap<_, _> = loads.iter().filter_map(|(id, load)| bid(self, *id, load.clone())).collect();
        for _ in 0..wanted {
            let Some(((toll, id), (victims, load))) = bids.pop_first() else { break };
            self.placement.vacated.entry(id).or_insert(rank.priority());
            for victim in victims {
                self.marks.hit(Mark::Preempted);
                self.stop(victim, StopCause::Preempted);
            }
            if toll.has_a_gang {
                return false;
            }
            bids.extend(bid(self, id, load.clone()));
            loads.insert(id, load);
        }
        true
    }

    pub(crate) fn toll(&self, victims: &[AssignmentId]) -> Toll {
        let records = || victims.iter().filter_map(|id| self.assignments.get(*id));
        Toll {
            priority: records().map(|record| self.assignments.rank(record).priority()).max(),
            has_a_gang: records().any(|record| self.is_of_a_gang(record)),
            count: victims.len(),
            oldest: Reverse(victims.iter().copied().min()),
        }
    }

    /// Without the attempts that are being stopped.
    pub(crate) fn load_to_come(&self, node: &Node) -> Load {
        let mut load = node.load.clone();
        for record in self.assignments.held_by(node).filter(|record| record.stop.is_some()) {
            load.remove(self.assignments.rank(record), record.resources, &record.gpus);
        }
        load
    }

    /// The fewest attempts below the priority `bar` whose end makes room: the lowest first, a gang's last, and of
    /// equals the youngest. They are taken out of `load`.
    pub(crate) fn victims(&self, node: &Node, load: &mut Load, needs: &Needs, bar: i32) -> Option<Vec<AssignmentId>> {
        let rank = |record: &Assignment| self.assignments.rank(record);
        let may_stop = |record: &&Assignment| {
            record.stop.is_none() && self.assignments.preemptible.contains(&record.id) && rank(record).priority() < bar
        };
        let mut victims: Vec<_> = self.assignments.held_by(node).filter(may_stop).collect();
        victims.sort_by_key(|record| Reverse((rank(record).priority(), self.is_of_a_gang(record), Reverse(record.id))));
        let mut left = load.clone();
        victims.iter().for_each(|record| left.remove(rank(record), record.resources, &record.gpus));
        left.has_room(&node.record.offer, needs).then_some(())?;
        victims.retain(|record| {
            left.add(rank(record), record.resources, &record.gpus);
            let is_in_the_way = !left.has_room(&node.record.offer, needs);
            if is_in_the_way {
                left.remove(rank(record), record.resources, &record.gpus);
            }
            is_in_the_way
        });
        *load = left;
        Some(victims.iter().map(|record| record.id).collect())
    }
}
