//! Which nodes a gang starts on, or keeps room on until all of them have it.

use std::collections::BTreeMap;

use muster_model::{
    AssignmentId, JobId, NodeId, Span,
    records::{Assignment, StopCause},
};
use muster_scheduler::Rank;

use super::{Job, Reservation};
use crate::{Core, Mark, nodes::Node, placement::PATIENCE};

impl Core {
    /// Goes before all other placement. It looks at every node, so it runs only at a tick or a gang's own change.
    pub(crate) fn seat_gangs(&mut self) {
        if !std::mem::take(&mut self.gangs.due) || (self.gangs.open.is_empty() && self.gangs.reservations.is_empty()) {
            return;
        }
        let before = std::mem::take(&mut self.gangs.reservations);
        let jobs = self.gangs.open.keys().filter_map(|id| self.jobs.active.get(id));
        let mut waiting: Vec<_> = jobs.filter(|job| job.awaits_seats() && job.out() == 0).map(Job::rank).collect();
        let size = self.nodes.listed().map(|node| node.record.offer.capacity).max().unwrap_or_default();
        waiting.sort_by_cached_key(|rank| self.placement.queue.turn(*rank, size));
        waiting.into_iter().for_each(|rank| self.seat_gang(rank.job, &before));
        for node in before.into_keys() {
            self.update_appetite(node);
        }
    }

    fn seat_gang(&mut self, id: JobId, before: &BTreeMap<NodeId, Reservation>) {
        let (Some(job), Some(gang)) = (self.jobs.active.get(&id), self.gangs.open.get(&id)) else { return };
        let (needs, size, is_due) = (&job.header.spec.needs, job.size(), gang.next_start.is_due(self.liveness.now()));
        let avoided = |node: &Node| {
            let setback =
                job.progress.gang.as_ref().and_then(|it| it.avoid.iter().rposition(|it| *it == node.record.id));
            (node.record.doubt.is_some(), setback, node.repute.is_last_choice())
        };
        let mut nodes: Vec<_> = self.candidates(job).filter(|node| node.takes_work()).collect();
        let able = nodes.len();
        let yields_to = self.yield_nodes(job, &mut nodes);
        nodes.sort_by_key(|node| (avoided(node), node.record.id));
        let has_room = |node: &&Node| node.load.has_room(&node.record.offer, needs) && self.may_use(job, node);
        let free: Vec<_> = nodes.iter().copied().filter(has_room).collect();
        let counts = (free.len(), able, yields_to);

        let seats = (free.len() >= size && is_due).then(|| in_one_pool(&free, size));
        nodes.retain(|node| !self.gangs.reservations.contains_key(&node.record.id));
        // A gang that the cluster cannot hold must keep no node from other work.
        let has_prospects = nodes.len() + self.machines_on_their_way(needs) >= size;
        if seats.is_none() && has_prospects && is_due {
            let was_reserved = |node: &Node| before.get(&node.record.id).is_some_and(|it| it.gang == id);
            let mut offers: Vec<_> = nodes.iter().map(|node| (self.clearing(job, node), *node)).collect();
            offers.sort_by_cached_key(|((wait, victims), node)| {
                let toll = self.toll(victims.as_deref().unwrap_or_default());
                (*wait, toll, !was_reserved(node), avoided(node), node.record.id)
            });
            offers.truncate(size);
            let expected = self.liveness.now() + offers.iter().map(|((wait, _), _)| *wait).max().unwrap_or_default();
            let reserved: Vec<_> = offers.iter().map(|(_, node)| node.record.id).collect();
            let is_whole = offers.len() == size;
            let victims: Option<Vec<_>> = offers.into_iter().map(|((_, victims), _)| victims).collect();
            self.marks.hit(Mark::GangReserved);
            self.gangs.reservations.extend(reserved.into_iter().map(|node| (node, Reservation { gang: id, expected })));
            // Nothing is preempted for a gang that would still have to wait.
            for victim in victims.filter(|_| is_whole).into_iter().flatten().flatten() {
                self.marks.hit(Mark::PreemptedForGang);
                self.stop(victim, StopCause::Preempted);
            }
        }
        self.gangs.open.entry(id).and_modify(|gang| (gang.free, gang.able, gang.yields_to) = counts);
        seats.into_iter().for_each(|nodes| self.start_gang(id, &nodes));
    }

    /// A gang need not wait for the tick when a node that it keeps has room.
    pub(crate) fn note_room_on(&mut self, id: NodeId) {
        let gang = self.gangs.reservations.get(&id).and_then(|reservation| self.jobs.active.get(&reservation.gang));
        let has_room = |(gang, node): (&Job, &Node)| node.load.has_room(&node.record.offer, &gang.header.spec.needs);
        self.gangs.due |= gang.zip(self.nodes.get(id)).is_some_and(has_room);
    }

