//! Whose fault a failure is. `docs/blame.md` gives the rule and its reasons.
//!
//! A failed task waits as a *suspect*. A later good attempt on its node charges it. A streak *brakes* the node for the
//! job, and its suspects become a *case*, which a second opinion decides.
//!
//! **Invariant:** only a task's [`Suspicion`] and a node's doubt are stored. The rest is statistics, which a restarted
//! server gathers again at the price of a few more attempts, and never of a task.

mod cases;
mod doubts;
mod failures;
mod goods;
mod probes;
mod stalls;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_model::{
    AssignmentId, JobId, NodeId, Span, TaskId, TaskIndex, Uptime,
    limits::STREAK,
    records::{HoldCause, Suspicion},
};

pub use self::{
    cases::Stage,
    doubts::Repute,
    failures::{Evidence, Failure},
    stalls::HOLD_AFTER_REPAIRS,
};
use crate::{Core, backoff::Backoff, by_id::ById, jobs::Job};

/// At a job's end, this many failures on a node that was never good earn a second opinion.
const SHORT_STREAK: usize = 3;
/// This many failures in a row over all nodes are contested, however thinly they are spread.
const WAVE: u32 = 24;
/// With no more tasks than this left, there is little to save by a pause.
const LITTLE_TO_SAVE: u32 = 100;

/// A job that is paused this many times in a row, with only a few good attempts between, fails most tasks by itself.
const RELAPSES: u32 = 2;
/// For such a job, it takes this many failures in a row to mean anything.
const LONG_STREAK: usize = 100;

#[derive(Default)]
pub struct Docket {
    /// The jobs with something undecided.
    jobs: BTreeSet<JobId>,
    quarantined: BTreeSet<NodeId>,
    /// Something has changed since the last review.
    pub due: bool,
}

/// What is known of one job.
#[derive(Default)]
pub struct Blame {
    /// So many of the job's last fresh tasks are handed out only as controls and probes.
    pub controls_kept: u32,
    trials: ById<NodeId, Trial>,
    /// The nodes whose trials have suspects.
    undecided: BTreeSet<NodeId>,
    pub brakes: BTreeMap<NodeId, Brake>,
    pub cases: Vec<Case>,
    pub pause: Option<Pause>,
    /// The autoscaler has tried a fresh machine since the job stalled.
    pub had_trial: bool,
    /// Every node was braked with little left to save, so the tasks just run.
    last_stretch: bool,
    wave: Wave,
    good: u64,
    /// How many pauses have come soon after the one before.
    relapses: u32,
    good_at_last_pause: Option<u64>,
    /// Since when the nodes have been fit after the one repair that a job with little to save gets.
    last_repair: Option<Uptime>,
    charged: u64,
    /// How long the latest failures ran.
    failure_spans: VecDeque<Span>,
    longest_failure: Span,
    /// Attempts that still run, and already count as good.
    credited: BTreeSet<AssignmentId>,
    pub last_error: Option<String>,
    no_image: Option<String>,
    /// When one of the job's paths was last found dead under an ordinary task.
    mount_died: Option<Uptime>,
}

/// The failures on all nodes since the last good attempt.
#[derive(Default)]
struct Wave {
    failures: u32,
    first: AssignmentId,
}

/// One job on one node. Ids give the order in which attempts started there.
#[derive(Default)]
struct Trial {
    last_good: Option<(AssignmentId, Uptime)>,
    last_failure: Option<Uptime>,
    /// The failures that started after the last good attempt.
    streak: Vec<AssignmentId>,
    /// Each with the newest assignment at the time of its failure: only a later one speaks for the node.
    suspects: Vec<(TaskIndex, AssignmentId)>,
    /// It gave an opinion that nothing confirmed, and has not been good since.
    discredited: bool,
}

/// The node gets only probes of the job.
pub struct Brake {
    /// The newest assignment when it was put on.
    since: AssignmentId,
    pub failures: u32,
    pub failed_probes: u32,
    /// The fault is known to be the node's, so its failures are refunded at once.
    pub accused: bool,
    pub probe: Option<AssignmentId>,
    pub next_probe: Backoff,
    /// The node has been repaired, and is probed whatever the job's pause allows.
    owed_a_probe: bool,
}

/// Suspects that get one verdict.
pub struct Case {
    /// The braked node whose failures still join it.
    pub node: Option<NodeId>,
    pub suspects: Vec<TaskIndex>,
    opened: Uptime,
    /// How many must fail on a working node to charge them all.
    opinions_needed: usize,
    /// Those that have.
    confirmed: Vec<TaskIndex>,
    pub stage: Stage,
}

