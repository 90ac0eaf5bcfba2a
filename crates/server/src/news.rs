//! Wakes the requests that wait for a change, and only those that it concerns.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use muster_model::{
    AssignmentId, JobId, JobState, TaskId,
    records::{Batch, Intent},
};
use tokio::{sync::watch, time::Instant};

use crate::vitals::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The job [`is_settled`], or was deleted.
    Settled(JobId),
    /// A task of the job has ended.
    TaskEnded(JobId),
    /// The task or one of its attempts has changed.
    Task(TaskId),
    /// More of the attempt's output is stored.
    Output(AssignmentId),
    Events,
    /// A token, a session or a node may have lost its rights.
    Access,
    JobDeleted,
    Notifications,
    /// A task that had a checkpoint has ended.
    CheckpointSpent,
}

/// Nothing more is to be expected of the job without a person.
pub fn is_settled(state: JobState) -> bool {
    state.has_ended() || state == JobState::Held
}

#[derive(Default)]
pub struct News {
    /// Only those that someone follows.
    topics: Mutex<HashMap<Topic, watch::Sender<()>>>,
}

pub struct Subscription {
    news: Arc<News>,
    topic: Topic,
    changes: watch::Receiver<()>,
}

impl News {
    /// Subscribe first and read afterwards, and no change is missed.
    pub fn subscribe(self: &Arc<Self>, topic: Topic) -> Subscription {
        let changes = lock(&self.topics).entry(topic).or_default().subscribe();
        Subscription { news: self.clone(), topic, changes }
    }

    pub fn publish(&self, changed: impl IntoIterator<Item = Topic>) {
        let topics = lock(&self.topics);
        if !topics.is_empty() {
            changed.into_iter().filter_map(|topic| topics.get(&topic)).for_each(|topic| topic.send_replace(()));
        }
    }

    pub fn publish_commit(&self, batch: &Batch) {
        let settled = batch.progress.iter().filter(|(_, progress)| is_settled(progress.state)).map(|(job, _)| job);
        self.publish(settled.chain(&batch.deleted).copied().map(Topic::Settled));

        let mut with_ends = batch.tasks.values().filter_map(|task| task.end.map(|_| task.id.job)).collect::<Vec<_>>();
        with_ends.dedup();
        self.publish(with_ends.into_iter().map(Topic::TaskEnded));

        let started = batch.assignments.values().flatten().filter(|held| held.is_running()).map(|held| &held.task);
        let tasks = batch.tasks.keys().chain(batch.attempts.keys().map(|(task, _)| task)).chain(started);
        self.publish(tasks.copied().map(Topic::Task));

        self.publish(batch.events.first().map(|_| Topic::Events));
        let removed = batch.nodes.values().find(|node| matches!(node.intent, Intent::Removing(_) | Intent::Removed(_)));
        self.publish(removed.map(|_| Topic::Access));
        self.publish(batch.notifications.first().map(|_| Topic::Notifications));
        self.publish(batch.deleted.first().map(|_| Topic::JobDeleted));
        let spent = batch.tasks.values().find(|task| task.end.is_some() && task.checkpoint.is_some());
        self.publish(spent.map(|_| Topic::CheckpointSpent));
    }
}

impl Subscription {
    pub async fn changed(&mut self) {
        // The sender stays in the map for as long as this receiver lives.
        let _ = self.changes.changed().await;
    }
}

/// Returns when one of the topics has changed, or at the deadline.
pub async fn wait<'a>(subscriptions: impl IntoIterator<Item = &'a mut Subscription>, deadline: Instant) {
    let changes = subscriptions.into_iter().map(|subscription| Box::pin(subscription.changed()));
    let _ = tokio::time::timeout_at(deadline, futures_util::future::select_all(changes)).await;
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = lock(&self.news.topics);
        // Let go under the lock, so that of two that leave together the second sees that it is the last.
        self.changes = watch::channel(()).1;
        if topics.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            topics.remove(&self.topic);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn news_reaches_only_its_topic_and_leaves_nothing_behind() {
        let news = Arc::<News>::default();
        let [mut first, mut second] = [1, 2].map(|job| news.subscribe(Topic::Settled(JobId(job))));
        drop(news.subscribe(Topic::Settled(JobId(1))));

        news.publish_commit(&Batch { deleted: vec![JobId(1)], ..Batch::default() });
        assert!(first.changed().now_or_never().is_some());
        assert!(first.changed().now_or_never().is_none());
        assert!(second.changed().now_or_never().is_none());

        drop((first, second));
        assert!(lock(&news.topics).is_empty());
    }
}
