//! Which events a webhook is told of. A notification is stored with its cause, so none is early and none is lost.

use muster_model::{
    JobId, JobState, TaskCounts,
    notify::{About, Notification, Webhook},
    records::{HoldCause, JobHeader, JobProgress},
};

use crate::Core;

impl Core {
    pub(crate) fn announce_end(&mut self, header: &JobHeader, progress: &JobProgress, message: String) {
        self.job_event(header.id, &format!("job_{}", progress.state), message);
        if let Some(webhook) = &header.spec.notify {
            self.notify(Some(webhook.clone()), about(header, progress.state, progress.counts));
        }
    }

    /// The operator hears of it too, unless a person did it.
    pub(crate) fn announce_hold(&mut self, id: JobId, message: String) {
        self.job_event(id, "job_held", message);
        let Some(job) = self.jobs.active.get(&id) else { return };
        let about = about(&job.header, JobState::Held, job.progress.counts);
        let operator = (!matches!(job.progress.held, Some(HoldCause::User(_)))).then_some(None);
        for to in job.header.spec.notify.clone().map(Some).into_iter().chain(operator) {
            self.notify(to, about.clone());
        }
    }

    /// Of the event that was just added.
    pub(crate) fn notify(&mut self, to: Option<Webhook>, about: About) {
        let batch = self.gate.batch();
        let Some(event) = batch.events.last() else { return };
        let (kind, message) = (event.kind.clone(), event.message.clone());
        batch.notifications.push(Notification { to, time: event.time, kind, message, about });
    }
}

fn about(JobHeader { id, owner, spec, .. }: &JobHeader, state: JobState, tasks: TaskCounts) -> About {
    About::Job { id: *id, name: spec.name.clone(), owner: owner.clone(), state, tasks }
}
