//! Which archive is a task's checkpoint, and who may replace it.
//!
//! **Invariant:** an attempt replaces the checkpoint of a later one only if the task has been given back to it.

use muster_model::{
    AssignmentId, Size, TaskId, TaskIndex,
    checkpoints::{Archive, Checkpoint, Proposal},
    data::Location,
    records::{Assignment, Standing, StopCause},
};
use muster_protocol::checkpoints::{Part, Terms};

use crate::{Core, Rejection, jobs::Job};

impl Job {
    /// The checkpoints that an attempt of this task starts from.
    pub fn checkpoints_for(&self, index: TaskIndex) -> impl Iterator<Item = (TaskIndex, &Checkpoint)> {
        let sources = if self.is_gang() { TaskIndex(0)..=TaskIndex(u32::MAX) } else { index..=index };
        self.tasks.range(sources).filter_map(|(index, task)| Some((*index, task.checkpoint.as_deref()?)))
    }
}

impl Core {
    /// `None` if the assignment may not save. `limit` is for those that the server keeps.
    pub fn checkpoint_terms(&self, id: AssignmentId, limit: Size) -> Option<Terms> {
        let record = self.assignments.get(id).filter(|record| self.may_save(record))?;
        let prefix = self.prefix_of(record.task);
        let current = self.jobs.task(record.task)?.checkpoint.as_ref().map(|checkpoint| checkpoint.archive);
        let limit = prefix.is_none().then_some(limit);
        Some(Terms { task: record.task, attempt: record.number, prefix, limit, current })
    }

    pub fn checkpoint_parts(&self, id: AssignmentId) -> Option<Vec<Part>> {
        let task = self.assignments.get(id).map(|record| record.task).filter(|task| self.jobs.task(*task).is_some())?;
        let parts = self.jobs.active.get(&task.job)?.checkpoints_for(task.index);
        Some(parts.map(|(index, checkpoint)| Part { index, checkpoint: checkpoint.clone() }).collect())
    }

    pub fn checkpoint_part(&self, id: AssignmentId, index: TaskIndex) -> Option<Archive> {
        let record = self.assignments.get(id).filter(|it| it.task.index == index || self.is_of_a_gang(it))?;
        Some(self.jobs.task(TaskId { index, ..record.task })?.checkpoint.as_ref()?.archive)
    }

    pub fn is_assignment_open(&self, id: AssignmentId) -> bool {
        self.assignments.get(id).is_some()
    }

    pub(crate) fn accept_checkpoint(&mut self, id: AssignmentId, proposal: Proposal) -> Result<(), Rejection> {
        let unwanted = || Rejection::NotFound(format!("assignment {id} may save no checkpoint"));
        let record = self.assignments.get(id).filter(|record| self.may_save(record)).ok_or_else(unwanted)?;
        let (id, attempt) = (record.task, record.number);
        let checkpoint =
            Checkpoint { archive: proposal.archive, attempt, saved: self.wall, prefix: self.prefix_of(id) };
        let task = self.jobs.active.get_mut(&id.job).and_then(|job| job.tasks.get_mut(&id.index));
        let current = &mut task.ok_or_else(unwanted)?.checkpoint;
        if current.as_ref().map(|current| current.archive.id) != proposal.replaces {
            return Err(Rejection::Conflict("the task has another checkpoint by now".to_owned()));
        }
        *current = Some(Box::new(checkpoint));
        self.store_task(id);
        self.on_checkpointed(id);
        Ok(())
    }

    pub(crate) fn note_checkpoint_trouble(&mut self, id: AssignmentId, cause: &str) {
        if let Some(Assignment { task, node, .. }) = self.assignments.get(id) {
            let message = format!("{task} on node {:?}: {cause}", self.name_of(*node));
            self.job_event(task.job, "checkpoint_failed", message);
        }
    }

    fn may_save(&self, record: &Assignment) -> bool {
        let Some(task) = self.jobs.task(record.task) else { return false };
        // A trial that is stopped early counts as a success, and has no next attempt.
        let is_superseded = |it: &Assignment| matches!(it.stop, Some(StopCause::Superseded | StopCause::Early(_)));
        if self.is_of_a_gang(record) {
            return self.is_member(record);
        }
        let is_in_charge = |copy: &Assignment| copy.standing == Standing::Held && !is_superseded(copy);
        // Otherwise an attempt that outlived a cut, and its stand-in, could never save again.
        let has_task_back = || self.assignments.copies(record.task).all(|it| is_in_charge(it) == (it.id == record.id));
        !is_superseded(record)
            && (task.checkpoint.as_ref().is_none_or(|newest| newest.attempt <= record.number) || has_task_back())
    }

    /// The cluster's tag keeps clusters apart that share a bucket.
    fn prefix_of(&self, task: TaskId) -> Option<Location> {
        let to = self.jobs.active.get(&task.job)?.header.spec.run.checkpoint_to.as_ref()?;
        to.join(&format!("{}-{}/{}/", self.config.tag, task.job, task.index)).ok()
    }
}
