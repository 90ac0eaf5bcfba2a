//! What a node says of its GPUs.

use muster_model::{Gpu, GpuReading, Gpus, NodeId};
use muster_protocol::api;

use super::Node;
use crate::{Core, Mark};

impl Core {
    pub(crate) fn on_gpus(&mut self, id: NodeId, gpus: Vec<Gpu>) {
        let Some(before) = self.nodes.get(id).map(|node| node.record.offer.gpus.clone()) else { return };
        self.amend_node(id, |record| {
            (record.offer.capacity.gpus, record.offer.gpus) = (Gpus::whole(gpus.len() as u64), gpus);
        });
        self.announce_gpus(id, &before);
        self.learn_shape_of(id);
    }

    pub(crate) fn on_gpu_readings(&mut self, id: NodeId, readings: Vec<GpuReading>) {
        if let Some(node) = self.nodes.get_mut(id) {
            node.gpu_readings = readings;
        }
    }

    pub(super) fn announce_gpus(&mut self, id: NodeId, before: &[Gpu]) {
        let Some(node) = self.nodes.get(id) else { return };
        let (name, gpus) = (node.record.name.clone(), node.record.offer.gpus.clone());
        for Gpu { id: gpu, fault, .. } in gpus {
            match (before.iter().any(|it| it.id == gpu && it.fault.is_some()), fault) {
                (false, Some(fault)) => {
                    self.marks.hit(Mark::GpuWithdrawn);
                    let message = format!("GPU {gpu} of node {name:?} is withdrawn, and the others work on: {fault}");
                    self.node_event(id, "gpu_withdrawn", message);
                }
                (true, None) => {
                    self.node_event(id, "gpu_restored", format!("GPU {gpu} of node {name:?} is in use again"))
                }
                _ => {}
            }
        }
    }
}

impl Node {
    pub fn withdrawn_gpus(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record.offer.gpus.iter().filter_map(|gpu| Some((gpu.id.as_str(), gpu.fault.as_deref()?)))
    }

    pub fn gpu_views(&self) -> Vec<api::Gpu> {
        let view = |gpu: &Gpu| {
            let reading = self.gpu_readings.iter().find(|reading| reading.id == gpu.id && self.link.is_some());
            api::Gpu {
                id: gpu.id.clone(),
                model: gpu.model.clone(),
                given: self.load.gpus().of(&gpu.id).min(Gpus::ONE).as_f64(),
                busy_percent: reading.and_then(|reading| reading.busy_percent),
                memory_bytes: gpu.memory.0,
                memory_used_bytes: reading.and_then(|reading| reading.memory_used).map(|used| used.0),
                fault: gpu.fault.clone(),
            }
        };
        self.record.offer.gpus.iter().map(view).collect()
    }
}
