//! Assignments: tasks in the hands of nodes, from the order to the result.

mod adoption;
mod checkpoints;
mod exec;
mod losses;
mod outcomes;
mod results;
mod rights;

use std::collections::BTreeSet;

pub use losses::{Blow, DEATHS_TO_CONVICT, DEATHS_TO_CONVICT_ANYHOW, Loss};
use muster_model::{
    AssignmentId, JobId, LostAfter, NodeId, TaskId, TaskIndex, Uptime,
    records::{Assignment, Standing, StopCause},
};
use muster_protocol::link::ToAgent;
use muster_scheduler::{Owner, Rank};

use crate::{Core, by_id::ById, nodes::Node};

#[derive(Default)]
pub struct Assignments {
    all: ById<AssignmentId, Tracked>,
    by_task: BTreeSet<(TaskId, AssignmentId)>,
    /// Those that wait in a node's queue, as far as we know, and have not been asked back.
    pub queued: BTreeSet<(JobId, AssignmentId)>,
    /// Of those that run, as far as we know, and do not yet count as good.
    pub running_since: ById<AssignmentId, Uptime>,
    /// Those of `preemptible` jobs that their nodes hold.
    pub preemptible: BTreeSet<AssignmentId>,
}

struct Tracked {
    record: Assignment,
    /// Kept here, since an assignment can outlast its job.
    rank: Rank,
    /// When it was handed out, or the server started.
    since: Uptime,
}

impl Assignments {
    pub fn get(&self, id: AssignmentId) -> Option<&Assignment> {
        self.all.get(&id).map(|tracked| &tracked.record)
    }

    /// The assignment, if it is this node's.
    pub fn on(&self, node: NodeId, id: AssignmentId) -> Option<&Assignment> {
        self.get(id).filter(|assignment| assignment.node == node)
    }

    pub fn rank(&self, record: &Assignment) -> Rank {
        self.all.get(&record.id).map_or(Rank::new(0, record.task.job, Owner::default()), |tracked| tracked.rank)
    }

    pub fn since(&self, record: &Assignment) -> Uptime {
        self.all.get(&record.id).map_or(Uptime(0), |tracked| tracked.since)
    }

    /// A task's assignments, oldest first.
    pub fn copies(&self, task: TaskId) -> impl Iterator<Item = &Assignment> {
        let copies = self.by_task.range((task, AssignmentId(0))..=(task, AssignmentId(u64::MAX)));
        copies.filter_map(|(_, id)| self.get(*id))
    }

    /// Whatever their standing.
    pub fn of_node<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Assignment> {
        node.assignments.iter().filter_map(|id| self.get(*id))
    }

    /// Those that make up the node's load.
    pub fn held_by<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Assignment> {
        self.of_node(node).filter(|record| record.standing == Standing::Held)
    }

    pub fn of_job(&self, job: JobId) -> Vec<AssignmentId> {
        let from_first = self.by_task.range((TaskId { job, index: TaskIndex(0) }, AssignmentId(0))..);
        from_first.take_while(|(task, _)| task.job == job).map(|(_, id)| *id).collect()
    }
}

impl Core {
    /// Takes an assignment into memory, and into its node's load.
    pub(crate) fn track(&mut self, record: Assignment) {
        let (id, task) = (record.id, record.task);
        let job = self.jobs.active.get(&task.job);
        let rank = job.map_or(Rank::new(0, task.job, Owner::default()), |job| job.rank());
        if record.standing == Standing::Held {
            self.placement.queue.shares.add(rank.owner, record.resources);
            self.assignments.preemptible.extend(job.filter(|job| job.header.spec.preemptible).map(|_| id));
        }
        if let Some(node) = self.nodes.change(record.node) {
            node.assignments.insert(id);
            if record.standing == Standing::Held {
                node.load.add(rank, record.resources, &record.gpus);
            }
        }
        if record.ahead && record.started.is_none() && record.stop.is_none() && record.standing == Standing::Held {
            self.assignments.queued.insert((task.job, id));
        }
        self.assignments.by_task.insert((task, id));
        self.assignments.all.insert(id, Tracked { record, rank, since: self.liveness.now() });
    }

    fn untrack(&mut self, id: AssignmentId) -> Option<Assignment> {
        let Tracked { record, rank, .. } = self.assignments.all.remove(&id)?;
        if record.standing == Standing::Held {
            self.placement.queue.shares.remove(rank.owner, record.resources);
            self.assignments.preemptible.remove(&id);
        }
        self.assignments.by_task.remove(&(record.task, id));
        self.assignments.queued.remove(&(record.task.job, id));
        if let Some(node) = self.nodes.change(record.node) {
            node.assignments.remove(&id);
            // Probes alone keep no machine.
            if !self.jobs.active.get(&record.task.job).is_some_and(|job| job.blame.brakes.contains_key(&record.node)) {
                node.last_work = self.liveness.now();
            }
            if record.standing == Standing::Held {
                node.load.remove(rank, record.resources, &record.gpus);
            }
        }
        Some(record)
    }

    pub(crate) fn open_assignment(&mut self, record: Assignment) {
        self.gate.batch().assignments.insert(record.id, Some(record.clone()));
        self.track(record);
    }

    fn amend(&mut self, id: AssignmentId, change: impl FnOnce(&mut Assignment)) {
        let since = self.assignments.all.get(&id).map(|tracked| tracked.since);
        if let Some((mut record, since)) = self.untrack(id).zip(since) {
            change(&mut record);
            self.open_assignment(record);
            self.assignments.all.entry(id).and_modify(|tracked| tracked.since = since);
        }
    }

    /// The caller settles the task.
    pub(crate) fn close(&mut self, id: AssignmentId) -> Option<Assignment> {
        self.gate.batch().assignments.insert(id, None);
        self.assignments.running_since.remove(&id);
        let record = self.untrack(id)?;
        self.note_room_on(record.node);
        Some(record)
    }

    /// The decision is stored, so a node that is away hears of it when it returns.
    pub(crate) fn stop(&mut self, id: AssignmentId, cause: StopCause) {
        let Some(record) = self.assignments.get(id).filter(|record| record.stop.is_none()).cloned() else { return };
        self.amend(id, |record| record.stop = Some(cause));
        self.send(record.node, ToAgent::Stop(id));
        self.on_member_stopped(&record, cause);
    }

    /// Asks for a task back. It stays the node's until the node releases it. A gang's members would all pay for that.
    pub(crate) fn recall(&mut self, id: AssignmentId) {
        let may_return = |record: &&Assignment| record.started.is_none() && !self.is_of_a_gang(record);
        let Some(record) = self.assignments.get(id).filter(may_return) else { return };
        let (node, job) = (record.node, record.task.job);
        self.assignments.queued.remove(&(job, id));
        self.send(node, ToAgent::Recall(id));
    }

    /// How long a silent node may keep this assignment. One that is to be stopped for good need not wait for proof.
    pub(crate) fn patience_with(&self, record: &Assignment) -> LostAfter {
        let servers = LostAfter::Silence(self.config.lost_after);
        let job =
            self.jobs.active.get(&record.task.job).filter(|_| {
                matches!(record.stop, None | Some(StopCause::Notice | StopCause::Preempted | StopCause::Gang))
            });
        job.and_then(|job| job.header.spec.lost_after).unwrap_or(servers)
    }
}
