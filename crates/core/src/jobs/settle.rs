//! What follows from a change to a task or a job.

use muster_model::{
    JobId, JobState, TaskId, TaskState, counted,
    records::{CancelCause, EndedJob, Standing, StopCause, TaskEnd, TaskHistory, TaskRecord},
};
use muster_protocol::link::ToAgent;

use super::{Job, Whereabouts};
use crate::{Core, Mark, ended_reason};

impl Core {
    /// Queues the task, ends it, or leaves it with its nodes. A task that can still succeed somewhere is not ended.
    pub(crate) fn settle_task(&mut self, id: TaskId) {
        let Some(job) = self.jobs.change(id.job) else { return };
        let Some(task) = job.tasks.get(&id.index) else { return };
        let live = self.assignments.copies(id).filter(|copy| copy.standing != Standing::Lost);
        let whereabouts = match live.map(|copy| copy.started.is_some()).max() {
            Some(true) => Whereabouts::Running,
            Some(false) => Whereabouts::Assigned,
            None => match (task.history.last_chance, task.attempts) {
                (_, attempts) if job.is_gang() => Whereabouts::Waiting(attempts),
                (Some(attempt), _) => return self.end_task(id, TaskState::Failed, Some(attempt)),
                (None, attempts) if job.progress.canceled.is_some() => {
                    return self.end_task(id, TaskState::Canceled, (attempts > 0).then_some(attempts));
                }
                (None, _) if task.history.suspicion.is_some() => Whereabouts::Suspect,
                (None, attempts) => Whereabouts::Waiting(attempts),
            },
        };
        job.move_task(id, whereabouts);
        if whereabouts == Whereabouts::Running {
            job.progress.started.get_or_insert(self.wall);
        }
    }

    pub(crate) fn store_task(&mut self, id: TaskId) {
        if let Some(task) = self.jobs.task(id) {
            let (history, checkpoint) = (task.history.clone(), task.checkpoint.clone());
            let record = TaskRecord { id, attempts: task.attempts, history, end: None, checkpoint };
            self.gate.batch().tasks.insert(id, record);
        }
    }

    /// **Invariant:** this is the only place that gives a task its result, and it takes the task out of memory. So no
    /// task has two.
    pub(crate) fn end_task(&mut self, id: TaskId, state: TaskState, attempt: Option<u32>) {
        let Some(job) = self.jobs.change(id.job) else { return };
        job.move_task(id, Whereabouts::Assigned);
        let Some(task) = job.tasks.remove(&id.index) else { return };
        job.progress.counts.shift(1, TaskState::Pending, state);
        job.progress.sequence += 1;
        let end = Some(TaskEnd { state, sequence: job.progress.sequence, attempt });
        let (history, checkpoint) = (TaskHistory::default(), task.checkpoint);
        let record = TaskRecord { id, attempts: task.attempts, history, end, checkpoint };
        self.gate.batch().tasks.insert(id, record);
        if state == TaskState::Succeeded {
            for copy in self.assignments.copies(id).map(|copy| copy.id).collect::<Vec<_>>() {
                self.stop(copy, StopCause::Superseded);
            }
        }
    }

    pub(crate) fn settle_jobs(&mut self) {
        while let Some(id) = self.jobs.unsettled.pop_first() {
            self.docket.due = true;
            self.settle_gang(id);
            self.jobs.unsettled.remove(&id);
            self.update_queue(id);
            let Some(job) = self.jobs.active.get_mut(&id) else { continue };
            job.progress.state = job.state();
            if job.progress.state.has_ended() {
                self.end_job(id);
            } else {
                self.gate.batch().progress.insert(id, job.progress.clone());
            }
        }
    }

    fn end_job(&mut self, id: JobId) {
        let Some(Job { header, mut progress, told, .. }) = self.jobs.active.remove(&id) else { return };
        self.gangs.open.remove(&id);
        let state = progress.state;
        progress.ended = Some(self.wall);
        progress.held = None;
        let message = match (state, ended_reason(&progress)) {
            (JobState::Canceled, Some(reason)) => format!("job {id} has ended: {reason}"),
            (_, Some(reason)) => format!("job {id} {state}: {reason}"),
            (_, None) => format!("job {id} {state}, with {}", counted(progress.counts.total(), "task")),
        };
        self.announce_end(&header, &progress, message);
        self.jobs.insert_ended(EndedJob { id, state, round: progress.round, request_key: header.request_key });
        self.gate.batch().progress.insert(id, progress);

        for node in told {
            if self.nodes.forget_told(node, id) {
                self.send(node, ToAgent::JobOver(id));
            }
        }
        for dependent in self.jobs.dependents.remove(&id).into_iter().flatten() {
            self.after(dependent, id, state);
        }
    }

    /// Tells a job how one that it waits for has ended.
    pub(super) fn after(&mut self, dependent: JobId, first: JobId, state: JobState) {
        if state != JobState::Succeeded {
            self.marks.hit(Mark::DependentCanceled);
            self.cancel_for(dependent, CancelCause::Dependency(first));
        } else if let Some(job) = self.jobs.change(dependent) {
            job.progress.waiting_for.retain(|waited_for| *waited_for != first);
        }
    }
}

impl Job {
    fn state(&self) -> JobState {
        let counts = self.progress.counts;
        if counts.pending + counts.running > 0 {
            match (&self.progress.held, self.progress.started) {
                (Some(_), _) => JobState::Held,
                (None, _) if self.blame.is_paused() => JobState::Paused,
                (None, Some(_)) => JobState::Running,
                (None, None) => JobState::Pending,
            }
        } else if counts.canceled > 0 && !matches!(self.progress.canceled, Some(CancelCause::NoImage(_))) {
            JobState::Canceled
        } else if counts.failed + counts.canceled > 0 {
            JobState::Failed
        } else {
            JobState::Succeeded
        }
    }

    fn move_task(&mut self, id: TaskId, to: Whereabouts) {
        let Some(task) = self.tasks.get_mut(&id.index) else { return };
        match std::mem::replace(&mut task.whereabouts, to) {
            Whereabouts::Waiting(attempts) => {
                self.waiting.remove(&(attempts, id.index));
            }
            Whereabouts::Running => self.progress.counts.shift(1, TaskState::Running, TaskState::Pending),
            Whereabouts::Suspect => self.suspects -= 1,
            Whereabouts::Assigned => {}
        }
        match to {
            Whereabouts::Waiting(attempts) => {
                self.waiting.insert((attempts, id.index));
            }
            Whereabouts::Running => self.progress.counts.shift(1, TaskState::Pending, TaskState::Running),
            Whereabouts::Suspect => self.suspects += 1,
            Whereabouts::Assigned => {}
        }
    }
}
