//! Attempts that end through no fault of the task's, unless it keeps happening.

use std::{collections::BTreeSet, fmt};

use muster_model::{
    AssignmentId, OnNodeFault, Outcome, Span, TaskId,
    exit::Usage,
    records::{Assignment, AttemptRecord, Standing, StopCause},
};

use crate::{Core, Mark};

/// After this many nodes or keepers have died under a task, it is the likely cause.
pub const DEATHS_TO_CONVICT: usize = 5;
/// Ends the rounds of a cluster with fewer nodes than that, or of a job whose tasks are all alike.
pub const DEATHS_TO_CONVICT_ANYHOW: usize = 12;

/// Why an assignment is given up without a result.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Silence { silence: Span, network_suspected: bool },
    NameTaken,
    Rebooted,
    RecordsGone,
    NodeRemoved,
    MachineGone,
}

impl Loss {
    /// Otherwise the attempt may still run, and its node may come back with it.
    fn is_proved(self) -> bool {
        matches!(self, Self::Rebooted | Self::RecordsGone | Self::NodeRemoved | Self::MachineGone)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence { silence, .. } => write!(f, "its node was silent for {silence}"),
            Self::NameTaken => f.write_str("another agent took its node's name, and the old one did not return"),
            Self::Rebooted => f.write_str("its node rebooted"),
            Self::RecordsGone => f.write_str("its node's record of it is missing or damaged"),
            Self::NodeRemoved => f.write_str("its node was removed"),
            Self::MachineGone => f.write_str("its machine is gone"),
        }
    }
}

/// What a spoiled attempt may have taken down with it.
#[derive(Clone, Copy)]
pub enum Blow {
    Node,
    Keeper,
    /// The node could not run it, and lives.
    Fault,
    Innocent,
}

impl Core {
    pub(crate) fn lose(&mut self, id: AssignmentId, loss: Loss) {
        let Some(record) = self.assignments.get(id).cloned() else { return };
        // A trial that was to be stopped early has its result, whatever has become of it.
        let early = self.why_stopped_early(&record);
        if loss.is_proved() || early.is_some() {
            self.close(id);
        } else {
            self.amend(id, |record| record.standing = Standing::Lost);
        }
        self.forget_credit(record.task.job, id);
        if record.standing == Standing::Lost {
            return;
        }
        // With no word of a start it may have started all the same, so its number is used up.
        let doubt = if record.started.is_some() { "" } else { ", and it may not have started" };
        let reason = format!("{loss}{doubt}");
        let attempt = AttemptRecord {
            assignment: id,
            node: record.node,
            outcome: Outcome::Lost,
            charged: false,
            status: None,
            reason: Some(reason.clone()),
            started: record.started,
            usage: Usage::default(),
            output: None,
        };
        if early.is_some() {
            self.record_attempt(&record, AttemptRecord { outcome: Outcome::StoppedEarly, reason: early, ..attempt });
            return self.end_stopped_trial(&record);
        }
        self.record_attempt(&record, attempt);
        // A task can take its node down before the start is reported, but not from the node's queue.
        let had_its_turn = (record.started.is_some() || !record.ahead) && record.stop != Some(StopCause::Notice);
        let blow = match loss {
            Loss::Silence { network_suspected: false, .. } | Loss::NameTaken | Loss::Rebooted | Loss::MachineGone
                if had_its_turn =>
            {
                Blow::Node
            }
            _ => Blow::Innocent,
        };
        if self.is_of_a_gang(&record) {
            self.on_member_lost(&record, blow, &reason);
        } else {
            self.spoil(&record, blow, &reason);
        }
        self.store_task(record.task);
        self.settle_task(record.task);
    }

    /// A task that makes headway between the deaths of its nodes is not their cause.
    pub(crate) fn on_checkpointed(&mut self, id: TaskId) {
        self.note_headway_of_gang(id.job);
        let task = self.jobs.active.get_mut(&id.job).and_then(|job| job.tasks.get_mut(&id.index));
        if let Some(history) =
            task.map(|task| &mut task.history).filter(|it| !it.deaths.is_empty() || it.keeper_deaths > 0)
        {
            (history.deaths, history.keeper_deaths) = (Vec::new(), 0);
            self.store_task(id);
        }
    }

    /// Lets the task run again for free, unless it must never start twice or is the likely cause.
    pub(crate) fn spoil(&mut self, record: &Assignment, blow: Blow, reason: &str) {
        let Some(job) = self.jobs.change(record.task.job).filter(|job| job.progress.canceled.is_none()) else { return };
        let counts = job.progress.counts;
        let Some(history) = job.tasks.get_mut(&record.task.index).map(|task| &mut task.history) else { return };
        match blow {
            Blow::Node => {
                history.deaths.push(record.node);
                history.avoid = Some(record.node);
            }
            Blow::Keeper => {
                history.keeper_deaths += 1;
                self.marks.hit(Mark::KeeperDied);
            }
            Blow::Fault => history.avoid = Some(record.node),
            Blow::Innocent => {}
        }
        let nodes = history.deaths.iter().collect::<BTreeSet<_>>().len();
        // Where no task of the job gets through, the trouble is not this one's.
        let stands_out = counts.succeeded > 0 || counts.pending + counts.running == 1;
        let verdict = match blow {
            _ if job.header.spec.on_node_fault == OnNodeFault::Fail => {
                self.marks.hit(Mark::FailedRatherThanRerun);
                return self.give_up(record.task, record.number, &format!("{reason}; on_node_fault is \"fail\""));
            }
            Blow::Node if nodes >= DEATHS_TO_CONVICT && stands_out => {
                format!("{nodes} different nodes died while running it")
            }
            Blow::Node if history.deaths.len() >= DEATHS_TO_CONVICT_ANYHOW => {
                format!("its node died {} times while running it", history.deaths.len())
            }
            Blow::Keeper if history.keeper_deaths as usize >= DEATHS_TO_CONVICT => {
                format!("its keeper process was killed {} times", history.keeper_deaths)
            }
            _ => return,
        };
        self.marks.hit(Mark::NodeKillerFailed);
        let reason = format!("{verdict}, so the task is the likely cause");
        if let Some(Some(attempt)) = self.gate.batch().attempts.get_mut(&(record.task, record.number)) {
            attempt.charged = true;
            attempt.reason = Some(reason.clone());
        }
        self.job_event(record.task.job, "node_killer", format!("{} failed: {reason}", record.task));
        self.give_up(record.task, record.number, &reason);
    }
}
