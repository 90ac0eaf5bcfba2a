//! The indexes of a job's tasks, kept as ranges.

use serde::{Deserialize, Serialize};

use crate::TaskIndex;

/// `count` indexes from `first`, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexRun {
    pub first: u32,
    pub count: u32,
    pub step: u32,
}

/// Indexes in rising order. A task's *position* is its rank among them, from 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<IndexRun>", into = "Vec<IndexRun>")]
pub struct IndexSet {
    /// Each run with the position of its first index.
    runs: Vec<(u32, IndexRun)>,
}

impl IndexSet {
    /// The indexes `0..count`.
    pub fn counting(count: u32) -> Self {
        vec![IndexRun { first: 0, count, step: 1 }].into()
    }

    pub fn count(&self) -> u32 {
        self.runs.last().map_or(0, |(position, run)| position + run.count)
    }

    pub fn at(&self, position: u32) -> Option<TaskIndex> {
        let (start, run) = self.runs[..self.runs.partition_point(|(start, _)| *start <= position)].last()?;
        (position - start < run.count).then(|| TaskIndex(run.first + (position - start) * run.step))
    }

    /// The position of the first index that is `index` or higher; `count()` if there is none.
    pub fn position_from(&self, index: TaskIndex) -> u32 {
        let before = &self.runs[..self.runs.partition_point(|(_, run)| run.first <= index.0)];
        before.last().map_or(0, |(start, run)| start + (index.0 - run.first).div_ceil(run.step).min(run.count))
    }

    pub fn position_of(&self, index: TaskIndex) -> Option<u32> {
        Some(self.position_from(index)).filter(|position| self.at(*position) == Some(index))
    }

    pub fn runs(&self) -> impl Iterator<Item = IndexRun> {
        self.runs.iter().map(|(_, run)| *run)
    }
}

/// The runs must rise, and each must end before the next begins.
impl From<Vec<IndexRun>> for IndexSet {
    fn from(runs: Vec<IndexRun>) -> Self {
        let mut next = 0;
        let positioned = runs.into_iter().map(|run| {
            next += run.count;
            (next - run.count, run)
        });
        Self { runs: positioned.collect() }
    }
}

impl From<IndexSet> for Vec<IndexRun> {
    fn from(set: IndexSet) -> Self {
        set.runs().collect()
    }
}
