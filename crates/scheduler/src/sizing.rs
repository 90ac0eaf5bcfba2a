//! How many more machines a queue can use: its tasks are placed, by the rules of placement, on nodes real and imaginary.

use std::borrow::Cow;

use muster_model::{Gpu, GpuUse, Gpus, Needs, Resources, Span, limits, records::Offer};

use crate::{Load, admits, fit, how_many_fit};

pub struct Bin<'a> {
    offer: Cow<'a, Offer>,
    taken: Resources,
    gpus: GpuUse,
    /// It has the GPUs of the offer's capacity, but which they are is not known.
    has_any_model: bool,
    /// For a machine of unknown size.
    pub most_tasks: u64,
}

impl<'a> Bin<'a> {
    pub fn new(offer: Cow<'a, Offer>, load: &Load) -> Self {
        Self { offer, taken: load.total(), gpus: load.gpus().clone(), has_any_model: false, most_tasks: u64::MAX }
    }

    /// A machine that is yet to come. If its offer lists no GPU, those of its capacity are of any model.
    pub fn imagined(mut offer: Offer) -> Self {
        let has_any_model = offer.gpus.is_empty();
        if has_any_model && offer.capacity.gpus <= Gpus::whole(limits::GPUS_IN_A_NODE.into()) {
            let ids = 0..offer.capacity.gpus.devices();
            offer.gpus = ids.map(|id| Gpu { id: id.to_string(), ..Gpu::default() }).collect();
        }
        Self { has_any_model, ..Self::new(Cow::Owned(offer), &Load::default()) }
    }

    /// With no model where any is possible, and no GPUs where even their number is unknown.
    fn relaxed<'n>(&self, needs: &'n Needs) -> Cow<'n, Needs> {
        if !self.has_any_model || needs.resources.gpus.is_none() {
            return Cow::Borrowed(needs);
        }
        let is_boundless = self.offer.gpus.is_empty() && !self.offer.capacity.gpus.is_none();
        let gpus = if is_boundless { Gpus::NONE } else { needs.resources.gpus };
        Cow::Owned(Needs { resources: Resources { gpus, ..needs.resources }, gpu_model: None, ..needs.clone() })
    }

    pub fn room_for(&self, needs: &Needs) -> u64 {
        let needs = self.relaxed(needs);
        if admits(&self.offer, &needs).is_err() {
            return 0;
        }
        let on_gpus = fit::tasks_on_gpus(&self.offer, &needs, &self.gpus);
        how_many_fit(needs.resources, self.offer.capacity, self.taken).min(on_gpus).min(self.most_tasks)
    }

    /// Returns how many it took.
    pub fn take(&mut self, needs: &Needs, count: u64) -> u64 {
        let taken = self.room_for(needs).min(count);
        let needs = self.relaxed(needs);
        for _ in (0..taken).take_while(|_| !needs.resources.gpus.is_none()) {
            self.gpus.add(&fit::pick_gpus(&self.offer, &needs, &self.gpus), needs.resources.gpus);
        }
        self.taken += needs.resources.times(taken);
        self.most_tasks -= taken;
        taken
    }

    pub fn is_full(&self) -> bool {
        self.most_tasks == 0 || self.taken.cpus >= self.offer.capacity.cpus
    }
}

/// How many more slots are worth having for `waiting` tasks that each take `pace`, beside the `slots` that the job has.
///
/// What those finish while a machine boots needs no machine, and a new slot should work for as long as its boot took.
pub fn slots_worth_having(waiting: u64, slots: u64, pace: Span, boot: Span) -> u64 {
    let pace = pace.0.max(1);
    let left = waiting.saturating_sub(slots.saturating_mul(boot.0) / pace);
    left.div_ceil((boot.0 / pace).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_tasks_earn_fewer_slots_than_long_ones() {
        let worth = |waiting, pace| slots_worth_having(waiting, 10, pace, Span::minutes(1));
        assert_eq!(worth(500, Span::seconds(1)), 0);
        assert_eq!(worth(6600, Span::seconds(1)), 100);
        assert_eq!(worth(500, Span::minutes(30)), 500);
    }
}
