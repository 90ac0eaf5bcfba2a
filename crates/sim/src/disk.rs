//! The server's store, as maps. Only a finished commit reaches it.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    AssignmentId, JobId, NodeId, PoolSpec, TaskId, TaskIndex,
    early_stopping::Score,
    records::{
        Assignment, AttemptRecord, Batch, Counters, EndedJob, JobHeader, JobProgress, NodeRecord, Snapshot, StoredJob,
        TaskRecord,
    },
    scaling::Machine,
};

#[derive(Default)]
pub struct Disk {
    counters: Counters,
    pub jobs: BTreeMap<JobId, (JobHeader, JobProgress)>,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
    pub assignments: BTreeMap<AssignmentId, Assignment>,
    pub attempts: BTreeMap<(TaskId, u32), AttemptRecord>,
    scores: BTreeMap<(TaskId, u32), Score>,
    pub nodes: BTreeMap<NodeId, NodeRecord>,
    pub pools: BTreeMap<String, PoolSpec>,
    pub machines: BTreeMap<String, Machine>,
    pub events: BTreeMap<String, usize>,
    pub authors: BTreeSet<String>,
}

impl Disk {
    pub fn apply(&mut self, mut batch: Batch) {
        self.counters = batch.counters.unwrap_or(self.counters);
        for header in batch.submitted {
            let progress = batch.progress.remove(&header.id).expect("a new job comes with its progress");
            assert!(self.jobs.insert(header.id, (header, progress)).is_none(), "a job's id was used twice");
        }
        for (job, progress) in batch.progress {
            self.jobs.get_mut(&job).expect("progress is of a stored job").1 = progress;
        }
        self.tasks.extend(batch.tasks);
        self.scores.extend(batch.scores);
        self.nodes.extend(batch.nodes);
        put_or_remove(&mut self.assignments, batch.assignments);
        put_or_remove(&mut self.attempts, batch.attempts);
        put_or_remove(&mut self.pools, batch.pools);
        put_or_remove(&mut self.machines, batch.machines);
        for (key, verdict) in batch.verdicts {
            self.attempts.get_mut(&key).expect("a verdict is on a stored attempt").accept(verdict);
        }
        for event in batch.events {
            *self.events.entry(event.kind).or_default() += 1;
            self.authors.extend(event.author);
        }
        for job in batch.deleted {
            self.jobs.remove(&job);
            self.tasks.retain(|task, _| task.job != job);
            self.attempts.retain(|(task, _), _| task.job != job);
        }
    }

    pub fn last_assignment(&self) -> AssignmentId {
        self.counters.assignment
    }

    pub fn tasks_of(&self, job: JobId) -> impl Iterator<Item = &TaskRecord> {
        let all = TaskId { job, index: TaskIndex(0) }..=TaskId { job, index: TaskIndex(u32::MAX) };
        self.tasks.range(all).map(|(_, task)| task)
    }

    pub fn attempts_of(&self, task: TaskId) -> impl Iterator<Item = &AttemptRecord> {
        self.attempts.range((task, 0)..=(task, u32::MAX)).map(|(_, attempt)| attempt)
    }

    pub fn job(&self, job: JobId, wanted: impl Fn(&TaskRecord) -> bool) -> Option<StoredJob> {
        let (header, progress) = self.jobs.get(&job)?.clone();
        let scores = self.scores.iter().filter(|((task, _), _)| task.job == job);
        let scores = scores.map(|((task, rung), score)| (task.index, *rung, *score)).collect();
        Some(StoredJob {
            header,
            progress,
            scores,
            tasks: self.tasks_of(job).filter(|task| wanted(task)).cloned().collect(),
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        let (ended, active): (Vec<_>, Vec<_>) =
            self.jobs.values().partition(|(_, progress)| progress.state.has_ended());
        let summary = |(header, progress): &(JobHeader, JobProgress)| EndedJob {
            id: header.id,
            state: progress.state,
            round: progress.round,
            request_key: header.request_key,
        };
        Snapshot {
            counters: self.counters,
            jobs: active.iter().filter_map(|(header, _)| self.job(header.id, |task| task.end.is_none())).collect(),
            ended_jobs: ended.into_iter().map(summary).collect(),
            assignments: self.assignments.values().cloned().collect(),
            nodes: self.nodes.values().cloned().collect(),
            pools: self.pools.values().cloned().collect(),
            machines: self.machines.values().cloned().collect(),
        }
    }
}

fn put_or_remove<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: BTreeMap<K, Option<V>>) {
    for (key, change) in changes {
        match change {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
}
