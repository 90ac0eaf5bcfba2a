//! What users ask of jobs.

use std::{collections::BTreeSet, sync::Arc};

use muster_model::{
    JobId, JobSpec, JobState, TaskCounts, TaskId, TaskState, counted,
    records::{CancelCause, Digest, HoldCause, JobHeader, JobProgress, StopCause, StoredJob, TaskHistory},
};

use super::Job;
use crate::{Core, Mark, Rejection, Reply};

impl Core {
    pub(crate) fn submit(&mut self, by: String, spec: Arc<JobSpec>, key: Option<Digest>) -> Result<Reply, Rejection> {
        if let Some(job) = key.and_then(|key| self.jobs.by_request_key.get(&key)) {
            self.marks.hit(Mark::RepeatedSubmit);
            return Ok(Reply::AlreadySubmitted(*job));
        }
        if let Some(missing) = spec.after.iter().find(|job| !self.jobs.exists(**job)) {
            return Err(Rejection::NotFound(format!("after: there is no job {missing}")));
        }
        let id = self.count(|counters| counters.job.0 += 1).job;
        let tasks = spec.indexes.count();
        let message = format!("{by} submitted job {id} {:?}, with {}", spec.name, counted(tasks, "task"));
        self.job_event(id, "job_submitted", message);
        let progress = JobProgress {
            state: JobState::Pending,
            counts: TaskCounts { pending: tasks, ..TaskCounts::default() },
            handed_out: 0,
            picked: BTreeSet::new(),
            was_good: false,
            has_stalled: false,
            cost: None,
            gang: None,
            stopped_early: 0,
            sequence: 0,
            round: 0,
            waiting_for: spec.after.clone(),
            held: None,
            canceled: None,
            first_failure: None,
            started: None,
            ended: None,
        };
        let header = JobHeader { id, owner: by, submitted: self.wall, request_key: key, spec };
        self.gate.batch().submitted.push(header.clone());
        self.enter(header, progress);
        Ok(Reply::Submitted(id))
    }

    /// Canceling a job that has ended is no mistake: it may have ended while the request was on its way.
    pub(crate) fn cancel(&mut self, id: JobId, by: String) -> Result<(), Rejection> {
        if !self.jobs.exists(id) {
            return Err(no_such_job(id));
        }
        if self.jobs.active.get(&id).is_some_and(|job| job.progress.canceled.is_none()) {
            self.job_event(id, "job_canceling", format!("{by} canceled job {id}"));
            self.cancel_for(id, CancelCause::User(by));
        }
        Ok(())
    }

    pub(crate) fn cancel_for(&mut self, id: JobId, cause: CancelCause) {
        let Some(job) = self.jobs.change(id).filter(|job| job.progress.canceled.is_none()) else { return };
        let has_failed = matches!(cause, CancelCause::NoImage(_));
        job.progress.canceled = Some(cause);
        job.progress.held = None;
        job.progress.counts.shift(job.untouched(), TaskState::Pending, TaskState::Canceled);
        let waiting: Vec<_> = job.waiting.iter().map(|&(_, index)| TaskId { job: id, index }).collect();
        self.close_blame(id, has_failed);
        for assignment in self.assignments.of_job(id) {
            self.stop(assignment, StopCause::Canceled);
        }
        waiting.into_iter().for_each(|task| self.settle_task(task));
    }

    pub(crate) fn hold(&mut self, id: JobId, by: String) -> Result<(), Rejection> {
        if !matches!(self.unfinished(id)?.progress.held, Some(HoldCause::User(_))) {
            let message = format!("{by} held job {id}: its running tasks go on, and no more start");
            self.hold_by(id, by, message);
        }
        Ok(())
    }

    /// Their other tasks could not start, which would look like a fault of the nodes.
    pub(crate) fn hold_for_secret(&mut self, name: &str, by: &str) {
        let needs_it =
            |job: &&Job| job.progress.canceled.is_none() && job.header.spec.run.secrets.iter().any(|it| it == name);
        let jobs: BTreeSet<_> = self.jobs.active.values().filter(needs_it).map(|job| job.header.id).collect();
        for id in jobs {
            let message = format!(
                "{by} deleted the secret {name}, so job {id} is held: its running tasks go on, and no more start; \
                 set the secret again, and then: muster job resume {id}"
            );
            self.hold_by(id, format!("{by}, who deleted its secret {name}"), message);
        }
    }

    fn hold_by(&mut self, id: JobId, by: String, message: String) {
        let Some(job) = self.jobs.change(id) else { return };
        job.progress.held = Some(HoldCause::User(by));
        self.announce_hold(id, message);
        self.assignments.of_job(id).into_iter().for_each(|assignment| self.recall(assignment));
    }

