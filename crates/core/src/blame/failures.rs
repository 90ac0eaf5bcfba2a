//! What one failed attempt means.

use std::collections::btree_map::Entry;

use muster_model::{
    AssignmentId, JobId, NodeId, OnNodeFault, Span, TaskId,
    limits::STREAK,
    records::{Assignment, Suspicion},
};

use super::{Backoff, Brake, LONG_STREAK, Trial};
use crate::{Core, Mark, attempts::Blow};

/// How many of a suspect's attempts a refund reaches.
const ATTEMPTS_REMEMBERED: usize = 16;

/// Tasks that ran for this long before a mount died were good, though none got to succeed. A shorter one that failed
/// may just have been slow to reach the job's typo.
const NO_SLOW_START: Span = Span::minutes(1);

/// A mount that died on one node may have died on others too, and been mended there before their agents looked.
const MOUNT_SHARED_WITHIN: Span = Span::seconds(10);

pub struct Failure {
    pub reason: String,
    /// The reason with the task's last words, if they came with the result.
    pub error: String,
    pub ran_for: Span,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// A check of the node failed, so its agent has taken it out.
    Check,
    /// The disk or the container runtime refused it.
    Refusal,
    /// One of the job's own paths is missing.
    Path,
    /// One of them is on a dead file system.
    Mount,
    NoImage,
    /// One of its GPUs reported a hardware error. The node's others work on.
    Gpu,
}

impl Core {
    /// The attempt is on record as failed, and not yet charged.
    pub(crate) fn on_failure(&mut self, record: &Assignment, failure: &Failure) {
        let (id, node) = (record.task.job, record.node);
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        if failure.evidence == Evidence::Gpu {
            self.marks.hit(Mark::GpuFault);
            self.refund_attempt(record.task, record.number, failure.reason.clone());
            self.spoil(record, Blow::Node, &failure.reason);
            return self.void_opinions_on(id, node);
        }
        self.docket.jobs.insert(id);
        let blame = &mut job.blame;
        blame.last_error = Some(failure.error.clone());
        let brake = blame.brakes.get_mut(&node);
        let was_probe = brake.is_some_and(|brake| brake.note_failure(record.id));
        let (was_good, has_brake) = (job.progress.was_good, job.header.spec.run.brake);
        if was_probe {
            self.on_failed_probe(id, node, failure.evidence);
        } else if failure.evidence == Evidence::Mount {
            job.blame.mount_died = Some(self.liveness.now());
            self.contest_wave(id);
        }
        match failure.evidence {
            Evidence::Check | Evidence::Refusal | Evidence::Mount => return self.blame_node(record, failure),
            // Until they have worked somewhere, a job's paths and image are its own mistake.
            Evidence::Path | Evidence::NoImage if was_good => return self.blame_node(record, failure),
            _ if self.is_known_bad(id, node) => return self.blame_node(record, failure),
            _ if !has_brake => return self.charge(record.task, record.number, node, &failure.reason),
            _ => {}
        }
        self.nodes.get_mut(node).into_iter().for_each(|node| node.repute.note_failure_of(id));
        self.suspect(record, failure);
    }

    /// Without a node that could do better, a doubt is no reason to run a task again that has never worked anywhere.
    fn is_known_bad(&self, id: JobId, node_id: NodeId) -> bool {
        let (Some(job), Some(node)) = (self.jobs.active.get(&id), self.nodes.get(node_id)) else { return false };
        let is_out = node.quarantine().is_some() || job.blame.brakes.get(&node_id).is_some_and(|brake| brake.accused);
        let has_better = || self.candidates(job).any(|other| other.record.doubt.is_none() && !job.shuns(other));
        (is_out && job.progress.was_good) || ((is_out || node.record.doubt.is_some()) && has_better())
    }

    fn blame_node(&mut self, record: &Assignment, failure: &Failure) {
        let (id, node) = (record.task.job, record.node);
        self.marks.hit(Mark::NodeFault);
        let reason = match failure.evidence {
            Evidence::None => format!("{}, on a node that fails tasks which work elsewhere", failure.reason),
            _ => failure.reason.clone(),
        };
        self.refund_attempt(record.task, record.number, reason.clone());
        let blow = if self.may_have_broken_its_node(record, failure) { Blow::Node } else { Blow::Fault };
        self.spoil(record, blow, &reason);
        self.void_opinions_on(id, node);
        if failure.evidence == Evidence::Check {
            return;
        }
        self.brake(id, node, 1);
        self.accuse(id, node, failure);
    }

    /// Only the first victim of a node that was working counts, or one that has run into the same node again. The other
    /// tasks merely arrive at a node that is already broken.
    fn may_have_broken_its_node(&mut self, record: &Assignment, failure: &Failure) -> bool {
        let now = self.liveness.now();
        let Some(job) = self.jobs.active.get_mut(&record.task.job) else { return false };
        let trial = job.blame.trials.entry(record.node).or_default();
        let last_failure = trial.last_failure.replace(now);
        let is_first_victim = trial.last_good.is_some_and(|(_, good)| last_failure.is_none_or(|failed| failed < good));
        let is_alone = job.progress.counts.pending + job.progress.counts.running == 1;
        let history = job.tasks.get(&record.task.index).map(|task| &task.history);
        let is_back = is_alone && history.is_some_and(|history| history.avoid.is_some());
        let has_run = failure.ran_for > Span::ZERO && matches!(failure.evidence, Evidence::Check | Evidence::Refusal);
        has_run && (is_first_victim || (is_back && last_failure.is_some()))
    }

