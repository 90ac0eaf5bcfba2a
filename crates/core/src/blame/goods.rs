//! What a good attempt proves. An attempt is good once it succeeds, or has run for much longer than the failures did.

use muster_model::{AssignmentId, JobId, NodeId, Span, TaskId, records::Standing};

use super::{Backoff, Blame};
use crate::{Core, Mark};

const GOOD_AFTER: Span = Span::seconds(5);
const TIMES_THE_FAILURES: u64 = 10;

impl Blame {
    pub(super) fn good_after(&self) -> Span {
        GOOD_AFTER.max(self.failure_spans.iter().copied().max().unwrap_or_default() * TIMES_THE_FAILURES)
    }
}

impl Core {
    pub(crate) fn on_success(&mut self, id: AssignmentId, task: TaskId, node: NodeId) {
        if let Some(blame) = self.blame_of(task.job) {
            blame.good += u64::from(!blame.credited.remove(&id));
        }
        self.on_good(id, task, node);
    }

    /// An attempt has run for as long as its node has been heard from: a silent node may have seen it fail.
    pub(crate) fn credit_long_runs(&mut self) {
        self.docket.due = true;
        let on_probation = self.nodes.on_probation.iter().flat_map(|node| self.nodes.assignments_of(*node));
        let in_question = self.docket.jobs.iter().flat_map(|job| self.assignments.of_job(*job));
        let mut good = Vec::new();
        for id in in_question.chain(on_probation) {
            let (Some(record), Some(since)) = (self.assignments.get(id), self.assignments.running_since.get(&id))
            else {
                continue;
            };
            let Some(job) = self.jobs.active.get(&record.task.job) else { continue };
            let needed = job.blame.good_after() + self.liveness.silence(record.node);
            if record.standing == Standing::Held && self.liveness.now() - *since >= needed {
                good.push((id, record.task, record.node));
            }
        }
        for (id, task, node) in good {
            self.assignments.running_since.remove(&id);
            if let Some(blame) = self.blame_of(task.job)
                && blame.credited.insert(id)
            {
                blame.good += 1;
                self.marks.hit(Mark::GoodByRunning);
                self.on_good(id, task, node);
            }
        }
    }

    pub(crate) fn forget_credit(&mut self, job: JobId, id: AssignmentId) {
        self.blame_of(job).map(|blame| blame.credited.remove(&id));
    }

    fn on_good(&mut self, id: AssignmentId, task: TaskId, node: NodeId) {
        let now = self.liveness.now();
        self.note_good_on(node, id);
        let Some(job) = self.jobs.change(task.job).filter(|job| !job.is_gang()) else { return };
        job.progress.was_good = true;
        let is_held = job.is_held_by_blame();
        let blame = &mut job.blame;
        let trial = blame.trials.entry(node).or_default();
        trial.last_good = Some((trial.last_good.map_or(id, |(good, _)| good.max(id)), now));
        trial.streak.retain(|failure| *failure > id);
        trial.discredited = false;
        if blame.pause.as_ref().is_none_or(|pause| id > pause.horizon) {
            (job.progress.has_stalled, blame.had_trial, blame.last_stretch) = (false, false, false);
        }
        let wave = if id > blame.wave.first { std::mem::take(&mut blame.wave).failures } else { 0 };
        if blame.is_settled() && !is_held {
            return;
        }

        if blame.pause.as_ref().is_none_or(|pause| id > pause.horizon) {
            self.end_pause(task.job, "a task has worked");
        }
        self.lift_brake_for(task.job, node, id);
        if self.blame_of(task.job).is_some_and(|blame| blame.is_a_wave(wave)) {
            self.contest_wave(task.job);
        }
        self.on_good_in_case(id, task);

        let Some(blame) = self.blame_of(task.job) else { return };
        let Some(trial) = blame.trials.get_mut(&node) else { return };
        let cleared: Vec<_> = trial.suspects.extract_if(.., |(_, horizon)| id > *horizon).collect();
        if trial.suspects.is_empty() {
            blame.undecided.remove(&node);
        }
        cleared.into_iter().for_each(|(index, _)| self.convict(TaskId { job: task.job, index }));
    }

    /// What has mended one node may have mended all, so each is probed again at once.
    fn lift_brake_for(&mut self, job: JobId, node: NodeId, good: AssignmentId) {
        let Some(blame) = self.blame_of(job) else { return };
        if blame.brakes.get(&node).is_some_and(|brake| good > brake.since) {
            blame.brakes.values_mut().for_each(|brake| brake.next_probe = Backoff::default());
            self.marks.hit(Mark::BrakeLifted);
            self.lift_brake(job, node);
        }
    }

    pub(super) fn lift_brake(&mut self, job: JobId, node: NodeId) {
        let Some(blame) = self.blame_of(job) else { return };
        blame.brakes.remove(&node);
        blame.cases.iter_mut().filter(|case| case.node == Some(node)).for_each(|case| case.node = None);
        self.update_appetite(node);
    }
}
