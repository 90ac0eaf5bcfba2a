//! The second opinion: one suspect of a streak runs again on a node that works.
//!
//! If it is good there, the whole case is refunded. If it fails, a task picked at random is started there next, as a
//! control. Without that, a witness that has just broken would convict the whole queue.

use std::collections::BTreeSet;

use muster_model::{
    AssignmentId, JobId, NodeId, Span, TaskId, TaskIndex, Uptime,
    records::{Assignment, Standing, StopCause},
};

use super::{Blame, Case, Failure, LITTLE_TO_SAVE, SHORT_STREAK, Trial, failures::Evidence};
use crate::{Core, Mark, jobs::Job, nodes::Node};

/// A later control says little about the time of the opinion.
const CONTROL_WITHIN: Span = Span::seconds(10);
/// How long a job's last failures wait to see whether their neighbours fail too.
const NEIGHBOURS_WITHIN: Span = Span::seconds(8);
const MOST_OPINIONS: usize = 3;
/// One for each opinion, and one that may be a bad input itself.
const CONTROLS_OF_A_CASE: u32 = MOST_OPINIONS as u32 + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    NeedsWitness,
    Opinion { witness: NodeId, id: AssignmentId },
    Control { witness: NodeId, suspect: TaskIndex, by: Uptime, id: Option<AssignmentId> },
}

impl Stage {
    pub fn witness(self) -> Option<NodeId> {
        match self {
            Self::NeedsWitness => None,
            Self::Opinion { witness, .. } | Self::Control { witness, .. } => Some(witness),
        }
    }
}

impl Blame {
    pub(super) fn join_case(&mut self, node: Option<NodeId>, more: impl IntoIterator<Item = TaskIndex>, now: Uptime) {
        let joins = |case: &Case| case.node == node && (node.is_some() || self.last_stretch);
        match self.cases.iter().rposition(joins) {
            Some(open) => self.cases[open].suspects.extend(more),
            None => self.cases.push(Case {
                node,
                suspects: more.into_iter().collect(),
                opened: now,
                opinions_needed: 1,
                confirmed: Vec::new(),
                stage: Stage::NeedsWitness,
            }),
        }
    }

    /// A task picked at random has failed there too, so bad inputs are the less likely, and one must not convict all.
    pub(super) fn raise_the_bar(&mut self, node: NodeId) {
        for case in self.cases.iter_mut().filter(|case| case.node == Some(node)) {
            case.opinions_needed = MOST_OPINIONS.min(case.opinions_needed + 1);
        }
    }
}

impl Core {
    /// Moves the suspects of a node's trial into a case.
    pub(super) fn contest(&mut self, id: JobId, node: NodeId, case: Option<NodeId>) {
        self.contest_all(id, [node], case);
    }

    pub(super) fn contest_wave(&mut self, id: JobId) {
        let nodes = self.blame_of(id).map(|blame| blame.undecided.clone()).unwrap_or_default();
        if !nodes.is_empty() {
            self.marks.hit(Mark::WaveContested);
            self.contest_all(id, nodes, None);
        }
    }

    fn contest_all(&mut self, id: JobId, nodes: impl IntoIterator<Item = NodeId>, case: Option<NodeId>) {
        let now = self.liveness.now();
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        let mut suspects = Vec::new();
        for node in nodes {
            job.blame.undecided.remove(&node);
            let trial = job.blame.trials.entry(node).or_default();
            suspects.extend(trial.suspects.drain(..).map(|(index, _)| index));
        }
        for index in &suspects {
            let suspicion = job.tasks.get_mut(index).and_then(|task| task.history.suspicion.as_mut());
            suspicion.into_iter().for_each(|suspicion| suspicion.contested = true);
        }
        if !suspects.is_empty() {
            job.blame.join_case(case, suspects.iter().copied(), now);
        }
        suspects.into_iter().for_each(|index| self.store_task(TaskId { job: id, index }));
    }

