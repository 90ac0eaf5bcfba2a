//! What a node has been given, running or queued.

use std::collections::BTreeMap;

use muster_model::{GpuUse, Needs, Resources, records::Offer};

use crate::{Rank, fit};

#[derive(Clone, Debug, Default)]
pub struct Load {
    total: Resources,
    by_job: BTreeMap<Rank, (Resources, GpuUse)>,
    gpus: GpuUse,
}

impl Load {
    pub fn add(&mut self, job: Rank, resources: Resources, gpus: &[String]) {
        self.total += resources;
        let (share, on_gpus) = self.by_job.entry(job).or_default();
        *share += resources;
        on_gpus.add(gpus, resources.gpus);
        self.gpus.add(gpus, resources.gpus);
    }

    pub fn remove(&mut self, job: Rank, resources: Resources, gpus: &[String]) {
        self.total -= resources;
        self.gpus.remove(gpus, resources.gpus);
        let (share, on_gpus) = self.by_job.entry(job).or_default();
        *share -= resources;
        on_gpus.remove(gpus, resources.gpus);
        if *share == Resources::default() {
            self.by_job.remove(&job);
        }
    }

    /// Adds one task, on the GPUs that it would get.
    pub fn suppose(&mut self, job: Rank, offer: &Offer, needs: &Needs) {
        self.add(job, needs.resources, &self.gpus_for(offer, needs));
    }

    pub fn total(&self) -> Resources {
        self.total
    }

    pub fn gpus(&self) -> &GpuUse {
        &self.gpus
    }

    pub fn of(&self, job: Rank) -> Resources {
        self.by_job.get(&job).map(|(share, _)| *share).unwrap_or_default()
    }

    /// Whether a task that starts now leaves room for one of the blocked job, once only those jobs are left that the
    /// blocked one need not wait for.
    pub fn leaves_room(&self, offer: &Offer, task: &Needs, (blocked, needs): (Rank, &Needs)) -> bool {
        let mut stays = Self { total: task.resources, ..Self::default() };
        stays.gpus.add(&self.gpus_for(offer, task), task.resources.gpus);
        for (_, (share, on_gpus)) in self.by_job.iter().filter(|(other, _)| blocked.may_pass(**other)) {
            stays.total += *share;
            stays.gpus.add_all(on_gpus);
        }
        if task.resources.gpus.is_none() || needs.resources.gpus.is_none() {
            (stays.total.gpus, stays.gpus) = Default::default();
        }
        stays.has_room(offer, needs)
    }

    /// A node with a queue has no room, not even for a task that asks for none of what is queued for.
    pub fn has_room(&self, offer: &Offer, needs: &Needs) -> bool {
        (self.total + needs.resources).fits_in(offer.capacity) && fit::tasks_on_gpus(offer, needs, &self.gpus) > 0
    }

    pub fn gpus_for(&self, offer: &Offer, needs: &Needs) -> Vec<String> {
        if needs.resources.gpus.is_none() { Vec::new() } else { fit::pick_gpus(offer, needs, &self.gpus) }
    }
}
