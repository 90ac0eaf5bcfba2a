//! What becomes of each member. The first that goes wrong stops the others.

use muster_model::{
    EndsWith, JobId, Outcome, TaskId, TaskIndex,
    exit::{End, Exit, Finding},
    gangs::{Excuse, ExcuseKind, Fate, GangStart},
    records::{Assignment, Contact, Intent, StopCause},
};

use crate::{Core, Mark, attempts::Blow, jobs::Job};

impl Core {
    pub(crate) fn is_of_a_gang(&self, record: &Assignment) -> bool {
        self.gangs.open.contains_key(&record.task.job)
    }

    /// Whether its gang's present start is waiting for its result.
    pub(crate) fn is_member(&self, record: &Assignment) -> bool {
        let start = self.jobs.active.get(&record.task.job).and_then(Job::gang_start);
        let member = start.and_then(|start| start.members.get(record.task.index.0 as usize));
        member.is_some_and(|member| member.assignment == record.id && member.fate == Fate::Out)
    }

    /// Results wait for checks and for output, so they do not come in the order of the failures.
    pub(crate) fn on_member_failing(&mut self, record: &Assignment) {
        if let Some(start) = self.start_of(record).filter(|_| record.stop.is_none()) {
            start.first_to_fail.get_or_insert(record.task.index.0);
        }
    }

    /// The attempt is on record, with this outcome and reason.
    pub(crate) fn on_member_ended(&mut self, record: &Assignment, outcome: Outcome, reason: &str, exit: &Exit) {
        let Some(job) = self.jobs.active.get(&record.task.job).filter(|_| self.is_member(record)) else { return };
        let is_doubted = self.nodes.get(record.node).is_some_and(|node| node.record.doubt.is_some());
        let has_better = || self.candidates(job).filter(|node| node.record.doubt.is_none()).count() >= job.size();
        let excuse = match (&exit.finding, &exit.end) {
            _ if outcome == Outcome::Succeeded => None,
            (Some(Finding::Gpu(cause)), _) => Some((ExcuseKind::Death, cause.as_str())),
            (_, End::KeeperDied) => Some((ExcuseKind::Death, "its keeper process was killed")),
            (Some(Finding::Check(cause) | Finding::Mount(cause)), _) | (_, End::NodeFault(cause)) => {
                Some((ExcuseKind::Fault, cause.as_str()))
            }
            // Until they have worked, a job's paths and image are its own mistake.
            (Some(Finding::Path(cause)), _) | (_, End::NoImage(cause)) if job.progress.was_good => {
                Some((ExcuseKind::Fault, cause.as_str()))
            }
            _ if outcome == Outcome::Preempted => Some((ExcuseKind::Innocent, reason)),
            _ if outcome.is_own_failure() && is_doubted && has_better() => {
                Some((ExcuseKind::Fault, "its node has been failing other tasks too"))
            }
            _ => None,
        };
        if let Some(Finding::Mount(cause)) = &exit.finding {
            self.repair(record.node, cause);
        }
        let fate = match outcome {
            Outcome::Succeeded => {
                self.note_good_on(record.node, record.id);
                Fate::Succeeded
            }
            _ if outcome.is_own_failure() => {
                self.on_member_failing(record);
                Fate::Failed(reason.to_owned())
            }
            _ => Fate::Cut,
        };
        self.excuse_if_away(record);
        self.seal_fate(record, fate, excuse);
    }

    pub(crate) fn on_member_lost(&mut self, record: &Assignment, blow: Blow, reason: &str) {
        let kind = if matches!(blow, Blow::Node) { ExcuseKind::Death } else { ExcuseKind::Innocent };
        self.seal_fate(record, Fate::Cut, Some((kind, reason)));
    }

    pub(crate) fn on_member_released(&mut self, record: &Assignment) {
        let excuse =
            record.stop.is_none().then_some((ExcuseKind::Innocent, "its node gave it back without starting it"));
        self.seal_fate(record, Fate::NeverStarted, excuse);
    }

