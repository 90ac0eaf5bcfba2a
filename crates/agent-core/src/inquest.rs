//! After a failure the checks run, and its result waits for them. One round serves all that failed before it began.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{AssignmentId, Setup};

use crate::{Chore, ChoreId, chores, upkeep::Context};

#[derive(Default)]
pub struct Inquest {
    waiting: Vec<(AssignmentId, Vec<String>)>,
    under_way: Vec<AssignmentId>,
    running: BTreeMap<ChoreId, Subject>,
}

pub enum Subject {
    Node,
    Gpus,
    Paths(Vec<String>),
}

impl Inquest {
    pub fn request(&mut self, id: AssignmentId, paths: Vec<String>) {
        self.waiting.push((id, paths));
    }

    /// What the chore was checking, if it was one of this round's.
    pub fn chore_done(&mut self, id: ChoreId) -> Option<Subject> {
        self.running.remove(&id)
    }

    /// The failures whose round is over.
    pub fn take_closed(&mut self) -> Vec<AssignmentId> {
        if self.running.is_empty() { std::mem::take(&mut self.under_way) } else { Vec::new() }
    }

    pub fn tend(&mut self, setup: &Setup, has_gpus: bool, context: &mut Context) {
        if !self.running.is_empty() || self.waiting.is_empty() {
            return;
        }
        for (check, _) in chores::checks(setup) {
            self.running.insert(context.order(check), Subject::Node);
        }
        if has_gpus {
            self.running.insert(context.order(Chore::Gpus), Subject::Gpus);
        }
        let (ids, paths): (Vec<_>, BTreeSet<_>) = self.waiting.drain(..).unzip();
        self.under_way = ids;
        for paths in paths.into_iter().filter(|paths| !paths.is_empty()) {
            self.running.insert(context.order(Chore::Paths(paths.clone())), Subject::Paths(paths));
        }
    }
}
