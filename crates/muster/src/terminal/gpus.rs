//! A node's GPUs, in words.

use muster_model::Size;
use muster_protocol::api::{Gpu, Node};

pub fn withdrawn(node: &Node) -> usize {
    node.gpus.iter().filter(|gpu| gpu.fault.is_some()).count()
}

/// Given out, of those that work.
pub fn tally(node: &Node) -> Option<String> {
    let working = || node.gpus.iter().filter(|gpu| gpu.fault.is_none());
    let thousandths: u64 = working().map(|gpu| (gpu.given * 1000.0).round() as u64).sum();
    (!node.gpus.is_empty()).then(|| format!("{}/{}", muster_model::Gpus(thousandths), working().count()))
}

pub fn line(gpu: &Gpu) -> String {
    let name = format!("{} ({})", gpu.id, if gpu.model.is_empty() { "unknown model" } else { &gpu.model });
    if let Some(fault) = &gpu.fault {
        return format!("{name}: withdrawn for {fault}");
    }
    let given = if gpu.given > 0.0 { format!("{} given out", gpu.given) } else { "free".to_owned() };
    let busy = gpu.busy_percent.map(|percent| format!("{percent}% busy"));
    let used = gpu.memory_used_bytes.map(|used| format!("{} of {} used", Size(used), Size(gpu.memory_bytes)));
    format!("{name}: {}", [Some(given), busy, used].into_iter().flatten().collect::<Vec<_>>().join(", "))
}
