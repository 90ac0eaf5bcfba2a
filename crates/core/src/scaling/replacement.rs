//! Repair's last step. A budget bounds what a wrong verdict, or a fault that no machine can mend, may cost.

use muster_model::{
    JobId, NodeId, Span,
    records::{Fitness, Intent},
};

use super::Tracked;
use crate::{Core, Mark, backoff::Backoff, nodes::Node};

/// How long preparing a node again gets to mend it.
const REPAIR_WITHIN: Span = Span::seconds(30);
const SHARE_AT_A_TIME: u32 = 10;
/// When the replacements are broken too, one more is tried at these intervals.
const SOONEST_BEYOND_BUDGET: Span = Span::minutes(2);
const LATEST_BEYOND_BUDGET: Span = Span::minutes(60);
/// With no work to prove it by, a replacement is healthy once its checks have passed for this long.
const PROVED_WHEN_IDLE_FOR: Span = Span::seconds(30);

#[derive(Default)]
pub struct Budget {
    /// Replacements since one last proved healthy.
    pub used: u32,
    /// Only a later machine is one of them.
    after: u64,
    beyond: Backoff,
}

impl Core {
    pub(super) fn replace_broken(&mut self) {
        let now = self.liveness.now();
        let mut broken = Vec::new();
        for machine in self.fleet.machines.values_mut() {
            let Some(node) = machine.node.and_then(|id| self.nodes.get(id)) else { continue };
            let is_in_repair = matches!(node.record.health.fitness, Fitness::Preparing { failure: None, .. });
            if !node.is_out_of_order() || !node.is_available() {
                machine.broken_since = None;
            } else if now - *machine.broken_since.get_or_insert(now) >= REPAIR_WITHIN && !is_in_repair {
                broken.push((machine.record.number, node.record.id));
            }
        }
        self.renew_budgets();
        // A broken replacement goes first, so that a fault of the whole pool costs none of the other machines.
        broken.sort_unstable();
        for (_, id) in broken.into_iter().rev() {
            let cause = self.nodes.get(id).and_then(|node| self.node_reason(node)).unwrap_or_default();
            self.replace(id, &format!("repairs did not mend it: {cause}"));
        }
    }

    fn renew_budgets(&mut self) {
        let is_healthy = |node: &Node| {
            let is_quiet = node.is_idle() && self.liveness.now() - node.last_work >= PROVED_WHEN_IDLE_FOR;
            node.takes_work()
                && node.record.doubt.is_none()
                && (node.repute.has_worked() || (is_quiet && !self.docket.has_jobs()))
        };
        let proves = |it: &Tracked, budget: &Budget| {
            it.record.number > budget.after && it.node.and_then(|id| self.nodes.get(id)).is_some_and(is_healthy)
        };
        let in_use = self.fleet.pools.iter().filter(|(_, elastic)| elastic.budget.used > 0);
        let proved = in_use.filter(|(pool, elastic)| self.machines_of(pool).any(|it| proves(it, &elastic.budget)));
        for pool in proved.map(|(pool, _)| pool.clone()).collect::<Vec<_>>() {
            self.elastic(&pool).budget = Budget::default();
        }
    }

    /// For a paused job that has worked before, in pools that are at their `max`.
    pub(super) fn make_room_for_trial(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.progress.was_good) else { return };
        let has_had_repairs = job.blame.paused_for(self.liveness.now()) >= REPAIR_WITHIN;
        let is_full = |node: &Node| {
            let pool = &node.record.offer.pool;
            self.scaling_of(pool).is_some_and(|scaling| self.census(pool).staying() >= scaling.max)
        };
        let is_ours = |node: &&Node| self.is_rented(node.record.id);
        let spare = self.candidates(job).filter(is_ours).filter(|node| has_had_repairs && job.shuns(node));
        if let Some(node) = spare.min_by_key(|node| node.assignments.len()).filter(|node| is_full(node)) {
            self.replace(node.record.id, &format!("job {id} fails on every node, and a fresh machine is tried"));
        }
    }

    fn replace(&mut self, id: NodeId, cause: &str) {
        let (now, after) = (self.liveness.now(), self.counters.machine);
        let Some(node) = self.nodes.get(id).filter(|node| node.record.intent == Intent::Active) else { return };
        let pool = node.record.offer.pool.clone();
        let most = (self.census(&pool).total() / SHARE_AT_A_TIME).max(1);
        let budget = &mut self.elastic(&pool).budget;
        if budget.used >= most && !budget.beyond.is_due(now) {
            return self.marks.hit(Mark::OutOfBudget);
        }
        if budget.used == 0 {
            budget.after = after;
        }
        budget.used += 1;
        if budget.used >= most {
            budget.beyond.wait(now, SOONEST_BEYOND_BUDGET, LATEST_BEYOND_BUDGET);
        }
        self.marks.hit(Mark::MachineReplaced);
        self.retire(id, cause.to_owned());
    }
}