    /// How long until the node has room for a member, and which attempts must be preempted if that alone will do.
    fn clearing(&self, gang: &Job, node: &Node) -> (Span, Option<Vec<AssignmentId>>) {
        let (offer, needs) = (&node.record.offer, &gang.header.spec.needs);
        if let Some(victims) = self.victims(node, &mut self.load_to_come(node), needs, gang.rank().priority()) {
            let is_free = node.load.has_room(offer, needs);
            return (Span::millis(u64::from(!is_free)), Some(victims));
        }
        let mut ends: Vec<_> = self.assignments.held_by(node).map(|record| (self.time_left(record), record)).collect();
        ends.sort_by_key(|(left, record)| (*left, record.id));
        let mut load = node.load.clone();
        let last = ends.into_iter().find(|(_, record)| {
            load.remove(self.assignments.rank(record), record.resources, &record.gpus);
            load.has_room(offer, needs)
        });
        (Span::seconds(1) + last.map_or(Span::ZERO, |(left, _)| left), None)
    }

    /// An attempt with no `timeout` is taken to last as long as its job's others, or else as long again.
    fn time_left(&self, record: &Assignment) -> Span {
        let age = self.liveness.now() - self.assignments.since(record);
        let Some(job) = self.jobs.active.get(&record.task.job) else { return Span::ZERO };
        let pace = job.pace_us.map(|pace| Span::millis(pace / 1000)).filter(|pace| *pace > age);
        match pace.into_iter().chain(job.header.spec.run.timeout).min() {
            Some(length) => Span(length.0.saturating_sub(age.0)),
            None => age,
        }
    }

    /// Whether a task of the job may start on the node without delaying what the node keeps room for.
    pub(crate) fn may_use(&self, job: &Job, node: &Node) -> bool {
        if self.placement.vacated.get(&node.record.id).is_some_and(|priority| *priority > job.rank().priority()) {
            return false;
        }
        let Some(reservation) = self.gangs.reservations.get(&node.record.id) else { return true };
        let Some(gang) = self.jobs.active.get(&reservation.gang) else { return true };
        let (run, offer) = (&job.header.spec.run, &node.record.offer);
        let ends_in_time = run.timeout.is_some_and(|timeout| self.liveness.now() + timeout <= reservation.expected);
        let leaves_room = || {
            let mut load = node.load.clone();
            load.suppose(job.rank(), offer, &job.header.spec.needs);
            load.has_room(offer, &gang.header.spec.needs)
        };
        ends_in_time || job.rank().priority() > gang.rank().priority() || leaves_room()
    }

    /// Takes out the nodes that earlier jobs need, no more than each has tasks, and names the first such job.
    fn yield_nodes(&self, gang: &Job, nodes: &mut Vec<&Node>) -> Option<JobId> {
        let mut yielded = BTreeMap::<JobId, u32>::new();
        nodes.sort_by_key(|node| (node.reserved_for.is_none(), node.load.total(), node.record.id));
        nodes.retain(|node| {
            let wants_more = |job: &Job| yielded.get(&job.header.id).is_none_or(|count| *count < job.ready());
            let claimant = self.claimant(gang, node, wants_more);
            claimant.inspect(|job| *yielded.entry(*job).or_default() += 1).is_none()
        });
        yielded.into_keys().next()
    }

    /// A gang yields to a higher priority for good, and to a job that only comes before it for one turn. Otherwise a
    /// long array would starve the gang, or a row of gangs the array.
    fn claimant(&self, gang: &Job, node: &Node, wants_more: impl Fn(&Job) -> bool) -> Option<JobId> {
        let (queue, offer) = (&self.placement.queue, &node.record.offer);
        let goes_before = |rank: Rank| {
            let Some(job) = self.jobs.active.get(&rank.job) else { return false };
            let is_earlier = queue.turn(rank, offer.capacity) < queue.turn(gang.rank(), offer.capacity);
            let goes_first = match job.turn.filter(|(starts, _)| *starts == self.gangs.starts) {
                Some((_, since)) if rank.priority() == gang.rank().priority() => {
                    self.liveness.now() - since < PATIENCE && (is_earlier || job.owner != gang.owner)
                }
                _ => is_earlier,
            };
            goes_first && wants_more(job) && self.has_task_for(job, node)
        };
        let is_hindered = |&(rank, needs): &(Rank, _)| {
            node.load.has_room(offer, needs) || !node.load.leaves_room(offer, &gang.header.spec.needs, (rank, needs))
        };
        queue.heads(offer, goes_before).into_iter().find(is_hindered).map(|(rank, _)| rank.job)
    }

    /// A task of the job has been handed to the node. Backfill is no turn.
    pub(crate) fn note_turn(&mut self, id: JobId, node: NodeId) {
        let (starts, now) = (self.gangs.starts, self.liveness.now());
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        self.placement.queue.shares.note_turn(job.owner);
        if job.turn.is_none_or(|(known, _)| known != starts) && !self.gangs.reservations.contains_key(&node) {
            job.turn = Some((starts, now));
        }
    }
}

/// The first `size`, of one pool if any has enough: nodes of different pools may be far apart.
fn in_one_pool(nodes: &[&Node], size: usize) -> Vec<NodeId> {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        let seats = by_pool.entry(&node.record.offer.pool).or_default();
        seats.push(node.record.id);
        if seats.len() == size {
            return std::mem::take(seats);
        }
    }
    nodes.iter().take(size).map(|node| node.record.id).collect()
}
