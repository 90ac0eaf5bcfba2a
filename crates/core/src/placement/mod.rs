//! Hands ready tasks to nodes, as the scheduler chooses. Only nodes for which something has changed are looked at.

mod blame;
mod orders;
mod preemption;
mod recall;
mod turnover;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_model::{
    JobId, JobSpec, LostAfter, NodeId, OnNodeFault, Span, TaskId, TaskIndex, Uptime, records::TaskHistory,
};
use muster_scheduler::{Pace, Queue, Rank, admits, choose, choose_ahead};

pub use self::turnover::Turnover;
use crate::{
    Core, Mark,
    jobs::{Job, Task},
    nodes::Node,
};

/// How long later jobs of the same priority may pass one whose tasks are too large for the gaps.
pub const PATIENCE: Span = Span::seconds(10);
/// How many waiting tasks are looked through for one that suits a node.
const LOOKAHEAD: usize = 32;
/// Tasks that this many nodes have died under are kept apart, so that the guilty one takes no other down with it.
const DEATHS_TO_KEEP_APART: usize = 2;

#[derive(Default)]
pub struct Placement {
    pub queue: Queue,
    /// Nodes that may take something.
    hungry: BTreeSet<NodeId>,
    /// Nodes with a free CPU that nothing in the queue suited.
    idle: BTreeSet<NodeId>,
    /// Nodes on which room is being made for this priority, so that no lower one may take it.
    pub vacated: BTreeMap<NodeId, i32>,
    pub may_preempt: bool,
    next_recall: Uptime,
}

impl Placement {
    pub fn wake_idle(&mut self) {
        self.hungry.extend(std::mem::take(&mut self.idle));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// As the next, and not onto a node where the last jobs have failed.
    Choosy,
    /// Into free slots, but no task onto the node where it last went wrong.
    Wary,
    Free,
    /// Into nodes' queues.
    Ahead,
}

impl Core {
    pub(crate) fn place(&mut self) {
        self.seat_gangs();
        // Each pass goes round, one task a node, so that a job spreads evenly. But a machine that is paid for
        // is filled first, so that others can fall idle.
        let mut spent = BTreeSet::new();
        for pass in [Pass::Choosy, Pass::Wary, Pass::Free, Pass::Ahead] {
            self.placement.hungry.extend(std::mem::take(&mut spent));
            let mut fed = VecDeque::new();
            while !self.placement.queue.is_empty()
                && let Some(node) = self.placement.hungry.pop_first().or_else(|| fed.pop_front())
            {
                if !self.place_one(node, pass) {
                    spent.insert(node);
                } else if pass != Pass::Ahead && self.is_rented(node) {
                    self.placement.hungry.insert(node);
                } else {
                    fed.push_back(node);
                }
            }
            self.placement.hungry.extend(fed);
        }
        let has_free_cpu = |node: &Node| node.load.total().cpus < node.record.offer.capacity.cpus;
        self.placement.idle.extend(spent.into_iter().filter(|id| self.nodes.get(*id).is_some_and(has_free_cpu)));
        self.recall_where_it_helps();
        if std::mem::take(&mut self.placement.may_preempt) {
            self.preempt();
        }
    }

    pub(crate) fn update_appetite(&mut self, id: NodeId) {
        self.placement.idle.remove(&id);
        if self.nodes.get(id).is_some_and(Node::takes_work) {
            self.placement.hungry.insert(id);
        } else {
            self.placement.hungry.remove(&id);
            self.reserve(id, None);
            // A task may have been waiting for this node in particular.
            self.placement.wake_idle();
        }
    }

    pub(crate) fn update_queue(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        let ready = job.ready();
        let was_queued = job.queued_since.is_some();
        if ready > 0 && !was_queued {
            job.queued_since = Some(self.liveness.now());
            self.placement.queue.insert(job.rank(), &job.header.spec.needs);
        } else if ready == 0 && was_queued {
            job.queued_since = None;
            self.placement.queue.remove(job.rank(), &job.header.spec.needs);
        }
        // A task that comes back may suit a node that the job's other tasks did not.
        if was_queued != (ready > 0) || (ready > 0 && job.untouched() == 0) {
            self.placement.wake_idle();
        }
        for node in job.reserved.iter().skip(ready as usize).copied().collect::<Vec<_>>() {
            self.reserve(node, None);
            self.update_appetite(node);
        }
    }

