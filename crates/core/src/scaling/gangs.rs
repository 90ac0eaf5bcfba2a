//! A gang gets all the machines that it lacks, or none.

use std::collections::BTreeMap;

use muster_model::{Needs, records::Intent};
use muster_scheduler::admits;

use super::{
    Tracked,
    demand::{Place, Plan, Source},
};
use crate::{Core, jobs::Job, nodes::Node};

impl Core {
    pub(super) fn plan_gang<'a>(
        &'a self,
        job: &Job,
        places: &mut Vec<Place<'a>>,
        sources: &mut [Source<'a>],
        plan: &mut Plan,
    ) {
        let needs = &job.header.spec.needs;
        if let Some(start) = job.gang_start() {
            // Its members are being stopped, and it will want their nodes again.
            return plan.needed.extend(start.members.iter().map(|member| self.name_of(member.node).to_owned()));
        }
        if self.most_seats_for(needs) < job.size() {
            return;
        }
        let mut missing = job.size() as u64;
        for place in places.iter_mut() {
            if missing > 0 && place.bin.take(needs, 1) > 0 {
                missing -= 1;
                plan.needed.extend(place.name.map(str::to_owned));
            }
        }
        for source in sources.iter_mut() {
            missing = self.draw(source, needs, missing, 1, places, plan);
        }
        if let Some(pool) = self.elastic_pool_for(needs) {
            *plan.unmet.entry(pool.to_owned()).or_default() += missing as u32;
        }
    }

    /// How many members the cluster could seat if nothing else ran, and every pool were at its `max`.
    pub(crate) fn most_seats_for(&self, needs: &Needs) -> usize {
        let is_lasting =
            |node: &&Node| !node.is_lost() && node.record.intent == Intent::Active && !self.is_rented(node.record.id);
        let fixed = self.nodes.listed().filter(is_lasting).filter(|node| admits(&node.record.offer, needs).is_ok());
        let rented = self.pools.elastic().map(|(spec, scaling)| {
            let shapes = scaling.shapes.iter().filter(|shape| self.imagine(spec, shape).room_for(needs) > 0);
            let families: BTreeMap<_, _> =
                shapes.map(|shape| (shape.family(), shape.max.unwrap_or(scaling.max))).collect();
            families.into_values().fold(0, u32::saturating_add).min(scaling.max) as usize
        });
        fixed.count() + rented.sum::<usize>()
    }

    /// Those that are starting or being prepared, and could take such a task.
    pub(crate) fn machines_on_their_way(&self, needs: &Needs) -> usize {
        let is_coming = |machine: &&Tracked| match machine.node.and_then(|id| self.nodes.get(id)) {
            Some(node) => node.is_available() && !node.takes_work() && !node.is_out_of_order(),
            None => machine.is_starting(),
        };
        let fits = |Tracked { record, .. }: &&Tracked| {
            self.pools.spec(&record.pool).is_some_and(|spec| self.imagine(spec, &record.shape).room_for(needs) > 0)
        };
        self.fleet.machines.values().filter(is_coming).filter(fits).count()
    }
}
