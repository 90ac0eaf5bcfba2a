//! A stored job, written as a job file again.

use serde_json::{Value, json};

use super::{sweep, volumes};
use crate::{Command, IndexSet, JobSpec};

/// Reads back to the same spec. Keys that have no value are left out. `base_env` and `notify` may hold secrets.
pub fn to_json(spec: &JobSpec) -> Value {
    let (run, resources) = (&spec.run, spec.needs.resources);
    let is_array =
        spec.table.is_none() && spec.sweep.is_none() && spec.gang.is_none() && spec.indexes != IndexSet::counting(1);
    let mut file = json!({
        "name": spec.name,
        "command": match &run.command {
            Command::List(words) => json!(words),
            Command::Shell(script) => json!(script),
        },
        "array": is_array.then(|| spec.indexes.to_string()),
        "each": spec.table.as_ref().map(|table| json!({"table": table, "rows": spec.indexes.count()})),
        "grid": spec.sweep.as_ref().map(|sweep| &sweep.grid).filter(|grid| !grid.is_empty()),
        "random": spec.sweep.as_ref().and_then(|sweep| sweep.random.as_ref()).map(sweep::write_random),
        "early_stopping": spec.early_stopping,
        "cpus": resources.cpus.as_f64(),
        "memory": (resources.memory.0 > 0).then(|| resources.memory.exact()),
        "gpus": (!resources.gpus.is_none()).then(|| resources.gpus.as_f64()),
        "gpu_model": spec.needs.gpu_model,
        "nodes": spec.gang.map(|_| spec.indexes.count()),
        "ends_with": spec.gang,
        "preemptible": spec.preemptible.then_some(true),
        "pool": spec.needs.pool,
        "labels": (!spec.needs.labels.is_empty()).then_some(&spec.needs.labels),
        "priority": spec.priority,
        "max_parallel": spec.max_parallel,
        "env": (!run.env.is_empty()).then_some(&run.env),
        "secrets": (!run.secrets.is_empty()).then_some(&run.secrets),
        "base_env": run.base_env,
        "workdir": run.workdir,
        "upload": run.upload.as_ref().map(|archive| json!({"archive": archive})),
        "outputs": (!run.outputs.is_empty()).then_some(&run.outputs),
        "output_to": run.output_to,
        "checkpoint_to": run.checkpoint_to,
        "inputs": (!run.inputs.is_empty()).then_some(&run.inputs),
        "retries": spec.retries,
        "timeout": run.timeout.map(|timeout| timeout.to_string()),
        "grace": run.grace.to_string(),
        "ok_codes": run.ok_codes,
        "after": (!spec.after.is_empty()).then_some(&spec.after),
        "lost_after": spec.lost_after.map(|lost_after| lost_after.to_string()),
        "on_node_fault": spec.on_node_fault,
        "image": run.image,
        "volumes": (!run.volumes.is_empty()).then(|| run.volumes.iter().map(volumes::write).collect::<Value>()),
        "notify": spec.notify,
        "brake": (!run.brake).then_some(false),
    });
    if let Value::Object(keys) = &mut file {
        keys.retain(|_, value| !value.is_null());
    }
    file
}

/// For whoever may read the job: without what may be secret.
pub fn shown(spec: &JobSpec) -> Value {
    let mut file = to_json(spec);
    if let Value::Object(keys) = &mut file {
        keys.remove("base_env");
        keys.entry("notify").and_modify(|url| *url = "(hidden)".into());
    }
    file
}
