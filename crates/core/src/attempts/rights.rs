//! The right to write a task's outputs to its `output_to`.
//!
//! **Invariant:** one assignment of a task holds it at a time, and only the holder's success counts. It passes on only
//! from a holder that has ended or is lost, and never returns to one that has had it.

use muster_model::{
    AssignmentId, NodeId,
    exit::{End, Exit, Status},
    records::{Assignment, Intent, Right, Standing, StopCause},
};
use muster_protocol::link::{Claim, Grant, ToAgent};

use crate::{Core, Mark, jobs::Job};

impl Core {
    /// A claim that must wait gets no answer. The agent repeats it.
    pub(crate) fn on_claim(&mut self, node: NodeId, Claim { id, ask, hindrance }: Claim) {
        let Some(record) = self.assignments.on(node, id).filter(|record| self.may_publish(record)) else {
            self.marks.hit(Mark::RightDenied);
            return self.send(node, ToAgent::Denied(id));
        };
        let (task, standing, right) = (record.task, record.standing, record.right);
        if standing == Standing::Stranded {
            return;
        }
        self.found_started(id);
        self.assignments.running_since.remove(&id);
        if let Some(job) = self.jobs.active.get_mut(&task.job) {
            let of_another = job.unstored.take().filter(|(other, _)| *other != id);
            job.unstored = hindrance.map(|cause| (id, cause)).or(of_another);
        }

        let Some(ask) = ask else { return };
        if right.is_none() {
            let holder = self.assignments.copies(task).find(|copy| copy.right == Some(Right::Held));
            match holder.map(|holder| (holder.id, holder.standing)) {
                Some((holder, Standing::Lost)) => {
                    self.marks.hit(Mark::RightPassedOn);
                    self.amend(holder, |record| record.right = Some(Right::Forfeited));
                    self.stop(holder, StopCause::Superseded);
                }
                Some(_) => return,
                None => {}
            }
            self.amend(id, |record| record.right = Some(Right::Held));
        }
        // No assignment is lost sooner than this after its node's last word.
        let lease = self.liveness.timers().allowance();
        self.send(node, ToAgent::Granted(Grant { id, ask, lease }));
    }

    /// A younger copy, or one on a machine that is being taken away, may still be the first to succeed.
    fn may_publish(&self, record: &Assignment) -> bool {
        let is_open = self.jobs.task(record.task).is_some()
            && self.jobs.active.get(&record.task.job).is_some_and(|job| job.progress.canceled.is_none());
        let is_removed = self.nodes.get(record.node).is_none_or(|it| matches!(it.record.intent, Intent::Removing(_)));
        let is_open = is_open && (!self.is_of_a_gang(record) || self.is_member(record));
        is_open && !is_removed && record.stop != Some(StopCause::Canceled) && record.right != Some(Right::Forfeited)
    }

    /// Turns a success into a stop if another attempt's outputs may lie in the place of its own.
    pub(super) fn require_right(&mut self, record: &mut Assignment, exit: &mut Exit) {
        let Some(run) = self.jobs.active.get(&record.task.job).map(|job| &job.header.spec.run) else { return };
        if let End::Finished(Status::Code(code)) = exit.end
            && run.output_to.is_some()
            && run.ok_codes.contains(&code)
            && record.right != Some(Right::Held)
        {
            exit.end = End::Stopped(Status::Code(code));
            record.stop.get_or_insert(StopCause::Superseded);
        }
    }

    pub(crate) fn why_unstored(&self, job: &Job) -> Option<(AssignmentId, String)> {
        let (id, cause) = job.unstored.as_ref()?;
        let record = self.assignments.get(*id).filter(|record| record.is_running())?;
        let (name, index) = (&self.nodes.get(record.node)?.record.name, record.task.index);
        Some((*id, format!("node {name:?} cannot store the outputs of task {index} yet: {cause}")))
    }
}