/// No node can be trusted with the job.
pub struct Pause {
    horizon: AssignmentId,
    began: Uptime,
    repairs_ended: Uptime,
    /// Its first probes have failed. Until then it may be no more than a few bad inputs.
    pub announced: bool,
    pub next_round: Backoff,
    rounds: u32,
    /// What is left of the present round.
    probes_left: u32,
    pub failed_probes: u32,
}

impl Docket {
    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }
}

impl Blame {
    pub fn is_paused(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.announced)
    }

    pub fn paused_for(&self, now: Uptime) -> Span {
        self.pause.as_ref().map_or(Span::ZERO, |pause| now - pause.began)
    }

    pub fn case_of(&self, task: TaskIndex) -> Option<&Case> {
        self.cases.iter().find(|case| case.suspects.contains(&task))
    }

    fn mostly_fails(&self) -> bool {
        self.relapses >= RELAPSES
    }

    fn streak_to_brake(&self) -> usize {
        if self.mostly_fails() { LONG_STREAK } else { STREAK }
    }

    fn is_a_wave(&self, failures: u32) -> bool {
        failures >= if self.mostly_fails() { LONG_STREAK as u32 } else { WAVE }
    }

    fn is_settled(&self) -> bool {
        self.undecided.is_empty() && self.brakes.is_empty() && self.cases.is_empty() && self.pause.is_none()
    }
}

impl Job {
    pub fn is_held_by_blame(&self) -> bool {
        matches!(self.progress.held, Some(HoldCause::NeverGood(_) | HoldCause::Outage(_)))
    }

    /// Failures may still arrive, but nothing is started to explain them.
    fn is_halted(&self) -> bool {
        self.progress.canceled.is_some() || matches!(self.progress.held, Some(HoldCause::User(_)))
    }

    fn suspicion(&self, task: TaskIndex) -> Option<&Suspicion> {
        self.tasks.get(&task)?.history.suspicion.as_ref()
    }

    /// Every task but the suspects has started.
    fn is_at_its_end(&self) -> bool {
        self.progress.counts.pending == self.suspects
    }

    fn has_little_to_save(&self) -> bool {
        self.blame.last_stretch || self.progress.counts.pending + self.progress.counts.running <= LITTLE_TO_SAVE
    }
}

impl Core {
    /// Decides what can be decided, and hands out probes and second opinions. They go before all other work.
    pub(crate) fn review(&mut self) {
        if !std::mem::take(&mut self.docket.due) {
            return;
        }
        self.review_quarantines();
        for id in self.docket.jobs.iter().copied().collect::<Vec<_>>() {
            if self.jobs.active.get(&id).is_some_and(|job| !job.is_halted()) {
                self.close_short_streaks(id);
                self.fail_for_missing_image(id);
                self.pursue_cases(id);
                self.review_stall(id);
                self.send_probes(id);
            }
            self.keep_controls(id);
            if self.jobs.active.get(&id).is_none_or(|job| job.blame.is_settled() && !job.is_held_by_blame()) {
                self.docket.jobs.remove(&id);
            }
        }
    }

    pub(crate) fn restore_blame(&mut self) {
        for id in self.jobs.active.keys().copied().collect::<Vec<_>>() {
            let Some(job) = self.jobs.active.get_mut(&id).filter(|job| !job.is_gang()) else { continue };
            let counts = job.progress.counts;
            (job.blame.good, job.blame.charged) = (counts.succeeded.into(), counts.failed.into());
            let suspects = job.tasks.iter().filter_map(|(index, task)| Some((*index, task.history.suspicion.clone()?)));
            for (index, suspicion) in suspects.collect::<Vec<_>>() {
                self.restore_suspect(TaskId { job: id, index }, suspicion);
            }
            self.docket.jobs.insert(id);
        }
        let quarantined = self.nodes.listed().filter(|node| node.quarantine().is_some());
        self.docket.quarantined = quarantined.map(|node| node.record.id).collect();
    }

    fn blame_of(&mut self, id: JobId) -> Option<&mut Blame> {
        Some(&mut self.jobs.active.get_mut(&id)?.blame)
    }

    /// Every later assignment starts after this moment.
    fn horizon(&self) -> AssignmentId {
        self.counters.assignment
    }
}
