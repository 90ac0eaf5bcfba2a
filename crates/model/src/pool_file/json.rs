//! A stored pool, written as a pool file again.

use serde_json::{Map, Value, json};

use super::{clouds, scaling::ONLY_SHAPE};
use crate::{
    PoolSpec, Size, Step,
    job_file::volumes,
    scaling::{Money, ProviderKind, ProviderSpec, Scaling, Shape},
};

/// Reads back to the same spec. Keys that have no entries are left out.
pub fn to_json(spec: &PoolSpec) -> Value {
    let setup = &spec.setup;
    let step = |step: &Step| json!({"name": step.name, "run": step.run, "timeout": step.timeout.to_string()});
    let files = setup.files.iter().map(|file| {
        let kind = if file.is_folder { "folder" } else { "file" };
        (file.target.clone(), json!({kind: file.archive}))
    });
    let checks = setup.checks.iter().map(|check| {
        let mut entry = step(&check.step);
        entry["every"] = check.every.to_string().into();
        entry
    });
    let file = json!({
        "name": spec.name,
        "labels": spec.labels,
        "user": setup.user,
        "files": files.collect::<Map<_, _>>(),
        "prepare": setup.prepare.iter().map(step).collect::<Value>(),
        "checks": checks.collect::<Value>(),
        "images": setup.images,
        "mirrors": setup.mirrors,
    });
    filled([file].into_iter().chain(spec.scaling.as_ref().map(scaling)))
}

/// One map of all the keys that have a value.
fn filled(maps: impl IntoIterator<Item = Value>) -> Value {
    let keys = maps.into_iter().filter_map(|map| if let Value::Object(keys) = map { Some(keys) } else { None });
    let has_value = |(_, value): &(String, Value)| !value.is_null() && *value != json!([]) && *value != json!({});
    Value::Object(keys.flatten().filter(has_value).collect())
}

fn scaling(scaling: &Scaling) -> Value {
    let is_ssh = matches!(scaling.provider.kind, ProviderKind::Ssh { .. });
    let shapes = clouds::gather(scaling.shapes.iter().map(|shape| &**shape));
    let is_node = is_ssh || matches!(&shapes[..], [only] if only.name == ONLY_SHAPE && only.max.is_none());
    let listed = shapes.iter().map(|it| filled([json!({"name": it.name, "max": it.max}), node(it)]));
    json!({
        "provider": provider(&scaling.provider),
        "node": shapes.first().filter(|_| is_node).map(node),
        "shapes": (!is_node).then(|| listed.collect::<Value>()),
        "min": scaling.min,
        "max": scaling.max,
        "idle_timeout": scaling.idle_timeout.to_string(),
        "join_timeout": scaling.join_timeout.to_string(),
        "agent": scaling.agent.as_ref().map(|archive| json!({"file": archive})),
    })
}

fn provider(ProviderSpec { kind, poll, timeout }: &ProviderSpec) -> Value {
    let own = match kind {
        ProviderKind::Local => json!({}),
        ProviderKind::Cloud(cloud) => cloud.settings.clone().into(),
        ProviderKind::Command { program } => json!({"program": program}),
        ProviderKind::Ssh { hosts, options, folder } => json!({"hosts": hosts, "options": options, "folder": folder}),
        ProviderKind::Docker { image, network, volumes } => {
            json!({"image": image, "network": network, "volumes": volumes.iter().map(volumes::write).collect::<Value>()})
        }
    };
    filled([json!({"type": kind.word(), "poll": poll.to_string(), "timeout": timeout.to_string()}), own])
}

fn node(shape: &Shape) -> Value {
    filled([
        shape.settings.clone().into(),
        json!({
            "cpus": shape.cpus.map(|cpus| cpus.as_f64()),
            "memory": shape.memory.map(Size::exact),
            "gpus": shape.gpus,
            "price": shape.price.map(Money::as_f64),
            "spot": shape.spot.then_some(true),
            "labels": shape.labels,
            "options": shape.options,
        }),
    ])
}
