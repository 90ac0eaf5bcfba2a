//! What a node's faults cost it: quarantine, repair, and the way back.

use std::collections::BTreeSet;

use muster_model::{
    AssignmentId, JobId, JobState, NodeId, Span, Uptime,
    records::{Doubt, HoldCause},
};
use muster_protocol::link::ToAgent;

use super::{
    Backoff, Failure,
    failures::Evidence,
    probes::{LONGEST_DELAY, SHORTEST_DELAY},
};
use crate::{Core, Mark, jobs::Job};

/// A streak that is less likely than this, at the job's failure rate elsewhere, is the node's doing.
const BEYOND_CHANCE: f64 = 1e-9;
/// Neighbouring tasks can share a bad input, so a streak must hold some that were picked at random.
pub const PROBES_TO_QUARANTINE: u32 = 5;
const SOONEST_REPAIR: Span = Span::seconds(10);
const LATEST_REPAIR: Span = Span::minutes(5);
/// A quarantined node whose checks pass is let back after this long without work to probe it with.
const PROBATION_AFTER: Span = Span::seconds(10);
const JOBS_TO_AVOID: usize = 2;
const STRIKES_ON_PROBATION: u32 = 3;

/// What is known of a node over all jobs.
#[derive(Default)]
pub struct Repute {
    last_good: AssignmentId,
    /// Only a later attempt clears its doubt.
    doubted_since: AssignmentId,
    strikes: u32,
    /// The jobs that have failed on it since its last good attempt.
    failed_jobs: BTreeSet<JobId>,
    next_job: Backoff,
    without_work_since: Option<Uptime>,
    next_repair: Backoff,
}

impl Repute {
    /// Jobs too small for a streak go elsewhere first, so that a node that is always free does not get them all.
    pub fn is_last_choice(&self) -> bool {
        self.failed_jobs.len() >= JOBS_TO_AVOID
    }

    pub(super) fn note_failure_of(&mut self, job: JobId) {
        if !self.is_last_choice() {
            self.failed_jobs.insert(job);
        }
    }

    pub fn has_worked(&self) -> bool {
        self.last_good != AssignmentId::default()
    }
}

impl Job {
    /// With a prior of one failure and one success, so that a few good attempts prove little. Suspects count
    /// as failures, since a verdict takes longer than a success.
    fn chance_of_streak(&self, failures: u32) -> f64 {
        let failed = self.blame.charged + u64::from(self.suspects);
        let rate = (failed + 1) as f64 / (failed + self.blame.good + 2) as f64;
        (0..failures.min(1000)).fold(1.0, |chance, _| chance * rate)
    }
}

impl Core {
    /// The node is at fault for this job. It is quarantined for all, if the job has worked and no other works there.
    pub(super) fn accuse(&mut self, id: JobId, node_id: NodeId, failure: &Failure) {
        let (Some(job), Some(node)) = (self.jobs.active.get_mut(&id), self.nodes.get_mut(node_id)) else { return };
        let Some(brake) = job.blame.brakes.get_mut(&node_id) else { return };
        if !std::mem::replace(&mut brake.accused, true) && failure.evidence == Evidence::None {
            brake.next_probe = Backoff::default();
        }
        let (failures, serves_others) = (brake.failures, node.repute.last_good > brake.since);
        let was_probed = brake.failed_probes >= PROBES_TO_QUARANTINE;
        let on_probation = matches!(node.record.doubt, Some(Doubt::Probation(_)));
        node.repute.strikes += u32::from(on_probation);
        let error = &failure.error;
        let cause = match failure.evidence {
            _ if node.repute.strikes >= STRIKES_ON_PROBATION => format!("it has gone on failing tasks: {error}"),
            Evidence::Mount if !job.progress.was_good => return self.repair(node_id, error),
            _ if !job.progress.was_good => return,
            Evidence::Refusal | Evidence::Path | Evidence::Mount => {
                format!("it could not run a task of job {id}: {error}")
            }
            Evidence::None if was_probed && job.chance_of_streak(failures) < BEYOND_CHANCE => {
                format!("{failures} tasks of job {id} in a row failed on it, and they work elsewhere: {error}")
            }
            _ => return,
        };
        if !serves_others && node.quarantine().is_none() {
            self.quarantine(node_id, cause.clone());
        }
        self.repair(node_id, &cause);
    }

