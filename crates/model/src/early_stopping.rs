//! The rule by which poor trials are stopped: asynchronous successive halving.

use serde::{Deserialize, Serialize};

use crate::{Goal, metrics::Point};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlyStopping {
    pub metric: String,
    pub goal: Goal,
    /// The metric that says how far a trial has come.
    pub step: String,
    pub first_rung: u64,
    /// Each rung is this many times as far as the last, and one in this many trials passes it. At least 2.
    pub reduction_factor: u32,
    /// A trial that has come this far is left to finish.
    pub max_step: Option<u64>,
}

/// A line of a trial's metrics that has both the metric and the step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub step: f64,
    pub value: f64,
}

/// A value in a form that is ordered, with the best first, and is stored exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Score(pub i64);

/// How a trial missed a rung.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub rung: u32,
    pub score: Score,
    /// The last of the `kept`.
    pub cutoff: Score,
    pub kept: u32,
    pub of: u32,
}

impl Score {
    /// Of NaN and the infinities.
    pub const DIVERGED: Self = Self(i64::MAX);
}

/// Turns the bits of a float into an integer of the same order, and back.
fn ordered(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl EarlyStopping {
    pub fn new(metric: impl Into<String>, goal: Goal) -> Self {
        Self { metric: metric.into(), goal, step: "step".into(), first_rung: 1, reduction_factor: 3, max_step: None }
    }

    pub fn reading(&self, point: &Point) -> Option<Reading> {
        let step = point.get(&self.step)?.number().filter(|step| step.is_finite())?;
        Some(Reading { step, value: point.get(&self.metric)?.number()? })
    }

    /// The step of each rung.
    pub fn rungs(&self) -> impl Iterator<Item = u64> {
        std::iter::successors(Some(self.first_rung), |step| step.checked_mul(self.reduction_factor.into()))
    }

    pub fn is_last(&self, reading: &Reading) -> bool {
        self.max_step.is_some_and(|last| reading.step >= last as f64)
    }

    /// The highest rung that it has reached, from 0.
    pub fn rung_of(&self, reading: &Reading) -> Option<u32> {
        let reached = self.rungs().take_while(|step| *step as f64 <= reading.step).count() as u32;
        reached.checked_sub(1).filter(|_| !self.is_last(reading))
    }

    pub fn score(&self, value: f64) -> Score {
        if value.is_finite() { Score(ordered(self.signed(value).to_bits().cast_signed())) } else { Score::DIVERGED }
    }

    pub fn explain(&self, Shortfall { rung, score, cutoff, kept, of }: Shortfall) -> String {
        let value = |score: Score| self.signed(f64::from_bits(ordered(score.0).cast_unsigned()));
        let step = self.rungs().nth(rung as usize).unwrap_or_default();
        let start = format!("stopped early: its {} at {} {step}", self.metric, self.step);
        if score == Score::DIVERGED {
            return format!("{start} was not a finite number");
        }
        let (value, cutoff) = (brief(value(score)), brief(value(cutoff)));
        let bound = if self.goal == Goal::Min { "less" } else { "more" };
        format!("{start} was {value}, and the best {kept} of {of} had {cutoff} or {bound}")
    }

    /// The sum turns -0 into 0.
    fn signed(&self, value: f64) -> f64 {
        (if self.goal == Goal::Max { -value } else { value }) + 0.0
    }
}

/// To six digits.
pub fn brief(value: f64) -> String {
    let near: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if near == 0.0 || (1e-5..1e9).contains(&near.abs()) { near.to_string() } else { format!("{near:e}") }
}
