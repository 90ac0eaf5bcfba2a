//! The jobs of a random story.

use muster_model::{Cpus, EndsWith, Gpus, JobId, LostAfter, OnNodeFault, Resources, Size, Span, Volume};

use super::{LARGEST_GANG, Scenario};
use crate::{MOUNT, Plan, gang, tasks};

impl Scenario<'_> {
    pub(super) fn submit(&mut self) {
        let (count, longest) = match self.sim.rng.u32(..3) {
            0 => (self.sim.rng.u32(20..150), Span::millis(self.sim.rng.u64(1..60))),
            1 => (self.sim.rng.u32(1..30), self.lost_after / 4),
            _ => (self.sim.rng.u32(1..8), self.lost_after * 4),
        };
        let failure_rate = *self.choose(&[0.0, 0.0, 0.0, 0.0, 0.1, 0.3, 0.6, 0.9, 1.0]);
        self.vary_and_submit(Plan { shortest: Span::ZERO, longest, failure_rate, ..tasks(count) });
    }

    pub(super) fn submit_gang(&mut self) {
        let longest = *self.choose(&[Span::millis(50), self.lost_after / 2, self.lost_after * 3]);
        let (failure_rate, hangs) = (*self.choose(&[0.0, 0.0, 0.0, 0.3]), self.sim.one_in(3));
        let ends_with = *self.choose(&[EndsWith::All, EndsWith::All, EndsWith::Leader]);
        let plan =
            Plan { shortest: longest / 2, longest, failure_rate, hangs, ..gang(self.sim.rng.u32(1..=LARGEST_GANG)) };
        self.vary_and_submit(plan.with(|spec| spec.gang = Some(ends_with)));
    }

    /// Short jobs of one task, which nodes come to queue, and then some long ones.
    pub(super) fn submit_singles(&mut self) {
        for (count, longest) in [(60, Span::millis(5)), (20, self.lost_after / 4)] {
            let plan = Plan { shortest: Span::ZERO, longest, ..tasks(1) };
            let plan = plan.with(|spec| spec.needs.resources.cpus = Cpus(500));
            for _ in 0..count {
                self.sim.submit_and_go_on(plan.clone());
            }
        }
    }

    fn vary_and_submit(&mut self, mut plan: Plan) {
        let (count, gpus) = (plan.spec.indexes.count(), *self.choose(&[0, 0, 0, 0, 0, 0, 400, 1000, 2000]));
        (plan.talkative, plan.owner) = (self.sim.one_in(4), *self.choose(&["ann", "ann", "bo"]));
        let sim = &mut *self.sim;
        let spec = &mut plan.spec;
        spec.needs.resources = Resources::new(Cpus(sim.rng.u64(1..=4) * 500), Size::gib(sim.rng.u64(0..=2)));
        spec.needs.resources.gpus = Gpus(gpus);
        spec.priority = sim.rng.i32(0..=4) / 3;
        spec.retries = sim.rng.u32(0..=2);
        spec.max_parallel = (spec.gang.is_none() && sim.one_in(6)).then(|| sim.rng.u32(1..=3));
        if sim.one_in(6) {
            let can_end = |job: &JobId| !sim.users.plan_of(*job).is_hopeless();
            spec.after.extend(sim.rng.choice(sim.users.acknowledged().filter(can_end).collect::<Vec<_>>()));
        }
        let harsh = !sim.truth.harmless;
        let plan = match sim.rng.u32(..12) {
            0 | 1 => plan.never_twice(),
            2 | 3 => plan.lost_after(LostAfter::Never),
            4 => plan.lost_after(LostAfter::Silence(self.lost_after * 2)),
            5 if harsh => plan.lost_after(LostAfter::Silence(self.lost_after / 2)),
            6 if harsh && sim.one_in(3) => plan.with_killer(0),
            _ => plan,
        };
        let first_bad = sim.rng.u32(..count);
        let plan = match sim.rng.u32(..24) {
            0..=2 => plan.with_bad_inputs(first_bad..first_bad + count / 4),
            3..=6 => plan.in_folder(MOUNT),
            7 => plan.in_folder("/mnt/typo"),
            8 => plan.with_missing_image(),
            10 | 11 => {
                let volume = Volume { host: MOUNT.to_owned(), container: MOUNT.to_owned(), read_only: false };
                plan.with_run(|run| run.volumes = vec![volume])
            }
            9 => plan.with_run(|run| run.brake = false),
            _ => plan,
        };
        let plan = if sim.one_in(4) { plan.publishing() } else { plan };
        let plan = if plan.spec.gang.is_none() && sim.one_in(8) { plan.stopping_early() } else { plan };
        let plan = plan.with(|spec| spec.preemptible = spec.on_node_fault == OnNodeFault::Rerun && sim.one_in(3));
        sim.submit_and_go_on(plan);
    }
}