    fn place_one(&mut self, id: NodeId, pass: Pass) -> bool {
        let Some(node) = self.nodes.get(id) else { return false };
        let (queue, offer) = (&self.placement.queue, &node.record.offer);
        let rank = if pass == Pass::Ahead {
            let may_queue = node.link.as_ref().is_some_and(|link| link.knows_its_load)
                && !self.gangs.reservations.contains_key(&id)
                && !self.placement.vacated.contains_key(&id);
            choose_ahead(queue, offer, &node.load, |rank| self.pace_for_queueing(rank, node).filter(|_| may_queue))
        } else {
            let suits = |rank: Rank| self.jobs.active.get(&rank.job).is_some_and(|job| self.has_task_for(job, node));
            let choice = choose(queue, offer, &node.load, suits, |blocked, other| self.insists(blocked, other, id));
            self.reserve(id, choice.reserve.map(|rank| rank.job));
            choice.start
        };
        let task = rank.and_then(|Rank { job, .. }| {
            Some(TaskId { job, index: self.pick(self.jobs.active.get(&job)?, self.nodes.get(id)?, pass)? })
        });
        task.and_then(|task| self.assign(task, id, pass == Pass::Ahead)).is_some()
    }

    /// The nodes that would run the job if they were sound.
    pub(crate) fn candidates<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Node> {
        let fits = |node: &&Node| admits(&node.record.offer, &job.header.spec.needs).is_ok();
        self.nodes.listed().filter(|node| node.is_available()).filter(fits)
    }

    pub(crate) fn has_task_for(&self, job: &Job, node: &Node) -> bool {
        self.pick(job, node, Pass::Free).is_some() && self.may_use(job, node)
    }

    fn pace_for_queueing(&self, rank: Rank, node: &Node) -> Option<Pace> {
        let job = self.jobs.active.get(&rank.job)?;
        let pace = if job.is_single() {
            let depth = node.turnover.depth(self.liveness.now(), job.header.spec.needs.resources);
            (depth > 0 && !node.repute.is_last_choice()).then_some(Pace::OfOthers(depth))
        } else {
            job.pace_us.map(Pace::Own)
        };
        pace.filter(|_| may_wait_in_a_queue(&job.header.spec) && job.header.spec.max_parallel.is_none())
    }

    /// A job keeps room on no more nodes than it has tasks for.
    fn insists(&self, blocked: Rank, other: Rank, node: NodeId) -> bool {
        let Some(job) = self.jobs.active.get(&blocked.job) else { return false };
        let has_waited = job.queued_since.is_some_and(|since| self.liveness.now() - since >= PATIENCE);
        (has_waited || blocked.priority() > other.priority())
            && (job.reserved.contains(&node) || job.reserved.len() < job.ready() as usize)
    }

    fn reserve(&mut self, id: NodeId, job: Option<JobId>) {
        let Some(node) = self.nodes.get_mut(id).filter(|node| node.reserved_for != job) else { return };
        if let Some(before) =
            std::mem::replace(&mut node.reserved_for, job).and_then(|job| self.jobs.active.get_mut(&job))
        {
            before.reserved.remove(&id);
        }
        if let Some(job) = job.and_then(|job| self.jobs.active.get_mut(&job)) {
            self.marks.hit(Mark::RoomReserved);
            job.reserved.insert(id);
        }
    }

    /// Work that has not yet run goes first, then the tasks with the fewest attempts.
    fn pick(&self, job: &Job, node: &Node, pass: Pass) -> Option<TaskIndex> {
        let suits = |task: &Task| match &task.history {
            history if may_be_a_killer(history) => pass != Pass::Ahead && self.may_try_killer(job, history, node),
            history => pass == Pass::Free || history.avoid != Some(node.record.id),
        };
        match job.waiting.first() {
            _ if job.blame.brakes.contains_key(&node.record.id) => None,
            _ if pass == Pass::Choosy && node.repute.is_last_choice() => None,
            Some((0, index)) => Some(*index),
            _ => job.header.spec.indexes.at(job.progress.handed_out).or_else(|| {
                let mut waiting = job.waiting.iter().take(LOOKAHEAD).map(|(_, index)| *index);
                waiting.find(|index| job.tasks.get(index).is_some_and(suits))
            }),
        }
    }

    /// Only a death of a node that has not yet died under it says more about the task.
    fn may_try_killer(&self, job: &Job, history: &TaskHistory, node: &Node) -> bool {
        let is_untried = |node: &Node| !history.deaths.contains(&node.record.id);
        let could_run = |node: &Node| {
            node.takes_work() && !job.shuns(node) && admits(&node.record.offer, &job.header.spec.needs).is_ok()
        };
        !self.holds_killer(node)
            && (is_untried(node) || !self.nodes.listed().any(|other| is_untried(other) && could_run(other)))
    }

    fn holds_killer(&self, node: &Node) -> bool {
        self.assignments
            .held_by(node)
            .any(|record| self.jobs.task(record.task).is_some_and(|task| may_be_a_killer(&task.history)))
    }
}

/// If the node of a task that must never start twice were lost, nobody could tell if it had left the queue.
/// An order names its GPUs, and nobody can tell which will be free first.
fn may_wait_in_a_queue(spec: &JobSpec) -> bool {
    spec.on_node_fault == OnNodeFault::Rerun
        && spec.lost_after != Some(LostAfter::Never)
        && spec.needs.resources.gpus.is_none()
}

fn may_be_a_killer(history: &TaskHistory) -> bool {
    history.deaths.len() >= DEATHS_TO_KEEP_APART
}
