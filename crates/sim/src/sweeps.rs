//! Trials that report a loss as they run, and what early stopping may do to them.

use muster_core::Request;
use muster_model::{
    AssignmentId, Goal, Outcome, Span, TaskIndex,
    early_stopping::{EarlyStopping, Reading},
    records::{Batch, StopCause},
};
use muster_protocol::link::Order;

use crate::{MachineId, Plan, Sim};

/// Of a trial that is not stopped. The rungs are at 1, 3 and 9.
const STEPS: u64 = 10;

/// Only task 0 has the least, and at every step.
fn loss(trial: TaskIndex, step: u64) -> f64 {
    let flaw = if trial.0 == 0 { 0 } else { 1 + trial.0 * 37 % 101 };
    f64::from(flaw) + 1.0 / step as f64
}

impl Plan {
    pub fn stopping_early(self) -> Self {
        let rule = EarlyStopping { max_step: Some(STEPS), ..EarlyStopping::new("loss", Goal::Min) };
        self.with(|spec| spec.early_stopping = Some(Box::new(rule)))
    }
}

impl Sim {
    /// Each report repeats the earlier ones, as that of an agent does which has had no answer.
    pub(crate) fn plan_reports(&mut self, machine: MachineId, order: &Order, length: Span) {
        if self.users.plan_of(order.task.job).spec.early_stopping.is_none() {
            return;
        }
        let trial = order.task.index;
        for done in 1..=STEPS {
            self.keeper_step(machine, order.id, length * done / STEPS, move |sim, machine, id| {
                let (here, reading) =
                    (&sim.machines[machine], |step| Reading { step: step as f64, value: loss(trial, step) });
                let keeper = &here.keepers[&id];
                if keeper.is_running() && keeper.reachable && here.core.is_some() && here.cut_up_until <= sim.now {
                    sim.request(Request::Judge(id, (1..=done).map(reading).collect()));
                }
            });
        }
    }

    pub(crate) fn note_early_stops(&mut self, batch: &Batch) {
        let open = batch.assignments.values().flatten().filter(|open| matches!(open.stop, Some(StopCause::Early(_))));
        let ended = batch.attempts.iter().filter_map(|((task, _), attempt)| {
            attempt.as_ref().filter(|it| it.outcome == Outcome::StoppedEarly).map(|it| (*task, it.assignment))
        });
        for (task, id) in open.map(|open| (open.task, open.id)).chain(ended) {
            assert!(task.index.0 != 0, "the best trial of job {} is stopped early", task.job);
            self.truth.stopped_early.insert(id);
        }
    }

    /// Whether the decision has reached the disk.
    pub(crate) fn is_stopped_early(&self, id: AssignmentId) -> bool {
        self.truth.stopped_early.contains(&id)
    }
}
