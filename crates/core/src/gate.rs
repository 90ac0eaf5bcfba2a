//! Commit, then act.
//!
//! **Invariant:** an effect leaves only after every record that was decided before it is durable. The one exception
//! is [`Gate::at_once`], for what promises nothing.

use std::{collections::VecDeque, mem};

use muster_model::records::Batch;

use crate::Effect;

#[derive(Default)]
pub struct Gate {
    open: Batch,
    behind_open: Vec<Effect>,
    /// The effects that wait for the batch that is being stored.
    behind_commit: Option<Vec<Effect>>,
    free: VecDeque<Effect>,
}

impl Gate {
    pub fn batch(&mut self) -> &mut Batch {
        &mut self.open
    }

    pub fn after_commit(&mut self, effect: Effect) {
        self.behind_open.push(effect);
    }

    /// For heartbeats and log lines, which must not wait for a disk.
    pub fn at_once(&mut self, effect: Effect) {
        self.free.push_back(effect);
    }

    pub fn is_committing(&self) -> bool {
        self.behind_commit.is_some()
    }

    /// Only while no batch is being stored.
    pub fn seal(&mut self) -> Option<Batch> {
        if self.open.is_empty() {
            self.free.extend(self.behind_open.drain(..));
            return None;
        }
        self.behind_commit = Some(mem::take(&mut self.behind_open));
        Some(mem::take(&mut self.open))
    }

    pub fn committed(&mut self) {
        self.free.extend(self.behind_commit.take().into_iter().flatten());
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.free.pop_front()
    }
}
