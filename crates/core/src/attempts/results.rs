//! What a node reports of its assignments.

use muster_model::{
    AssignmentId, NodeId, Outcome, Span, TaskId, TaskState,
    exit::{End, Exit, Status},
    records::{Assignment, AttemptRecord, Standing, StopCause},
};
use muster_protocol::link::ToAgent;

use super::{
    losses::Blow,
    outcomes::{failure, judge, stopped, too_late},
};
use crate::{Core, Mark};

impl Core {
    pub(crate) fn on_started(&mut self, node: NodeId, id: AssignmentId) {
        if self.assignments.on(node, id).is_some() {
            self.found_running(id);
        }
    }

    pub(crate) fn on_failing(&mut self, node: NodeId, id: AssignmentId) {
        if let Some(record) = self.assignments.on(node, id).cloned() {
            self.assignments.running_since.remove(&id);
            self.on_member_failing(&record);
        }
    }

    pub(crate) fn on_delayed(&mut self, node: NodeId, id: AssignmentId, cause: String) {
        let job = self.assignments.on(node, id).and_then(|record| self.jobs.active.get_mut(&record.task.job));
        job.into_iter().for_each(|job| job.delay = Some((id, cause.clone())));
    }

    pub(crate) fn on_released(&mut self, node: NodeId, id: AssignmentId) {
        if self.assignments.on(node, id).is_some_and(|record| record.started.is_none()) {
            self.take_back(id);
        }
    }

    /// For an assignment that is known never to have started. It leaves no attempt.
    pub(super) fn take_back(&mut self, id: AssignmentId) {
        if let Some(record) = self.close(id) {
            self.on_member_released(&record);
            self.settle_task(record.task);
        }
    }

    pub(crate) fn on_finished(&mut self, node: NodeId, id: AssignmentId, mut exit: Exit) {
        match self.assignments.on(node, id).is_some().then(|| self.close(id)).flatten() {
            Some(mut record) => {
                self.require_right(&mut record, &mut exit);
                self.conclude(&record, exit);
                self.forget_credit(record.task.job, id);
            }
            None => self.marks.hit(Mark::RepeatedResult),
        }
        self.send(node, ToAgent::Acknowledged(id));
    }

    fn conclude(&mut self, record: &Assignment, exit: Exit) {
        let task = record.task;
        let spec = self.jobs.active.get(&task.job).map(|job| &*job.header.spec);
        // A trial that ended by itself before the stop reached it keeps its own result.
        let early = self.why_stopped_early(record).filter(|_| matches!(exit.end, End::Stopped(_) | End::KeeperDied));
        let (outcome, reason) = match spec.filter(|_| self.jobs.task(task).is_some()) {
            _ if early.is_some() => (Outcome::StoppedEarly, early),
            Some(spec) if spec.gang.is_some() && !self.is_member(record) => stopped(StopCause::Gang),
            Some(spec) => judge(spec, record, &exit.end),
            None => too_late(record, &exit.end),
        };
        let may_quote = spec.is_some_and(|spec| spec.run.secrets.is_empty());
        let failure = matches!(outcome, Outcome::Failed | Outcome::TimedOut | Outcome::NodeFault)
            .then(|| failure(&exit, reason.as_deref().unwrap_or_default(), may_quote));
        let reason = failure.as_ref().map(|failure| failure.reason.clone()).or(reason);
        let elapsed = Span::millis(exit.usage.elapsed_us / 1000);
        let attempt = AttemptRecord {
            assignment: record.id,
            node: record.node,
            outcome,
            charged: false,
            status: exit.end.status(),
            reason: reason.clone(),
            started: record.started.or(Some(self.wall.earlier_by(elapsed))),
            usage: exit.usage,
            output: Some(exit.output.clone()),
        };
        if let Some(job) = self.jobs.change(task.job) {
            job.progress.started = job.progress.started.or(attempt.started);
            // A broken node's quick failures would fill the other nodes' queues with long tasks.
            if outcome == Outcome::Succeeded {
                job.last_success = self.liveness.now();
                let latest = exit.usage.elapsed_us;
                job.pace_us = Some(job.pace_us.map_or(latest, |pace| pace - pace / 8 + latest / 8));
                if let Some(node) = self.nodes.get_mut(record.node).filter(|_| job.is_single()) {
                    node.turnover.note_success(self.liveness.now(), record.resources);
                }
            }
        }
        self.record_attempt(record, attempt);
        let reason = reason.unwrap_or_default();
        match (outcome, &exit.end) {
            _ if self.is_of_a_gang(record) => {
                let error = failure.as_ref().map_or(&reason, |failure| &failure.error);
                self.on_member_ended(record, outcome, error, &exit);
            }
            (Outcome::StoppedEarly, _) => return self.end_stopped_trial(record),
            (Outcome::Succeeded, _) => {
                if record.standing == Standing::Lost || self.assignments.copies(task).any(|copy| copy.id > record.id) {
                    self.marks.hit(Mark::LateSuccessWon);
                }
                self.on_success(record.id, task, record.node);
                return self.end_task(task, TaskState::Succeeded, Some(record.number));
            }
            _ if record.standing == Standing::Lost => self.marks.hit(Mark::LateFailureIgnored),
            (Outcome::Superseded, End::Finished(Status::Code(0))) => self.marks.hit(Mark::SecondSuccessIgnored),
            (Outcome::OutOfMemory, _) => self.charge(task, record.number, record.node, &reason),
            (Outcome::Lost, _) => self.spoil(record, Blow::Keeper, &reason),
            (Outcome::Preempted, _) => self.spoil(record, Blow::Innocent, &reason),
            _ => failure.iter().for_each(|failure| self.on_failure(record, failure)),
        }
        self.store_task(task);
        self.settle_task(task);
    }

    pub(super) fn record_attempt(&mut self, record: &Assignment, attempt: AttemptRecord) {
        if let Some(task) = self.jobs.change(record.task.job).and_then(|job| job.tasks.get_mut(&record.task.index)) {
            task.attempts = task.attempts.max(record.number);
        }
        self.bill(record, &attempt);
        if self.jobs.exists(record.task.job) {
            self.gate.batch().attempts.insert((record.task, record.number), Some(attempt));
        }
    }

    /// The task gets no further attempt.
    pub(crate) fn give_up(&mut self, id: TaskId, attempt: u32, reason: &str) {
        let Some(job) = self.jobs.change(id.job) else { return };
        let Some(task) = job.tasks.get_mut(&id.index) else { return };
        task.history.last_chance = Some(attempt);
        job.progress.first_failure.get_or_insert_with(|| format!("task {}: {reason}", id.index));
    }
}
