//! Jobs and their open tasks. Tasks that were never handed out are only a position, and ended ones leave memory.

mod requests;
mod settle;

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    AssignmentId, JobId, JobState, NodeId, TaskId, TaskIndex, Uptime,
    checkpoints::Checkpoint,
    records::{Digest, EndedJob, JobHeader, JobProgress, StoredJob, TaskHistory, TaskRecord},
};
use muster_scheduler::{Owner, Rank};

use crate::{Core, blame::Blame, early_stopping::Rung, gangs::Gang};

#[derive(Default)]
pub struct Jobs {
    pub active: BTreeMap<JobId, Job>,
    pub ended: BTreeMap<JobId, EndedJob>,
    pub ended_in_state: BTreeMap<JobState, u64>,
    by_request_key: BTreeMap<Digest, JobId>,
    /// For each job, those whose `after` names it.
    dependents: BTreeMap<JobId, BTreeSet<JobId>>,
    unsettled: BTreeSet<JobId>,
}

pub struct Job {
    pub header: JobHeader,
    pub owner: Owner,
    pub progress: JobProgress,
    pub tasks: BTreeMap<TaskIndex, Task>,
    /// The open tasks that no node has, by the attempts that they have had.
    pub waiting: BTreeSet<(u32, TaskIndex)>,
    /// How many open tasks wait for blame's verdict, in no node's hands.
    pub suspects: u32,
    pub blame: Blame,
    pub rungs: BTreeMap<u32, Rung>,
    /// The latest assignment that its node cannot start yet, and why.
    pub delay: Option<(AssignmentId, String)>,
    /// The latest assignment whose outputs the store has not taken yet, and why.
    pub unstored: Option<(AssignmentId, String)>,
    /// Since when it has been in the scheduler's queue.
    pub queued_since: Option<Uptime>,
    /// A moving average of how long its tasks take to succeed.
    pub pace_us: Option<u64>,
    pub last_success: Uptime,
    /// Since when it has been given nodes, and how many starts of gangs there had been by then.
    pub turn: Option<(u64, Uptime)>,
    /// The nodes that keep room for it.
    pub reserved: BTreeSet<NodeId>,
    /// The nodes that were sent its spec.
    pub told: BTreeSet<NodeId>,
}

pub struct Task {
    pub attempts: u32,
    pub history: TaskHistory,
    pub checkpoint: Option<Box<Checkpoint>>,
    pub whereabouts: Whereabouts,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    /// In [`Job::waiting`], under this number of attempts.
    Waiting(u32),
    Suspect,
    Assigned,
    Running,
}

impl Jobs {
    pub fn exists(&self, job: JobId) -> bool {
        self.active.contains_key(&job) || self.ended.contains_key(&job)
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.active.get(&id.job)?.tasks.get(&id.index)
    }

    /// For a change that has consequences, or must be stored.
    pub fn change(&mut self, job: JobId) -> Option<&mut Job> {
        let found = self.active.get_mut(&job)?;
        self.unsettled.insert(job);
        Some(found)
    }

    fn insert(&mut self, header: JobHeader, owner: Owner, progress: JobProgress) {
        let id = header.id;
        self.by_request_key.extend(header.request_key.map(|key| (key, id)));
        for first in &progress.waiting_for {
            self.dependents.entry(*first).or_default().insert(id);
        }
        let job = Job {
            header,
            owner,
            progress,
            turn: None,
            tasks: BTreeMap::new(),
            waiting: BTreeSet::new(),
            suspects: 0,
            blame: Blame::default(),
            rungs: BTreeMap::new(),
            delay: None,
            unstored: None,
            queued_since: None,
            pace_us: None,
            last_success: Uptime(0),
            reserved: BTreeSet::new(),
            told: BTreeSet::new(),
        };
        self.active.insert(id, job);
        self.unsettled.insert(id);
    }

    fn insert_ended(&mut self, job: EndedJob) {
        self.by_request_key.extend(job.request_key.map(|key| (key, job.id)));
        *self.ended_in_state.entry(job.state).or_default() += 1;
        self.ended.insert(job.id, job);
    }

    fn remove_ended(&mut self, id: JobId) {
        if let Some(job) = self.ended.remove(&id) {
            job.request_key.map(|key| self.by_request_key.remove(&key));
            self.ended_in_state.entry(job.state).and_modify(|count| *count -= 1);
        }
    }
}

impl Job {
    pub fn rank(&self) -> Rank {
        Rank::new(self.header.spec.priority, self.header.id, self.owner)
    }

    pub fn is_single(&self) -> bool {
        self.progress.counts.total() == 1
    }

    /// The tasks that have never been handed out.
    pub fn untouched(&self) -> u32 {
        self.progress.untouched()
    }

    /// The tasks that wait for nothing but a node.
    pub fn fresh(&self) -> u32 {
        self.untouched() + self.waiting.len() as u32
    }

    pub fn is_suspect(&self, index: TaskIndex) -> bool {
        self.tasks.get(&index).is_some_and(|task| task.whereabouts == Whereabouts::Suspect)
    }

    /// Takes a task out of the untouched ones.
    pub fn touch(&mut self, index: TaskIndex) {
        let progress = &mut self.progress;
        progress.picked.extend(self.header.spec.indexes.position_of(index));
        while progress.picked.remove(&progress.handed_out) {
            progress.handed_out += 1;
        }
        self.open(index, 0, TaskHistory::default(), None);
    }

    /// The tasks that are in a node's hands.
    pub fn out(&self) -> u32 {
        (self.tasks.len() - self.waiting.len()) as u32 - self.suspects
    }

    pub fn may_go_on(&self) -> bool {
        let JobProgress { held, canceled, waiting_for, .. } = &self.progress;
        held.is_none() && canceled.is_none() && waiting_for.is_empty()
    }

    /// How many tasks could be handed out now, one by one.
    pub fn ready(&self) -> u32 {
        if !self.may_go_on() || self.is_gang() {
            return 0;
        }
        let allowed = self.header.spec.max_parallel.map_or(u32::MAX, |most| most.saturating_sub(self.out()));
        allowed.min(self.fresh().saturating_sub(self.blame.controls_kept))
    }

    /// Opens a task, which the counts already hold as pending. Settling it finds out where it is.
    pub fn open(&mut self, index: TaskIndex, attempts: u32, history: TaskHistory, checkpoint: Option<Box<Checkpoint>>) {
        self.tasks.insert(index, Task { attempts, history, checkpoint, whereabouts: Whereabouts::Assigned });
    }
}

impl Core {
    fn activate(&mut self, header: JobHeader, progress: JobProgress) {
        let owner = self.placement.queue.shares.owner(&header.owner, header.spec.share.unwrap_or(1));
        if header.spec.gang.is_some() {
            self.gangs.open.insert(header.id, Gang::default());
        }
        self.jobs.insert(header, owner, progress);
    }

    /// Returns the open tasks, to be settled once their assignments are known.
    pub(crate) fn restore_jobs(&mut self, active: Vec<StoredJob>, ended: Vec<EndedJob>) -> Vec<TaskId> {
        ended.into_iter().for_each(|job| self.jobs.insert_ended(job));
        let mut open = Vec::new();
        for StoredJob { header, mut progress, tasks, scores } in active {
            let id = header.id;
            progress.counts.pending += std::mem::take(&mut progress.counts.running);
            self.activate(header, progress);
            let Some(job) = self.jobs.change(id) else { continue };
            job.recall_scores(scores);
            for TaskRecord { id, attempts, history, checkpoint, .. } in tasks {
                job.open(id.index, attempts, history, checkpoint);
                open.push(id);
            }
        }
        open
    }
}