    pub(crate) fn resume(&mut self, id: JobId, by: &str) -> Result<(), Rejection> {
        let job = self.unfinished(id)?;
        if job.progress.held.take().is_some() || job.blame.is_paused() {
            self.try_afresh(id);
            self.job_event(id, "job_resumed", format!("{by} resumed job {id}"));
        }
        Ok(())
    }

    pub(crate) fn retry(&mut self, stored: StoredJob, by: &str) -> Result<(), Rejection> {
        let StoredJob { header, progress, tasks, scores } = stored;
        let id = header.id;
        // Failed and canceled tasks stay so for a whole round, so a reading from this round is still true.
        let is_current = match (self.jobs.active.get(&id), self.jobs.ended.get(&id)) {
            (Some(job), _) => job.progress.round == progress.round,
            (_, Some(job)) => job.round == progress.round && progress.state.has_ended(),
            _ => return Err(no_such_job(id)),
        };
        if !is_current {
            self.marks.hit(Mark::StaleRetry);
            return Err(Rejection::Stale);
        }
        let untouched = progress.canceled.as_ref().map_or(0, |_| progress.untouched());
        let count = tasks.len() as u32 + untouched;
        if count == 0 {
            return Err(Rejection::Conflict(format!("job {id} has no failed or canceled task to retry")));
        }
        if self.jobs.ended.contains_key(&id) {
            self.check_can_follow(id, &progress.waiting_for)?;
            self.jobs.remove_ended(id);
            let mut progress = JobProgress { canceled: None, ended: None, gang: None, ..progress };
            progress.counts.shift(untouched, TaskState::Canceled, TaskState::Pending);
            self.enter(header, progress);
            self.unfinished(id)?.recall_scores(scores);
        }
        let job = self.unfinished(id)?;
        job.progress.round += 1;
        (job.progress.first_failure, job.progress.has_stalled) = (None, false);
        for task in &tasks {
            job.progress.counts.shift(1, task.end.map_or(TaskState::Failed, |end| end.state), TaskState::Pending);
            job.open(task.id.index, task.attempts, TaskHistory::default(), task.checkpoint.clone());
        }
        for task in tasks {
            self.store_task(task.id);
            self.settle_task(task.id);
        }
        self.job_event(id, "job_retried", format!("{by} queued {} of job {id} again", counted(count, "task")));
        Ok(())
    }

    pub(crate) fn delete(&mut self, id: JobId, by: &str) -> Result<(), Rejection> {
        if self.jobs.active.contains_key(&id) {
            return Err(Rejection::Conflict(format!(
                "job {id} has not ended; cancel it first: muster job cancel {id}"
            )));
        }
        if !self.jobs.exists(id) {
            return Err(no_such_job(id));
        }
        self.jobs.remove_ended(id);
        for assignment in self.assignments.of_job(id) {
            self.stop(assignment, StopCause::Canceled);
        }
        self.gate.batch().deleted.push(id);
        self.job_event(id, "job_deleted", format!("{by} deleted job {id}"));
        Ok(())
    }

    fn enter(&mut self, header: JobHeader, mut progress: JobProgress) {
        let id = header.id;
        let state_of = |job: &JobId| self.jobs.ended.get(job).map(|ended| ended.state);
        progress.waiting_for.retain(|first| state_of(first) != Some(JobState::Succeeded));
        let unsuccessful = progress.waiting_for.iter().find_map(|first| Some((*first, state_of(first)?)));
        self.activate(header, progress);
        if let Some((first, state)) = unsuccessful {
            self.after(id, first, state);
        }
    }

    fn check_can_follow(&self, id: JobId, firsts: &[JobId]) -> Result<(), Rejection> {
        for first in firsts.iter().filter(|first| !self.jobs.active.contains_key(first)) {
            let obstacle = match self.jobs.ended.get(first).map(|job| job.state) {
                Some(JobState::Succeeded) => continue,
                Some(_) => format!("has not succeeded; retry that first: muster job retry {first}"),
                None => "was deleted".to_owned(),
            };
            return Err(Rejection::Conflict(format!("job {id} runs after job {first}, which {obstacle}")));
        }
        Ok(())
    }

    fn unfinished(&mut self, id: JobId) -> Result<&mut Job, Rejection> {
        if let Some(job) = self.jobs.ended.get(&id) {
            return Err(Rejection::Conflict(format!("job {id} has already ended: it is {}", job.state)));
        }
        match self.jobs.change(id) {
            Some(job) if job.progress.canceled.is_none() => Ok(job),
            Some(_) => Err(Rejection::Conflict(format!("job {id} is being canceled; wait for it: muster wait {id}"))),
            None => Err(no_such_job(id)),
        }
    }
}

fn no_such_job(id: JobId) -> Rejection {
    Rejection::NotFound(format!("there is no job {id}"))
}
