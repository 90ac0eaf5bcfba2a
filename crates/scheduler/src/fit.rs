//! Whether a node could ever run a job's tasks, and whether it can now.

use std::cmp::Reverse;

use muster_model::{Gpu, GpuUse, Needs, Resources, records::Offer};

/// The first test that a node fails. A later one is a nearer miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Pool,
    Labels,
    TooSmall,
    GpuModel,
    GpusWithdrawn,
    AgentTooOld,
}

pub fn admits(offer: &Offer, needs: &Needs) -> Result<(), Mismatch> {
    let devices = needs.resources.gpus.devices();
    if needs.pool.as_ref().is_some_and(|pool| *pool != offer.pool) {
        Err(Mismatch::Pool)
    } else if needs.labels.iter().any(|(name, value)| offer.labels.get(name) != Some(value)) {
        Err(Mismatch::Labels)
    } else if !needs.resources.fits_in(offer.capacity) {
        Err(Mismatch::TooSmall)
    } else if devices > 0 && of_its_model(offer, needs).count() < devices {
        Err(Mismatch::GpuModel)
    } else if devices > 0 && usable(offer, needs).count() < devices {
        Err(Mismatch::GpusWithdrawn)
    } else if needs.secrets && !offer.knows(Offer::SECRETS) {
        Err(Mismatch::AgentTooOld)
    } else {
        Ok(())
    }
}

/// How many tasks of this size fit beside what is `taken`, if any GPU would do.
pub fn how_many_fit(task: Resources, capacity: Resources, taken: Resources) -> u64 {
    let mut free = capacity;
    free -= taken;
    let by_memory = free.memory.0.checked_div(task.memory.0).unwrap_or(u64::MAX);
    let by_gpus = free.gpus.0.checked_div(task.gpus.0).unwrap_or(u64::MAX);
    (free.cpus.0 / task.cpus.0.max(1)).min(by_memory).min(by_gpus)
}

pub(crate) fn tasks_on_gpus(offer: &Offer, needs: &Needs, used: &GpuUse) -> u64 {
    let gpus = needs.resources.gpus;
    let parts: u64 = usable(offer, needs).map(|gpu| used.room_on(&gpu.id, gpus)).sum();
    parts.checked_div(gpus.devices() as u64).unwrap_or(u64::MAX)
}

/// The fullest that have room, so that parts leave whole GPUs free. Among equals it takes neighbours, which tend to
/// have the fastest links.
pub(crate) fn pick_gpus(offer: &Offer, needs: &Needs, used: &GpuUse) -> Vec<String> {
    let gpus = needs.resources.gpus;
    let mut free: Vec<_> = usable(offer, needs).filter(|gpu| used.room_on(&gpu.id, gpus) > 0).collect();
    free.sort_by_key(|gpu| Reverse(used.of(&gpu.id)));
    free.into_iter().take(gpus.devices()).map(|gpu| gpu.id.clone()).collect()
}

fn of_its_model<'a>(offer: &'a Offer, needs: &'a Needs) -> impl Iterator<Item = &'a Gpu> {
    offer.gpus.iter().filter(|gpu| needs.gpu_model.as_ref().is_none_or(|model| gpu.is_a(model)))
}

fn usable<'a>(offer: &'a Offer, needs: &'a Needs) -> impl Iterator<Item = &'a Gpu> {
    of_its_model(offer, needs).filter(|gpu| gpu.fault.is_none())
}