    /// The others are stopped at the same moment, so that all of them get the time to save.
    pub(crate) fn on_member_stopped(&mut self, record: &Assignment, cause: StopCause) {
        let reason = match cause {
            StopCause::Notice => "its machine is about to be taken away",
            StopCause::NodeRemoved => "its node was removed",
            StopCause::Preempted => "a job of a higher priority needed its room",
            _ => return,
        };
        self.excuse(record, ExcuseKind::Innocent, reason);
    }

    /// What cuts a node off from the server may well have cut it off from its gang.
    pub(crate) fn excuse_gangs_with_a_node_away(&mut self) {
        let jobs = self.gangs.open.keys().filter_map(|id| self.jobs.active.get(id)).filter(|job| job.is_collapsing());
        let starts = jobs.filter_map(Job::gang_start).filter(|start| start.excuse.is_none());
        let members = starts.flat_map(|start| &start.members).filter_map(|it| self.assignments.get(it.assignment));
        members.cloned().collect::<Vec<_>>().iter().for_each(|record| self.excuse_if_away(record));
    }

    fn excuse_if_away(&mut self, record: &Assignment) {
        let Some(node) = self.nodes.get(record.node).map(|node| &node.record) else { return };
        if node.contact != Contact::Connected {
            self.marks.hit(Mark::GangExcusedByCut);
            self.excuse(record, ExcuseKind::Fault, "its node was unreachable");
        } else if node.intent == Intent::Noticed {
            self.on_member_stopped(record, StopCause::Notice);
        }
    }

    /// Stops what is left of a start that is over, and judges it once every fate is known.
    pub(crate) fn settle_gang(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.is_gang()) else { return };
        self.gangs.due = true;
        let is_over = job.is_collapsing() || job.has_its_leaders_success();
        let start = job.gang_start();
        // Its result is on its way, and must not be taken for a stop.
        let first = start.and_then(|start| start.members.get(start.first_to_fail? as usize)).map(|it| it.assignment);
        let is_open = start.is_some_and(|start| start.members.iter().any(|member| member.fate == Fate::Out));
        if is_over {
            let others = self.assignments.of_job(id).into_iter().filter(|other| Some(*other) != first || !is_open);
            others.for_each(|other| self.stop(other, StopCause::Gang));
        }
        if !is_open {
            self.judge_gang(id);
        }
    }

    fn seal_fate(&mut self, record: &Assignment, fate: Fate, excuse: Option<(ExcuseKind, &str)>) {
        if let Some((kind, reason)) = excuse {
            self.excuse(record, kind, reason);
        }
        if let Some(start) = self.start_of(record) {
            start.members[record.task.index.0 as usize].fate = fate;
        }
    }

    fn excuse(&mut self, record: &Assignment, kind: ExcuseKind, reason: &str) {
        let Some(start) = self.start_of(record) else { return };
        let rank = record.task.index.0;
        let is_stronger = |known: &Excuse| kind > known.kind || (known.rank == rank && known.kind == ExcuseKind::Fault);
        if start.excuse.as_ref().is_none_or(is_stronger) {
            start.excuse = Some(Excuse { rank, kind, reason: reason.to_owned() });
        }
    }

    pub(super) fn start_of(&mut self, record: &Assignment) -> Option<&mut GangStart> {
        self.is_member(record).then_some(())?;
        self.jobs.change(record.task.job)?.gang_mut().start.as_mut()
    }
}

impl Job {
    pub(super) fn has_its_leaders_success(&self) -> bool {
        let leader = self.gang_start().and_then(|start| start.members.first());
        self.header.spec.gang == Some(EndsWith::Leader) && leader.is_some_and(|it| it.fate == Fate::Succeeded)
    }

    pub(super) fn member_tasks(&self) -> impl Iterator<Item = TaskId> + use<> {
        let job = self.header.id;
        (0..self.size() as u32).map(move |rank| TaskId { job, index: TaskIndex(rank) })
    }
}
