//! A braked node gets one task at a time, picked at random, so that a block of bad inputs is not taken for a fault.

use muster_model::{AssignmentId, JobId, NodeId, Resources, Span, TaskId, TaskIndex};

use super::{Backoff, Brake, doubts::PROBES_TO_QUARANTINE, failures::Evidence};
use crate::{Core, Mark, dice::scramble, jobs::Job, nodes::Node};

pub const SHORTEST_DELAY: Span = Span::seconds(1);
pub const LONGEST_DELAY: Span = Span::seconds(30);
/// Until a second opinion comes, which takes as long as the tasks do, each failed probe is one more suspect.
const LONGEST_DELAY_UNJUDGED: Span = Span::minutes(60);
/// Until this many failures, a node that is known to be at fault is probed without delay, to settle its quarantine.
const ENOUGH_TO_JUDGE: u32 = 19;
/// Each picked task is a number in the job's record, until the tasks before it have been handed out.
const MANY_PICKED: usize = 256;
const MOST_PICKED: usize = 4096;
const LOOKAHEAD: usize = 32;

impl Core {
    pub(super) fn send_probes(&mut self, id: JobId) {
        let now = self.liveness.now();
        let Some(job) = self.jobs.active.get(&id).filter(|job| !job.awaits_image_verdict()) else { return };
        let is_paused = job.blame.pause.is_some();
        let brakes = job.blame.brakes.iter().filter(|(_, brake)| !self.has_probe_out(brake));
        let due = brakes.filter(|(_, brake)| brake.owed_a_probe || (!is_paused && brake.next_probe.is_due(now)));
        for node in due.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.send_probe(id, node);
        }
        self.send_round(id);
        self.feed_the_undecided(id);
    }

    pub(super) fn has_probe_out(&self, brake: &Brake) -> bool {
        brake.probe.is_some_and(|probe| self.is_out(probe))
    }

    pub(super) fn is_probing(&self, job: &Job) -> bool {
        job.blame.brakes.values().any(|brake| self.has_probe_out(brake))
    }

    /// With `max_parallel`, a node may get no later task that would speak for it or against it, unless it is sent one.
    fn feed_the_undecided(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.header.spec.max_parallel.is_some()) else { return };
        let is_starved =
            |node: &&Node| node.takes_work() && !job.shuns(node) && node.load.of(job.rank()) == Resources::default();
        let nodes = job.blame.undecided.iter().filter_map(|node| self.nodes.get(*node)).filter(is_starved);
        for node in nodes.map(|node| node.record.id).collect::<Vec<_>>() {
            let job = self.jobs.active.get(&id).filter(|job| job.ready() > 0);
            let Some(index) = job.and_then(|job| job.header.spec.indexes.at(job.progress.handed_out)) else { return };
            self.assign_for_blame(TaskId { job: id, index }, node);
        }
    }

    /// The nodes take turns.
    fn send_round(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id) else { return };
        let Some(left) = job.blame.pause.as_ref().map(|pause| pause.probes_left).filter(|left| *left > 0) else {
            return;
        };
        let turn = |node: &Node| match job.blame.brakes.get(&node.record.id) {
            Some(brake) if self.has_probe_out(brake) => None,
            brake => Some((brake.map_or(0, |brake| brake.failed_probes), node.record.id)),
        };
        let mut nodes: Vec<_> = self.candidates(job).filter(|node| node.takes_probes()).filter_map(turn).collect();
        nodes.sort_unstable();
        let sent = nodes.into_iter().filter(|(_, node)| self.send_probe(id, *node)).take(left as usize).count();
        if let Some(pause) = self.blame_of(id).and_then(|blame| blame.pause.as_mut()) {
            pause.probes_left -= sent as u32;
        }
    }

    pub(super) fn send_probe(&mut self, id: JobId, node: NodeId) -> bool {
        let Some(job) = self.jobs.active.get(&id) else { return false };
        let Some(index) = self.pick_at_random(job, job.blame.pause.is_some()) else { return false };
        if self.room_for_blame(job, node).is_none() {
            return false;
        }
        self.brake(id, node, 0);
        let probe = self.assign_for_blame(TaskId { job: id, index }, node);
        if let Some(brake) = self.blame_of(id).and_then(|blame| blame.brakes.get_mut(&node)) {
            (brake.probe, brake.owed_a_probe) = (probe, false);
        }
        probe.is_some()
    }

    /// On a node that has been braked meanwhile, the control is its probe too.
    pub(super) fn send_control(&mut self, id: JobId, node: NodeId) -> Option<AssignmentId> {
        let job = self.jobs.active.get(&id)?;
        let index = self.pick_at_random(job, true).filter(|index| !job.is_suspect(*index))?;
        let control = self.assign_for_blame(TaskId { job: id, index }, node)?;
        self.blame_of(id)?.brakes.entry(node).and_modify(|brake| _ = brake.probe.get_or_insert(control));
        Some(control)
    }

    pub(super) fn on_failed_probe(&mut self, id: JobId, node: NodeId, evidence: Evidence) {
        self.marks.hit(Mark::ProbeFailed);
        let now = self.liveness.now();
        let is_quarantined = self.nodes.get(node).is_some_and(|node| node.quarantine().is_some());
        let Some(blame) = self.blame_of(id) else { return };
        blame.raise_the_bar(node);
        // Direct evidence clears the job, so it must not hasten a hold.
        let says_something_of_the_job = !matches!(evidence, Evidence::Check | Evidence::Refusal | Evidence::Mount);
        blame.pause.iter_mut().for_each(|pause| pause.failed_probes += u32::from(says_something_of_the_job));
        let Some(brake) = blame.brakes.get_mut(&node) else { return };
        brake.failed_probes += 1;
        let needs_more = brake.failures < ENOUGH_TO_JUDGE || brake.failed_probes < PROBES_TO_QUARANTINE;
        if brake.accused && !is_quarantined && evidence == Evidence::None && needs_more {
            brake.next_probe = Backoff::default();
        } else {
            let longest = if brake.accused || is_quarantined { LONGEST_DELAY } else { LONGEST_DELAY_UNJUDGED };
            brake.next_probe.wait(now, SHORTEST_DELAY, longest);
        }
    }

    /// Unless there is `no_other_way`, a node gets no suspect, and no task that has run before and that a sound node has room for.
    fn pick_at_random(&self, job: &Job, no_other_way: bool) -> Option<TaskIndex> {
        let (indexes, progress) = (&job.header.spec.indexes, &job.progress);
        let dice = scramble(self.horizon().0);
        let untouched = |most_picked: usize| {
            let span = indexes.count() - progress.handed_out;
            let first = progress.handed_out + dice.checked_rem(span.into())? as u32;
            let free = (first..indexes.count()).find(|position| !progress.picked.contains(position));
            indexes.at(free.unwrap_or(progress.handed_out)).filter(|_| progress.picked.len() < most_picked)
        };
        let waiting = || {
            let is_free = |other: &Node| !job.shuns(other) && self.room_for_blame(job, other.record.id).is_some();
            let some = job.waiting.iter().take(LOOKAHEAD).map(|(_, index)| *index);
            choose(some.collect(), dice).filter(|_| no_other_way || !self.candidates(job).any(is_free))
        };
        let suspect = || {
            let cases = job.blame.cases.iter().filter(|_| no_other_way).flat_map(|case| &case.suspects);
            choose(cases.copied().filter(|index| job.is_suspect(*index)).collect(), dice)
        };
        untouched(MANY_PICKED)
            .or_else(waiting)
            .or_else(|| untouched(MOST_PICKED))
            .or_else(suspect)
            .or_else(|| indexes.at(progress.handed_out))
    }
}

fn choose(options: Vec<TaskIndex>, dice: u64) -> Option<TaskIndex> {
    options.get(dice.checked_rem(options.len() as u64)? as usize).copied()
}
