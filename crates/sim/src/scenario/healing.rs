//! The end of a random story, after which the cluster must converge.

use muster_core::{Invitation, Request};
use muster_model::{Cpus, Gpus, LostAfter, NodeState, Resources, Size, Span, records::Standing};

use super::{LARGEST_GANG, POOLS, Scenario};
use crate::{mounting_pool, note};

impl Scenario<'_> {
    /// The faults run out, and an operator does what only an operator can.
    pub(super) fn heal(&mut self) {
        self.sim.run_for(self.lost_after * 5 + self.recovery() * 2);
        note!(self.sim, "HEALING");
        self.sim.connections.iter_mut().for_each(|connection| connection.lag = Span::ZERO);
        let has_gangs = self.sim.users.plan_numbers.keys().any(|job| self.sim.users.plan_of(*job).spec.gang.is_some());
        for _ in 0..if has_gangs || self.sim.users.is_waiting_for_an_id() { LARGEST_GANG } else { 1 } {
            self.sim
                .add_machine("default", Resources { cpus: Cpus::whole(4), memory: Size::gib(4), gpus: Gpus::whole(2) });
        }
        for machine in 0..self.sim.machines.len() {
            self.sim.undrain(machine);
        }
        POOLS.iter().for_each(|pool| self.sim.apply(mounting_pool(pool, "last", None)));
        let jobs: Vec<_> = self.sim.disk.jobs.keys().copied().collect();
        jobs.into_iter().for_each(|job| self.sim.request(Request::Resume(job)));
        self.give_proof();
    }

    /// Work that waits for proof from a machine or a folder that is gone gets it by the node's removal.
    fn give_proof(&mut self) {
        let awaiting_proof: Vec<_> = (0..self.sim.machines.len())
            .filter(|machine| {
                let here = &self.sim.machines[*machine];
                let name = &here.name;
                let is_silent = self.sim.node_state(*machine) != Some(NodeState::Ready);
                let is_shared = self.sim.has_twin(*machine);
                self.sim.disk.assignments.values().any(|open| {
                    let waits = self.sim.users.plan_of(open.task.job).spec.lost_after == Some(LostAfter::Never);
                    let is_out_of_reach = open.standing == Standing::Stranded
                        || (is_silent && (here.gone || here.invitation == Invitation::Machine));
                    waits && self.sim.disk.nodes[&open.node].name == *name && (is_out_of_reach || is_shared)
                })
            })
            .collect();
        awaiting_proof.into_iter().for_each(|machine| self.sim.remove(machine));
    }
}
