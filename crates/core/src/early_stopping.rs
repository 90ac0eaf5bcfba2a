//! Stopping the poor trials of a sweep. A trial is judged once at each rung, against those that got there before it.
//!
//! **Invariant:** a reading's score, the rung that it passed and the stop that it caused are stored in one batch. So a
//! reading that arrives again changes nothing, and a rerun is not judged at a rung that its task has passed.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    AssignmentId, TaskIndex, TaskState,
    early_stopping::{EarlyStopping, Reading, Score, Shortfall},
    records::{Assignment, Standing, StopCause},
};

use crate::{Core, Mark, jobs::Job};

/// Later trials are judged against these, and not remembered.
const MOST_AT_A_RUNG: usize = 10_000;

#[derive(Default)]
pub struct Rung {
    scores: BTreeMap<TaskIndex, Score>,
    /// The best one in `reduction_factor`, rounded up.
    best: BTreeSet<(Score, TaskIndex)>,
    rest: BTreeSet<(Score, TaskIndex)>,
}

impl Rung {
    /// Whether it has room for the score, which replaces an earlier one of the same trial.
    fn enter(&mut self, trial: TaskIndex, score: Score, factor: u32) -> bool {
        if self.scores.len() >= MOST_AT_A_RUNG && !self.scores.contains_key(&trial) {
            return false;
        }
        if let Some(earlier) = self.scores.insert(trial, score) {
            self.best.remove(&(earlier, trial));
            self.rest.remove(&(earlier, trial));
        }
        self.rest.insert((score, trial));
        self.rest.extend(self.best.pop_last());
        while self.best.len() < self.scores.len().div_ceil(factor as usize) {
            self.best.extend(self.rest.pop_first());
        }
        true
    }

    /// A tie with the last of the best goes on.
    fn shortfall(&self, rung: u32, score: Score) -> Option<Shortfall> {
        let (cutoff, _) = *self.best.last()?;
        let (kept, of) = (self.best.len() as u32, self.scores.len() as u32);
        (score > cutoff || score == Score::DIVERGED).then_some(Shortfall { rung, score, cutoff, kept, of })
    }
}

impl Job {
    pub fn recall_scores(&mut self, scores: Vec<(TaskIndex, u32, Score)>) {
        let Some(rule) = &self.header.spec.early_stopping else { return };
        for (trial, rung, score) in scores {
            self.rungs.entry(rung).or_default().enter(trial, score, rule.reduction_factor);
        }
    }
}

impl Core {
    /// The rule by which this attempt is judged, and the first rung that it has yet to pass.
    pub fn next_rung(&self, id: AssignmentId) -> Option<(&EarlyStopping, u32)> {
        let record = self.assignments.get(id).filter(|it| it.stop.is_none() && it.standing != Standing::Lost)?;
        let rule = self.jobs.active.get(&record.task.job)?.header.spec.early_stopping.as_deref()?;
        Some((rule, self.jobs.task(record.task)?.history.rungs_passed))
    }

    pub(crate) fn judge_trial(&mut self, id: AssignmentId, readings: &[Reading]) {
        let Some((rule, mut next)) = self.next_rung(id).map(|(rule, next)| (rule.clone(), next)) else { return };
        let Some(task) = self.assignments.get(id).map(|record| record.task) else { return };
        for reading in readings {
            let Some(number) = rule.rung_of(reading).filter(|number| *number >= next) else { continue };
            let Some(job) = self.jobs.active.get_mut(&task.job) else { return };
            let (rung, score) = (job.rungs.entry(number).or_default(), rule.score(reading.value));
            if rung.enter(task.index, score, rule.reduction_factor) {
                self.gate.batch().scores.insert((task, number), score);
            }
            match rung.shortfall(number, score) {
                // Word of the rung came with word of the end, so there is nothing left to save.
                Some(_) if readings.iter().any(|reading| rule.is_last(reading)) => return,
                Some(shortfall) => {
                    self.marks.hit(Mark::StoppedEarly);
                    return self.stop(id, StopCause::Early(shortfall));
                }
                None => next = number + 1,
            }
            job.tasks.entry(task.index).and_modify(|trial| trial.history.rungs_passed = next);
            self.store_task(task);
        }
    }

    /// For an assignment that was to be stopped early, while its task is open.
    pub(crate) fn why_stopped_early(&self, record: &Assignment) -> Option<String> {
        let Some(StopCause::Early(shortfall)) = record.stop else { return None };
        self.jobs.task(record.task)?;
        Some(self.jobs.active.get(&record.task.job)?.header.spec.early_stopping.as_ref()?.explain(shortfall))
    }

    /// It is no good attempt for blame: a job whose every trial fails at its end would then pass for an outage.
    pub(crate) fn end_stopped_trial(&mut self, record: &Assignment) {
        self.jobs.change(record.task.job).into_iter().for_each(|job| job.progress.stopped_early += 1);
        self.end_task(record.task, TaskState::Succeeded, Some(record.number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rung_agrees_with_sorting_all_its_scores() {
        let (mut rung, mut all) = (Rung::default(), BTreeMap::new());
        for turn in 0..2000_u32 {
            let (trial, score) = (TaskIndex(turn * turn % 151), Score(i64::from(turn * 7919 % 97) - 40));
            rung.enter(trial, score, 3);
            all.insert(trial, score);

            let better = all.values().filter(|other| **other < score).count();
            assert_eq!(rung.shortfall(0, score).is_some(), better >= all.len().div_ceil(3), "turn {turn}");
        }
    }
}
