//! The jobs that have a task ready to go.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_model::{JobId, Needs, Resources, records::Offer};

use crate::{Owner, Shares, admits, shares::Standing};

/// A job's place among its owner's: the lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub job: JobId,
    pub owner: Owner,
}

/// A job's place among all, for the moment: the lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn(Reverse<i32>, Standing, JobId);

impl Rank {
    pub fn new(priority: i32, job: JobId, owner: Owner) -> Self {
        Self { priority: Reverse(priority), job, owner }
    }

    pub fn priority(self) -> i32 {
        self.priority.0
    }

    /// Age counts only among one owner's jobs.
    pub(crate) fn may_pass(self, other: Self) -> bool {
        self < other || (self.priority == other.priority && self.owner != other.owner)
    }
}

/// Grouped by what they need and whose they are, so that a choice costs as many steps as there are kinds of job, not
/// jobs.
#[derive(Debug, Default)]
pub struct Queue {
    kinds: BTreeMap<(Needs, Owner), BTreeSet<Rank>>,
    pub shares: Shares,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn insert(&mut self, rank: Rank, needs: &Needs) {
        self.kinds.entry((needs.clone(), rank.owner)).or_default().insert(rank);
    }

    pub fn remove(&mut self, rank: Rank, needs: &Needs) {
        let key = (needs.clone(), rank.owner);
        if let Some(kind) = self.kinds.get_mut(&key) {
            kind.remove(&rank);
            if kind.is_empty() {
                self.kinds.remove(&key);
            }
        }
    }

    pub fn top_priority(&self) -> Option<i32> {
        self.kinds.values().filter_map(|jobs| Some(jobs.first()?.priority())).max()
    }

    /// In order of priority.
    pub fn above(&self, priority: i32) -> Vec<Rank> {
        let higher = self.kinds.values().flat_map(|jobs| jobs.iter().take_while(|job| job.priority() > priority));
        BTreeSet::from_iter(higher.copied()).into_iter().collect()
    }

    /// On a node of this size.
    pub fn turn(&self, rank: Rank, node: Resources) -> Turn {
        Turn(rank.priority, self.shares.standing(rank.owner, node), rank.job)
    }

    /// For each kind that the node admits, the first job with a task that `suits` it; in order.
    pub fn heads(&self, offer: &Offer, suits: impl Fn(Rank) -> bool) -> Vec<(Rank, &Needs)> {
        let admitted = self.kinds.iter().filter(|((needs, _), _)| admits(offer, needs).is_ok());
        let mut heads: Vec<_> = admitted
            .filter_map(|((needs, _), jobs)| Some((jobs.iter().copied().find(|job| suits(*job))?, needs)))
            .collect();
        heads.sort_by_cached_key(|(rank, _)| self.turn(*rank, offer.capacity));
        heads
    }
}