    fn quarantine(&mut self, id: NodeId, cause: String) {
        let (now, horizon) = (self.liveness.now(), self.horizon());
        let Some(node) = self.nodes.get_mut(id) else { return };
        let repute = &mut node.repute;
        (repute.doubted_since, repute.strikes, repute.without_work_since) = (horizon, 0, None);
        repute.next_job.wait(now, SHORTEST_DELAY, LONGEST_DELAY);
        self.marks.hit(Mark::NodeQuarantined);
        self.set_doubt(id, Some(Doubt::Quarantined(cause.clone())), &cause);
        self.recall_queue_of(id);
    }

    /// Asks the agent to prepare its node again, less and less often. That stops no task.
    pub(crate) fn repair(&mut self, id: NodeId, reason: &str) {
        let now = self.liveness.now();
        let node = self.nodes.get_mut(id).filter(|node| node.takes_probes() && node.repute.next_repair.is_due(now));
        if let Some(node) = node {
            node.repute.next_repair.wait(now, SOONEST_REPAIR, LATEST_REPAIR);
            self.marks.hit(Mark::NodeRepaired);
            self.send(id, ToAgent::Repair(reason.to_owned()));
        }
    }

    /// Its preparation or its checks have just passed.
    pub(crate) fn on_repaired(&mut self, node: NodeId) {
        for id in &self.docket.jobs {
            let brake = self.jobs.active.get_mut(id).and_then(|job| job.blame.brakes.get_mut(&node));
            brake.into_iter().for_each(|brake| brake.owed_a_probe = true);
        }
    }

    pub(crate) fn note_good_on(&mut self, id: NodeId, good: AssignmentId) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let repute = &mut node.repute;
        repute.last_good = repute.last_good.max(good);
        repute.failed_jobs.clear();
        if node.record.doubt.is_some() && good > repute.doubted_since {
            (repute.strikes, repute.next_job) = (0, Backoff::default());
            self.marks.hit(Mark::NodeCleared);
            self.set_doubt(id, None, "a task has worked on it again");
        }
    }

    /// Looks for work that can probe each quarantined node. The jobs that are braked there probe it by themselves.
    pub(super) fn review_quarantines(&mut self) {
        let now = self.liveness.now();
        for id in self.docket.quarantined.iter().copied().collect::<Vec<_>>() {
            let Some(node) = self.nodes.get(id).filter(|node| !node.is_removed()) else {
                self.docket.quarantined.remove(&id);
                continue;
            };
            if !node.takes_probes() || !node.repute.next_job.is_due(now) {
                continue;
            }
            let is_braked =
                |job: &JobId| self.jobs.active.get(job).is_some_and(|job| job.blame.brakes.contains_key(&id));
            let is_live = |job: &JobId| {
                self.jobs.active.get(job).is_some_and(|job| {
                    job.progress.state != JobState::Held || matches!(job.progress.held, Some(HoldCause::Outage(_)))
                })
            };
            let is_probed = self.docket.jobs.iter().any(|job| is_braked(job) && is_live(job));
            let recruit = self.placement.first_job_for(&node.record.offer, |job| !is_braked(&job));
            let cause = node.quarantine().unwrap_or_default().to_owned();
            let has_sent = recruit.is_some_and(|job| self.send_probe(job, id));
            let Some(repute) = self.nodes.get_mut(id).map(|node| &mut node.repute) else { continue };
            if has_sent {
                repute.next_job.wait(now, SHORTEST_DELAY, LONGEST_DELAY);
            }
            if is_probed || recruit.is_some() {
                repute.without_work_since = None;
            } else if now - *repute.without_work_since.get_or_insert(now) >= PROBATION_AFTER {
                self.marks.hit(Mark::NodeOnProbation);
                let event = "its checks pass, and there is no work to probe it with";
                self.set_doubt(id, Some(Doubt::Probation(cause)), event);
            }
        }
    }

    fn set_doubt(&mut self, id: NodeId, doubt: Option<Doubt>, cause: &str) {
        self.docket.quarantined.remove(&id);
        self.nodes.on_probation.remove(&id);
        match doubt {
            Some(Doubt::Quarantined(_)) => _ = self.docket.quarantined.insert(id),
            Some(Doubt::Probation(_)) => _ = self.nodes.on_probation.insert(id),
            None => {}
        }
        self.amend_node(id, |record| record.doubt = doubt);
        self.announce(id, cause);
    }
}
