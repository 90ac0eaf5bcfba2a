//! Charging a suspect, or letting it go.

use muster_model::{
    JobId, NodeId, TaskId,
    records::{Suspicion, Verdict},
};

use super::Blame;
use crate::Core;

impl Core {
    /// The attempt uses up one of the task's `retries`. The caller stores and settles the task.
    pub(crate) fn charge(&mut self, id: TaskId, attempt: u32, node: NodeId, reason: &str) {
        let Some(job) = self.jobs.change(id.job) else { return };
        let Some(task) = job.tasks.get_mut(&id.index) else { return };
        job.blame.charged += 1;
        task.history.charged += 1;
        task.history.avoid = Some(node);
        task.history.suspicion = None;
        if task.history.charged > job.header.spec.retries {
            self.give_up(id, attempt, reason);
        }
        self.pass_verdict(id, attempt, Verdict::Charged);
    }

    pub(super) fn refund_attempt(&mut self, id: TaskId, attempt: u32, reason: String) {
        self.pass_verdict(id, attempt, Verdict::Refunded(reason));
    }

    /// A suspect pays once, however often blame has run it.
    pub(super) fn convict(&mut self, id: TaskId) {
        let Some(Suspicion { node, attempts, reason, .. }) = self.take_suspicion(id) else { return };
        if let Some(attempt) = attempts.last() {
            let node = self.jobs.task(id).and_then(|task| task.history.avoid).unwrap_or(node);
            self.charge(id, *attempt, node, &reason);
        }
        self.store_task(id);
        self.settle_task(id);
    }

    pub(super) fn acquit(&mut self, id: TaskId) {
        let Some(Suspicion { attempts, reason, .. }) = self.take_suspicion(id) else { return };
        let reason = format!("{reason}, in a streak of failures that a second opinion put down to the node");
        attempts.into_iter().for_each(|attempt| self.refund_attempt(id, attempt, reason.clone()));
        self.store_task(id);
        self.settle_task(id);
    }

    /// For a job that is canceled. A failure that nothing contests stands.
    pub(crate) fn close_blame(&mut self, id: JobId, convict_all: bool) {
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        job.blame = Blame::default();
        let suspects = job.tasks.iter().filter_map(|(index, task)| Some((*index, task.history.suspicion.as_ref()?)));
        let suspects: Vec<_> = suspects.map(|(index, it)| (TaskId { job: id, index }, it.contested)).collect();
        for (task, contested) in suspects {
            if convict_all || !contested {
                self.convict(task);
            } else {
                self.take_suspicion(task);
                self.store_task(task);
                self.settle_task(task);
            }
        }
    }

    fn take_suspicion(&mut self, id: TaskId) -> Option<Suspicion> {
        self.jobs.change(id.job)?.tasks.get_mut(&id.index)?.history.suspicion.take()
    }

    pub(crate) fn pass_verdict(&mut self, id: TaskId, number: u32, verdict: Verdict) {
        let batch = self.gate.batch();
        match batch.attempts.get_mut(&(id, number)) {
            Some(Some(attempt)) => attempt.accept(verdict),
            _ => drop(batch.verdicts.insert((id, number), verdict)),
        }
    }
}
