//! What machines have cost. It is only shown, so the wall clock may measure it, and counts the server's downtime too.

use muster_model::{
    JobId, Span, WallTime,
    records::{Assignment, AttemptRecord},
    scaling::{MachinePhase, Money},
};

use super::Tracked;
use crate::Core;

const HOUR: Span = Span::minutes(60);

impl Core {
    /// Of the job's attempts that still run.
    pub fn running_cost(&self, job: JobId) -> Option<Money> {
        let records = self.assignments.of_job(job).into_iter().filter_map(|id| self.assignments.get(id));
        let running = records.filter(|record| record.is_running());
        sum(running.filter_map(|record| self.share(record, self.since(record.started?))))
    }

    pub(crate) fn pool_cost(&self, pool: &str) -> Option<Money> {
        let spec = self.pools.spec(pool)?;
        let has_a_price = spec.scaling.as_ref()?.shapes.iter().any(|shape| shape.price.is_some());
        let spent = Some(spec.account.spent).filter(|spent| has_a_price || spent.0 > 0);
        sum(self.machines_of(pool).filter_map(|machine| self.cost_of(machine)).chain(spent))
    }

    pub(crate) fn bill(&mut self, record: &Assignment, attempt: &AttemptRecord) {
        let elapsed = match attempt.output {
            Some(_) => Span::millis(attempt.usage.elapsed_us / 1000),
            None => attempt.started.map_or(Span::ZERO, |started| self.since(started)),
        };
        if let Some(cost) = self.share(record, elapsed)
            && let Some(job) = self.jobs.change(record.task.job)
        {
            job.progress.cost = sum(job.progress.cost.into_iter().chain([cost]));
        }
    }

    pub(super) fn book(&mut self, machine: &Tracked) {
        if let Some(cost) = self.cost_of(machine) {
            self.amend_account(&machine.record.pool, |account| {
                account.spent.0 = account.spent.0.saturating_add(cost.0)
            });
        }
    }

    fn cost_of(&self, machine: &Tracked) -> Option<Money> {
        let price = machine
            .record
            .shape
            .price
            .filter(|_| machine.sent.is_some() && machine.record.phase != MachinePhase::Refused)?;
        Some(part_of(price, self.since(machine.record.launched).0.into(), HOUR.0.into()))
    }

    /// By its part of the node's CPUs, or of its GPUs if that is larger.
    fn share(&self, record: &Assignment, elapsed: Span) -> Option<Money> {
        let node = &self.nodes.get(record.node)?.record;
        let price = self.fleet.machines.get(&node.name)?.record.shape.price?;
        let (own, all) = (record.resources, node.offer.capacity);
        let by = |own: u64, all: u64| {
            part_of(
                price,
                u128::from(elapsed.0) * u128::from(own),
                u128::from(HOUR.0) * u128::from(all.max(own).max(1)),
            )
        };
        Some(by(own.cpus.0, all.cpus.0).max(by(own.gpus.0, all.gpus.0)))
    }

    fn since(&self, time: WallTime) -> Span {
        Span(self.wall.0.saturating_sub(time.0).try_into().unwrap_or(0))
    }
}

fn part_of(price: Money, part: u128, whole: u128) -> Money {
    Money((u128::from(price.0).saturating_mul(part).saturating_add(whole / 2) / whole).try_into().unwrap_or(u64::MAX))
}

fn sum(costs: impl Iterator<Item = Money>) -> Option<Money> {
    costs.reduce(|total, cost| Money(total.0.saturating_add(cost.0)))
}