    /// At a job's end no later attempt will speak for a node.
    pub(super) fn close_short_streaks(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.is_at_its_end()) else { return };
        if job.blame.is_a_wave(job.blame.wave.failures) {
            return self.contest_wave(id);
        }
        for node in job.blame.undecided.clone() {
            let running = self.running_on(id, node);
            let now = self.liveness.now();
            let Some(blame) = self.blame_of(id) else { return };
            let trial = blame.trials.entry(node).or_default();
            let (failures, was_good) = (trial.suspects.len(), trial.last_good.is_some());
            let is_recent = trial.last_failure.is_some_and(|failed| now - failed < NEIGHBOURS_WITHIN);
            if !was_good && failures + running >= SHORT_STREAK && running > 0 && is_recent {
                continue;
            }
            if !was_good && failures >= SHORT_STREAK {
                self.marks.hit(Mark::ShortStreakContested);
                self.brake(id, node, failures as u32);
                continue;
            }
            trial.streak.clear();
            let suspects = std::mem::take(&mut trial.suspects);
            blame.undecided.remove(&node);
            blame.wave.failures = 0;
            suspects.into_iter().for_each(|(index, _)| self.convict(TaskId { job: id, index }));
        }
    }

    fn running_on(&self, id: JobId, node: NodeId) -> usize {
        let records = self.nodes.get(node).into_iter().flat_map(|node| self.assignments.of_node(node));
        records.filter(|it| it.task.job == id && it.is_running()).count()
    }

    pub(super) fn pursue_cases(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get_mut(&id).filter(|job| !job.blame.cases.is_empty()) else { return };
        let mut cases = std::mem::take(&mut job.blame.cases);
        for case in &mut cases {
            case.suspects.retain(|index| job.suspicion(*index).is_some());
        }
        cases.retain(|case| !case.suspects.is_empty());
        let mut busy: BTreeSet<_> = cases.iter().filter_map(|case| case.stage.witness()).collect();
        let mut witnesses = None;
        let mut decided = Vec::new();
        for (number, case) in cases.iter_mut().enumerate() {
            if self.follow_up(id, case) {
                decided.push(number);
            } else if case.stage == Stage::NeedsWitness {
                let witnesses = witnesses.get_or_insert_with(|| self.witnesses(id));
                witnesses.retain(|(node, _)| !busy.contains(node));
                self.ask_opinion(id, case, witnesses);
                busy.extend(case.stage.witness());
            }
        }
        let decided: Vec<_> = decided.into_iter().rev().map(|number| cases.remove(number)).collect();
        self.blame_of(id).into_iter().for_each(|blame| blame.cases = std::mem::take(&mut cases));
        decided.into_iter().for_each(|case| self.convict_case(id, case));
    }

    /// A witness hears one case at a time, and short tasks could all end meanwhile. Many suspects with no control left
    /// would look like an outage. Tasks are kept back only while a case is being heard, so they never wait for nothing.
    pub(super) fn keep_controls(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        let is_needed =
            job.suspects > LITTLE_TO_SAVE && job.blame.cases.iter().any(|case| case.stage.witness().is_some());
        let kept = if is_needed { job.blame.cases.len() as u32 * CONTROLS_OF_A_CASE } else { 0 };
        if std::mem::replace(&mut job.blame.controls_kept, kept) != kept {
            self.update_queue(id);
        }
    }

    /// Returns whether the case is lost for want of a control.
    fn follow_up(&mut self, id: JobId, case: &mut Case) -> bool {
        match case.stage {
            Stage::NeedsWitness => {}
            Stage::Opinion { id: out, .. } | Stage::Control { id: Some(out), .. } if self.is_out(out) => {}
            Stage::Opinion { .. } => case.stage = Stage::NeedsWitness,
            Stage::Control { witness, suspect, by, .. } => {
                let Some(job) = self.jobs.active.get(&id) else { return false };
                let has_no_control = job.fresh() == 0;
                if has_no_control && job.has_little_to_save() {
                    return true;
                }
                let is_usable = self.nodes.get(witness).is_some_and(Node::takes_work);
                if has_no_control || !is_usable || self.liveness.now() > by {
                    self.void(id, case);
                } else {
                    case.stage = Stage::Control { witness, suspect, by, id: self.send_control(id, witness) };
                }
            }
        }
        false
    }

    /// Whether a result is still to be expected. A trial that is being stopped early may yet report its own.
    pub(super) fn is_out(&self, id: AssignmentId) -> bool {
        let counts = |record: &Assignment| matches!(record.stop, None | Some(StopCause::Early(_)));
        self.assignments.get(id).is_some_and(|record| record.standing == Standing::Held && counts(record))
    }

    /// The nodes that may give an opinion, each on the cases that were opened by a certain time.
    pub(super) fn witnesses(&self, id: JobId) -> Vec<(NodeId, Uptime)> {
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.progress.held.is_none()) else { return Vec::new() };
        let sound = self.candidates(job).filter(|node| node.takes_work() && !job.shuns(node));
        let with_time = |node: &Node| Some((node.record.id, job.vouches_until(job.blame.trials.get(&node.record.id))?));
        sound.filter_map(with_time).collect()
    }

    fn ask_opinion(&mut self, id: JobId, case: &mut Case, witnesses: &[(NodeId, Uptime)]) {
        let Some(job) = self.jobs.active.get(&id).filter(|_| !witnesses.is_empty()) else { return };
        // The newest is most likely a probe, and so no neighbour of a bad input.
        let unheard = |index: &&TaskIndex| !case.confirmed.contains(index) && job.is_suspect(**index);
        let Some(&index) = case.suspects.iter().rev().find(unheard) else { return };
        let accused = job.suspicion(index).map(|suspicion| suspicion.node);
        let able = || witnesses.iter().filter(|(_, until)| case.opened <= *until).map(|(node, _)| *node);
        for witness in able().filter(|node| Some(*node) != accused).chain(able().filter(|node| Some(*node) == accused))
        {
            if let Some(out) = self.assign_for_blame(TaskId { job: id, index }, witness) {
                self.marks.hit(Mark::SecondOpinion);
                case.stage = Stage::Opinion { witness, id: out };
                return;
            }
        }
    }

    /// Returns whether the attempt was an opinion. A control that fails is also an ordinary failure.
    pub(super) fn on_failed_opinion(&mut self, record: &Assignment) -> bool {
        let by = self.liveness.now() + CONTROL_WITHIN;
        let Some(blame) = self.blame_of(record.task.job) else { return false };
        let (witness, suspect) = (record.node, record.task.index);
        match blame.cases.iter_mut().find(|case| case.stage.witness() == Some(witness)).map(|case| &mut case.stage) {
            Some(stage) if *stage == (Stage::Opinion { witness, id: record.id }) => {
                *stage = Stage::Control { witness, suspect, by, id: None };
                return true;
            }
            Some(Stage::Control { id, .. }) if *id == Some(record.id) => {
                self.void_opinions_on(record.task.job, witness)
            }
            _ => {}
        }
        false
    }

    pub(super) fn void_opinions_on(&mut self, id: JobId, node: NodeId) {
        let Some(blame) = self.blame_of(id) else { return };
        if let Some(number) = blame.cases.iter().position(|case| case.stage.witness() == Some(node)) {
            let mut case = blame.cases.remove(number);
            self.void(id, &mut case);
            if let Some(blame) = self.blame_of(id) {
                blame.cases.insert(number, case);
            }
        }
    }

    fn void(&mut self, id: JobId, case: &mut Case) {
        self.marks.hit(Mark::OpinionVoided);
        if let (Some(witness), Some(blame)) = (case.stage.witness(), self.blame_of(id)) {
            blame.trials.entry(witness).or_default().discredited = true;
        }
        case.stage = Stage::NeedsWitness;
    }

    pub(super) fn on_good_in_case(&mut self, good: AssignmentId, task: TaskId) {
        let Some(job) = self.jobs.active.get_mut(&task.job) else { return };
        let is_suspect = job.suspicion(task.index).is_some();
        let cases = &mut job.blame.cases;
        if is_suspect {
            let number = cases.iter().position(|case| case.suspects.contains(&task.index));
            return match number.map(|number| cases.remove(number)) {
                Some(mut case) => {
                    case.confirmed.retain(|index| *index != task.index);
                    self.refund_case(task.job, case)
                }
                None => self.acquit(task),
            };
        }
        for (number, case) in cases.iter_mut().enumerate() {
            if let Stage::Control { suspect, id: Some(control), .. } = case.stage
                && control == good
            {
                case.confirmed.push(suspect);
                case.stage = Stage::NeedsWitness;
                let all_heard = case.suspects.iter().all(|index| case.confirmed.contains(index));
                if all_heard || case.confirmed.len() >= case.opinions_needed {
                    let case = cases.remove(number);
                    self.convict_case(task.job, case);
                }
                return;
            }
        }
    }

    fn refund_case(&mut self, id: JobId, case: Case) {
        self.marks.hit(Mark::CaseRefunded);
        let reason = case.suspects.last().and_then(|index| self.jobs.active.get(&id)?.suspicion(*index));
        let reason = reason.map(|suspicion| suspicion.reason.clone()).unwrap_or_default();
        for index in case.suspects {
            let task = TaskId { job: id, index };
            if case.confirmed.contains(&index) { self.convict(task) } else { self.acquit(task) }
        }
        if let Some(node) = case.node {
            let error = self.blame_of(id).and_then(|blame| blame.last_error.clone()).unwrap_or_default();
            self.accuse(id, node, &Failure { reason, error, ran_for: Span::ZERO, evidence: Evidence::None });
        }
    }

    /// The streak is explained, so the brake goes too, unless tasks picked at random have failed as well.
    pub(super) fn convict_case(&mut self, id: JobId, case: Case) {
        self.marks.hit(Mark::CaseConvicted);
        case.suspects.into_iter().for_each(|index| self.convict(TaskId { job: id, index }));
        let (Some(node), Some(blame)) = (case.node, self.blame_of(id)) else { return };
        blame.trials.entry(node).or_default().streak.clear();
        match blame.brakes.get_mut(&node) {
            Some(brake) if brake.accused || brake.failed_probes > 0 => brake.failures = 0,
            _ => self.lift_brake(id, node),
        }
    }
}

impl Job {
    /// While there is work, a witness must have been seen to work since the case was opened. At the end there is
    /// nothing left to prove that with, and any node will do that has not shown the same trouble.
    fn vouches_until(&self, trial: Option<&Trial>) -> Option<Uptime> {
        let whenever = Uptime(u64::MAX);
        match trial {
            Some(Trial { discredited: true, .. }) => None,
            Some(Trial { last_good: Some((_, seen)), streak, .. }) if self.fresh() > 0 => {
                streak.is_empty().then_some(*seen)
            }
            _ if self.fresh() > 0 => None,
            Some(Trial { last_good: Some(_), streak, .. }) => (streak.len() < SHORT_STREAK).then_some(whenever),
            Some(Trial { last_failure: Some(_), .. }) => None,
            Some(_) | None => Some(whenever),
        }
    }
}
