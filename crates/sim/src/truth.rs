//! What really happened on the machines, whatever the server believes.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    AssignmentId, Span, TaskId,
    exit::{End, Finding, Status},
};
use muster_protocol::link::{Phase, ToServer};

use crate::{MachineId, chores::SPOILED, gangs::DESERTED};

#[derive(Default)]
pub struct Truth {
    pub runs: BTreeMap<TaskId, Vec<Run>>,
    pub ordered: BTreeSet<AssignmentId>,
    /// The newest assignment that had been decided when the server last heard that each one runs.
    pub seen_running: BTreeMap<AssignmentId, AssignmentId>,
    /// Whether each report of the result has said that a check failed.
    pub excused: BTreeMap<AssignmentId, bool>,
    pub stopped_early: BTreeSet<AssignmentId>,
    pub spoiled: BTreeMap<MachineId, usize>,
    /// The time that all attempts have run.
    pub worked: Span,
    /// Set while every fault is one that must cost nothing.
    pub harmless: bool,
}

pub struct Run {
    pub id: AssignmentId,
    pub number: u32,
    pub machine: MachineId,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Running,
    Succeeded,
    Failed,
    /// It failed because its machine was broken.
    Spoiled,
    /// It failed because another member of its gang had gone.
    Deserted,
    Stopped,
    Died,
}

impl Truth {
    pub fn runs_of(&self, task: TaskId) -> &[Run] {
        self.runs.get(&task).map_or(&[], Vec::as_slice)
    }

    /// `None` is a death with the machine.
    pub fn ended(&mut self, task: TaskId, id: AssignmentId, end: Option<&End>) {
        let run = self.runs.get_mut(&task).and_then(|runs| runs.iter_mut().find(|run| run.id == id));
        let run = run.expect("what ends has started");
        run.fate = match end {
            Some(End::Finished(Status::Code(0))) => Fate::Succeeded,
            Some(&SPOILED) => {
                *self.spoiled.entry(run.machine).or_default() += 1;
                Fate::Spoiled
            }
            Some(&DESERTED) => Fate::Deserted,
            Some(End::Finished(_) | End::CannotStart(_) | End::NoImage(_)) => Fate::Failed,
            Some(End::Stopped(_)) => Fate::Stopped,
            _ => Fate::Died,
        };
    }

    pub fn overhear(&mut self, message: &ToServer, newest: AssignmentId) {
        if let ToServer::Finished(id, exit) = message {
            *self.excused.entry(*id).or_insert(true) &=
                matches!(exit.finding, Some(Finding::Check(_) | Finding::Gpu(_)));
        }
        let running = match message {
            ToServer::Hello(hello) => {
                hello.held.iter().filter(|held| held.phase == Phase::Running).map(|held| held.id).collect()
            }
            ToServer::Started(id) => vec![*id],
            _ => Vec::new(),
        };
        self.seen_running.extend(running.into_iter().map(|id| (id, newest)));
    }

    pub fn fate(&self, task: TaskId, id: AssignmentId) -> Option<Fate> {
        self.runs_of(task).iter().find(|run| run.id == id).map(|run| run.fate)
    }
}
