//! What one task waits for.

use muster_model::{
    LostAfter, OnNodeFault, TaskId, counted,
    records::{Assignment, Contact, Standing, Suspicion},
};
use muster_protocol::api::Why;

use crate::{Core, blame::Stage, jobs::Job};

impl Core {
    /// `None` for a task that has ended, or does not exist.
    pub fn why_task(&self, id: TaskId) -> Option<Why> {
        let job = self.jobs.active.get(&id.job)?;
        let position = job.header.spec.indexes.position_of(id.index)?;
        let task = job.tasks.get(&id.index);
        let is_untouched = position >= job.progress.handed_out && !job.progress.picked.contains(&position);
        if task.is_none() && (!is_untouched || job.progress.canceled.is_some()) {
            return None;
        }
        let mut why = Why::default();
        let copy = self.assignments.copies(id).filter(|copy| copy.standing != Standing::Lost).last();
        let suspicion = task.and_then(|task| task.history.suspicion.as_ref());
        why.summary = match (copy, suspicion) {
            (Some(copy), _) => format!("{id} {}", self.whereabouts(job, copy)),
            (None, Some(suspicion)) => {
                why.next.push(self.next_for_suspect(job, id, suspicion));
                let (node, reason) = (self.name_of(suspicion.node), &suspicion.reason);
                format!("{id} is pending: it failed on node {node:?} ({reason}), and the node may be at fault")
            }
            (None, None) => format!("{id} is pending: {}", self.why_waiting(job)),
        };
        if is_untouched && position > job.progress.handed_out {
            why.evidence
                .push(format!("{} ahead of it in its job", counted(position - job.progress.handed_out, "task")));
        }
        if let Some(task) = task.filter(|task| task.attempts > 0) {
            let (attempts, charged) = (counted(task.attempts, "attempt"), task.history.charged);
            why.evidence
                .push(format!("{attempts} so far, {charged} charged to it; retries: {}", job.header.spec.retries));
        }
        if job.blame.is_paused() || job.progress.held.is_some() {
            why.next.push(format!("muster why {}", id.job));
        }
        Some(why)
    }

    fn why_waiting(&self, job: &Job) -> String {
        let is_stopped = job.progress.held.is_some() || job.blame.is_paused() || !job.progress.waiting_for.is_empty();
        match job.header.spec.max_parallel {
            _ if job.is_gang() => {
                self.job_reason(job.header.id).unwrap_or_else(|| "waiting for the rest of its gang".into())
            }
            _ if is_stopped => {
                format!("its job is {}: {}", job.progress.state, self.job_reason(job.header.id).unwrap_or_default())
            }
            Some(most) if job.out() >= most => format!("max_parallel lets only {} run at once", counted(most, "task")),
            _ => self.why_unplaced(job),
        }
    }

    fn whereabouts(&self, job: &Job, copy: &Assignment) -> String {
        let name = self.name_of(copy.node);
        let is_heard = self.nodes.get(copy.node).is_some_and(|node| node.record.contact == Contact::Connected);
        let state = if copy.is_running() { "running" } else { "pending" };
        match self.why_delayed(job) {
            _ if !is_heard || copy.standing == Standing::Stranded => {
                format!("is {state} on node {name:?}, which is silent; {}", self.prospect(job, copy))
            }
            _ if let Some(reason) = self.why_stopped_early(copy) => format!("is being {reason}"),
            _ if copy.stop.is_some() => format!("is being stopped on node {name:?}"),
            _ if let Some((_, hindrance)) = self.why_unstored(job).filter(|(id, _)| *id == copy.id) => {
                format!("has done its work, but {hindrance}")
            }
            _ if copy.is_running() => format!("is running on node {name:?}, as attempt {}", copy.number),
            Some(delay) => format!("is pending: {delay}"),
            None => format!("is pending: it is queued on node {name:?}, and starts as soon as a slot is free there"),
        }
    }

    /// What becomes of an assignment if its node stays silent.
    fn prospect(&self, job: &Job, copy: &Assignment) -> String {
        if self.patience_with(copy) == LostAfter::Never {
            let name = self.name_of(copy.node);
            format!("its lost_after is never, so it waits; if the node is gone for good: muster node remove {name}")
        } else if copy.stop.is_none() && job.header.spec.on_node_fault == OnNodeFault::Rerun {
            "it runs elsewhere once lost_after has passed".to_owned()
        } else {
            "it is given up once lost_after has passed".to_owned()
        }
    }

    fn next_for_suspect(&self, job: &Job, id: TaskId, suspicion: &Suspicion) -> String {
        let Some(case) = job.blame.case_of(id.index) else {
            let node = self.name_of(suspicion.node);
            return format!("it is charged once a later task works on {node:?}, or when the job has no more to start");
        };
        let size = counted(case.suspects.len() as u32, "failure");
        match case.stage {
            Stage::NeedsWitness => format!("it is one of {size} in a row; one of them runs again once a node works"),
            Stage::Opinion { witness, .. } | Stage::Control { witness, .. } => {
                format!("it is one of {size} in a row, and node {:?} is giving a second opinion", self.name_of(witness))
            }
        }
    }
}
