//! GPUs and their hardware errors.

use muster_agent_core::Input;
use muster_model::{Gpu, GpuUse, Gpus, Span};

use crate::{MachineId, Sim, chores::SPOILED, note};

pub(crate) fn devices(gpus: Gpus) -> Vec<Gpu> {
    (0..gpus.devices())
        .map(|id| Gpu { id: format!("g{id}"), model: "NVIDIA A100".to_owned(), ..Gpu::default() })
        .collect()
}

impl Sim {
    /// The tasks on it fail before the agent hears of the error, unless it asks.
    pub(crate) fn break_gpu(&mut self, machine: MachineId, number: usize) {
        let here = &mut self.machines[machine];
        let Some(gpu) = here.offer.gpus.get_mut(number) else { return };
        gpu.fault = Some("Xid 79".to_owned());
        let broken = gpu.id.clone();
        let victims = here.running().filter(|keeper| keeper.order.gpus.contains(&broken));
        for id in victims.map(|keeper| keeper.order.id).collect::<Vec<_>>() {
            self.keeper_step(machine, id, Span::millis(1), |sim, machine, id| sim.exit(machine, id, SPOILED));
        }
        let delay = self.up_to(self.timers.heartbeat);
        self.after(delay, move |sim| sim.report_gpus(machine));
    }

    pub(crate) fn trust_gpus(&mut self, machine: MachineId) {
        note!(self, "m{machine}: its GPUs work again");
        self.machines[machine].offer.gpus.iter_mut().for_each(|gpu| gpu.fault = None);
        self.after(Span::ZERO, move |sim| sim.report_gpus(machine));
    }

    pub(crate) fn report_gpus(&mut self, machine: MachineId) {
        self.tell_agent(machine, Input::Gpus(self.machines[machine].offer.gpus.clone()));
    }

    pub(crate) fn has_broken_gpu(&self, machine: MachineId, own: &[String]) -> bool {
        self.machines[machine].offer.gpus.iter().any(|gpu| gpu.fault.is_some() && own.contains(&gpu.id))
    }

    /// No GPU is given out more than once over.
    pub(crate) fn check_gpus(&self, machine: MachineId) {
        let (here, mut used) = (&self.machines[machine], GpuUse::default());
        for order in here.running().filter(|it| it.reachable).map(|it| &it.order) {
            assert_eq!(order.gpus.len(), order.resources.gpus.devices(), "#{} lacks a GPU", order.id);
            used.add(&order.gpus, order.resources.gpus);
        }
        let overused = here.offer.gpus.iter().find(|gpu| used.of(&gpu.id) > Gpus::ONE);
        assert!(overused.is_none() || !here.surveyed, "m{machine} has given out {overused:?} more than once over");
    }
}