    fn suspect(&mut self, record: &Assignment, failure: &Failure) {
        let (task, node, now, horizon) = (record.task, record.node, self.liveness.now(), self.horizon());
        let Some(job) = self.jobs.active.get_mut(&task.job) else { return };
        let Some(history) = job.tasks.get_mut(&task.index).map(|task| &mut task.history) else { return };
        let blame = &mut job.blame;
        blame.failure_spans.push_front(failure.ran_for);
        blame.failure_spans.truncate(STREAK);
        blame.longest_failure = blame.longest_failure.max(failure.ran_for);
        let has_run_for_long = blame.longest_failure >= blame.good_after().max(NO_SLOW_START);
        if blame.credited.remove(&record.id) && job.progress.counts.succeeded == 0 && blame.credited.is_empty() {
            job.progress.was_good = false;
        }
        job.progress.was_good |= has_run_for_long;
        if failure.evidence == Evidence::NoImage {
            blame.no_image = Some(failure.reason.clone());
        }

        let is_old_suspect = history.suspicion.is_some();
        let may_run_again = job.header.spec.on_node_fault == OnNodeFault::Rerun;
        if may_run_again {
            let blank = || Suspicion { node, attempts: Vec::new(), reason: String::new(), contested: false };
            let suspicion = history.suspicion.get_or_insert_with(blank);
            suspicion.reason.clone_from(&failure.reason);
            suspicion.attempts.push(record.number);
            suspicion.attempts.drain(..suspicion.attempts.len().saturating_sub(ATTEMPTS_REMEMBERED));
            history.avoid = Some(node);
        } else {
            self.charge(task, record.number, node, &failure.reason);
        }
        if self.on_failed_opinion(record) {
            return;
        }

        let Some(blame) = self.blame_of(task.job) else { return };
        if blame.wave.failures == 0 {
            blame.wave.first = record.id;
        }
        blame.wave.failures += 1;
        let trial = blame.trials.entry(node).or_default();
        trial.last_failure = Some(now);
        trial.extend_streak(record.id);
        if may_run_again && !is_old_suspect {
            trial.suspects.push((task.index, horizon));
            blame.undecided.insert(node);
        }
        let streak = trial.streak.len();
        let is_braked =
            streak >= blame.streak_to_brake() || failure.evidence != Evidence::None || blame.brakes.contains_key(&node);
        if is_braked && !blame.last_stretch {
            self.brake(task.job, node, streak as u32);
        } else if blame.last_stretch || blame.mount_died.is_some_and(|died| now - died < MOUNT_SHARED_WITHIN) {
            self.contest(task.job, node, None);
        }
    }

    pub(super) fn restore_suspect(&mut self, task: TaskId, suspicion: Suspicion) {
        let (node, now, horizon) = (suspicion.node, self.liveness.now(), self.horizon());
        let Some(blame) = self.blame_of(task.job) else { return };
        blame.last_error = Some(suspicion.reason);
        let trial = blame.trials.entry(node).or_default();
        trial.last_failure = Some(now);
        if suspicion.contested {
            blame.join_case(Some(node), [task.index], now);
        } else {
            trial.extend_streak(horizon);
            trial.suspects.push((task.index, horizon));
            blame.undecided.insert(node);
        }
    }

    /// Puts the brake on, if it is not, and makes a case of the node's suspects.
    pub(super) fn brake(&mut self, id: JobId, node: NodeId, failures: u32) {
        let since = self.horizon();
        let Some(blame) = self.blame_of(id) else { return };
        if let Entry::Vacant(place) = blame.brakes.entry(node) {
            place.insert(Brake::new(since, failures));
            self.marks.hit(Mark::Braked);
            self.docket.jobs.insert(id);
            for assignment in self.nodes.assignments_of(node) {
                if self.assignments.get(assignment).is_some_and(|record| record.task.job == id) {
                    self.recall(assignment);
                }
            }
            // Tasks that were waiting for this node in particular must look elsewhere.
            self.placement.wake_idle();
        }
        self.contest(id, node, Some(node));
    }
}

impl Trial {
    fn extend_streak(&mut self, id: AssignmentId) {
        if self.last_good.is_none_or(|(good, _)| id > good) {
            self.streak.push(id);
            self.streak.drain(..self.streak.len().saturating_sub(LONG_STREAK));
        }
    }
}

impl Brake {
    fn new(since: AssignmentId, failures: u32) -> Self {
        let next_probe = Backoff::default();
        Self { since, failures, failed_probes: 0, accused: false, probe: None, next_probe, owed_a_probe: false }
    }

    /// Whether it was the probe.
    fn note_failure(&mut self, id: AssignmentId) -> bool {
        self.failures += 1;
        self.probe.take_if(|probe| *probe == id).is_some()
    }
}
