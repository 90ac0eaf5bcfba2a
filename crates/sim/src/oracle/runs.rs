//! When an attempt may be started or stopped.

use muster_core::Invitation;
use muster_model::{JobId, LostAfter, OnNodeFault, Resources, records::Intent};
use muster_protocol::link::Order;

use crate::{
    MachineId, Sim,
    truth::{Fate, Run},
};

impl Sim {
    pub(crate) fn check_start(&mut self, machine: MachineId, order: &Order, in_use: Resources) {
        let (task, here) = (order.task, &self.machines[machine]);
        // An agent that has not heard from its keepers goes by what the server knows.
        assert!(in_use.fits_in(here.offer.capacity) || !here.surveyed, "m{machine} runs more than it has: {in_use}");
        let earlier = self.truth.runs_of(task);
        assert!(earlier.iter().all(|run| run.number != order.attempt), "{task} has two attempts {}", order.attempt);

        let spec = &self.users.plan_of(task.job).spec;
        let was_retried = self.disk.jobs.get(&task.job).is_none_or(|(_, progress)| progress.round > 0);
        let is_excused = |run: &Run| {
            self.users.canceled.contains(&task.job) || self.is_disowned(run.machine) || self.is_given_up(run.machine)
        };
        let is_within_retries = earlier.len() as u32 <= spec.retries || was_retried || earlier.iter().any(is_excused);
        assert!(
            spec.on_node_fault == OnNodeFault::Rerun || is_within_retries,
            "blame runs {task} again, which it must not"
        );
        // `check_stop` has seen to it that these were stopped for a reason.
        let goes_with_others = |run: &Run| run.fate != Fate::Running && (spec.gang.is_some() || spec.preemptible);
        for run in earlier.iter().filter(|run| !matches!(run.fate, Fate::Failed | Fate::Spoiled) && !is_excused(run)) {
            let is_free = !self.truth.harmless || goes_with_others(run);
            assert!(is_free, "{task} starts again, though its attempt {} is {:?}", run.number, run.fate);
            assert!(
                spec.on_node_fault == OnNodeFault::Rerun || was_retried || goes_with_others(run),
                "{task} must never start twice, and does"
            );
            let waits_for_proof = spec.lost_after == Some(LostAfter::Never);
            assert!(!waits_for_proof || run.fate != Fate::Running, "{task} waits for proof, and runs twice at once");
        }
        let run = Run { id: order.id, number: order.attempt, machine, fate: Fate::Running };
        self.truth.runs.entry(task).or_default().push(run);
    }

    /// No attempt is stopped except by a user, for a higher priority, with its gang, early, or for another copy that
    /// is older or has succeeded.
    pub(crate) fn check_stop(&self, machine: MachineId, order: &Order) {
        let job = order.task.job;
        let by_user =
            self.users.canceled.contains(&job) || self.users.deleted.contains(&job) || self.is_disowned(machine);
        let for_a_copy = self.truth.runs_of(order.task).iter().any(|other| {
            let has_the_result = other.fate == Fate::Succeeded || self.is_stopped_early(other.id);
            (other.id != order.id && has_the_result)
                || (other.id < order.id
                    && self.truth.seen_running.get(&other.id).is_some_and(|newest| *newest >= order.id))
        });
        let is_taken_away = self.machines[machine].was_noticed || self.is_given_up(machine);
        let spec = &self.users.plan_of(job).spec;
        let is_higher = |other: &JobId| self.users.plan_of(*other).spec.priority > spec.priority;
        let is_preempted = spec.preemptible && self.users.plan_numbers.keys().any(is_higher);
        // A member's node may be lost while the member still runs.
        let with_its_gang = spec.gang.is_some() && (!self.truth.harmless || self.has_lost_a_peer(order));
        assert!(
            by_user || for_a_copy || self.is_stopped_early(order.id) || is_taken_away || is_preempted || with_its_gang,
            "healthy work is killed: #{} of {} on m{machine}",
            order.id,
            order.task
        );
    }

    /// The autoscaler is deleting it, having lost it or been told that it is gone.
    fn is_given_up(&self, machine: MachineId) -> bool {
        let here = &self.machines[machine];
        let mut nodes = self.disk.nodes.values().filter(|node| node.name == here.name);
        here.invitation == Invitation::Machine
            && !self.truth.harmless
            && nodes.any(|node| matches!(node.intent, Intent::Removing(_) | Intent::Removed(_)))
    }

    /// An operator has said that the machine's node is gone, or it shares its credential with a copy that may have
    /// passed for its reboot.
    pub(crate) fn is_disowned(&self, machine: MachineId) -> bool {
        self.users.removed.contains(&self.machines[machine].name) || (self.has_twin(machine) && !self.truth.harmless)
    }
}
