//! What the node has, and how much of it live attempts use.

use muster_model::{Gpu, GpuUse, Resources, records::Offer};
use muster_protocol::link::Order;

use super::Attempt;

pub struct Room {
    pub capacity: Resources,
    gpus: Vec<Gpu>,
    in_use: Resources,
    gpu_use: GpuUse,
}

impl Room {
    pub fn new(offer: &Offer) -> Self {
        Self {
            capacity: offer.capacity,
            gpus: offer.gpus.clone(),
            in_use: Resources::default(),
            gpu_use: GpuUse::default(),
        }
    }

    pub fn follow(&mut self, offer: &Offer) {
        (self.capacity, self.gpus) = (offer.capacity, offer.gpus.clone());
    }

    /// The id and the fault of each.
    pub fn withdrawn_gpus(&self) -> Vec<(String, String)> {
        self.gpus.iter().filter_map(|gpu| Some((gpu.id.clone(), gpu.fault.clone()?))).collect()
    }

    pub fn has_gpus_of(&self, order: &Order) -> bool {
        order.gpus.iter().all(|id| self.gpus.iter().any(|gpu| gpu.id == *id && gpu.fault.is_none()))
    }

    pub fn fits(&self, order: &Order) -> bool {
        // The server does not count an attempt that it has given up, so it may have given its GPU to another.
        let is_free = |gpu: &String| self.gpu_use.room_on(gpu, order.resources.gpus) > 0;
        (self.in_use + order.resources).fits_in(self.capacity) && order.gpus.iter().all(is_free)
    }

    pub fn occupy(&mut self, attempt: &Attempt) {
        self.in_use += attempt.resources;
        self.gpu_use.add(&attempt.gpus, attempt.resources.gpus);
    }

    pub fn vacate(&mut self, attempt: &Attempt) {
        self.in_use -= attempt.resources;
        self.gpu_use.remove(&attempt.gpus, attempt.resources.gpus);
    }
}
