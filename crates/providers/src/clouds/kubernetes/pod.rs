//! The pod of a machine.

use std::collections::BTreeMap;

use muster_model::{
    Cpus, Size,
    cloud::{Cloud, overlay},
    scaling::{Machine, Shape},
};
use muster_protocol::boot;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Boot, Site,
    clouds::{
        json::items,
        settings::{CLUSTER_TAG, Disk, Tags},
    },
};

pub const CONTAINER: &str = "agent";
const SCRIPT_VARIABLE: &str = "MUSTER_START_UP";
const FOLDER: &str = "/var/lib/muster";
const MEMORY_FOR_A_CPU: Size = Size::gib(2);
/// How long the tasks of an evicted pod have to save.
const GRACE_SECONDS: u32 = 120;
/// By these Muster starts or finds the pod, or the agent knows what it has.
const FIXED: &[&str] = &[
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/labels/muster-cluster",
    "/spec/restartPolicy",
    "/spec/hostPID",
    "/spec/shareProcessNamespace",
    "/spec/containers/0/name",
    "/spec/containers/0/command",
    "/spec/containers/0/args",
    "/spec/containers/0/resources/limits/memory",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    image: String,
    machine_type: Option<String>,
    zone: Option<String>,
    node_selector: BTreeMap<String, String>,
    disk: Option<Disk>,
    identity: Option<String>,
    tags: Tags,
    request: Value,
}

pub fn caveat(cloud: &Cloud, shape: &Shape) -> Option<String> {
    let settings: Settings = cloud.settings_for(shape).ok()?;
    let spec = &settings.request["spec"];
    let is_steered =
        !settings.node_selector.is_empty() || !spec["nodeSelector"].is_null() || !spec["affinity"].is_null();
    (shape.spot && !is_steered).then(|| {
        "Kubernetes has no spot pods, so `spot` picks no node; name your spot nodes' label in `node_selector`"
            .to_owned()
    })
}

pub fn of(cloud: &Cloud, site: &Site, machine: &Machine, boot: &Boot) -> Result<Value, String> {
    let mut settings: Settings = cloud.settings_for(&machine.shape).map_err(|error| error.to_string())?;
    if settings.tags.insert(CLUSTER_TAG.to_owned(), site.tag.to_string()).is_some() {
        return Err(format!("`tags` has {CLUSTER_TAG:?}, by which Muster finds its pods; leave it out"));
    }
    let well_known =
        [("node.kubernetes.io/instance-type", &settings.machine_type), ("topology.kubernetes.io/zone", &settings.zone)];
    let chosen = well_known.into_iter().filter_map(|(label, value)| Some((label.to_owned(), value.clone()?)));
    settings.node_selector.extend(chosen);
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": machine.name,
            "labels": settings.tags,
            // Muster deletes its idle pods, so one that exists has work.
            "annotations": {
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": settings.identity.is_some(),
            // A service named `muster` would otherwise set variables that start with MUSTER_.
            "enableServiceLinks": false,
            "nodeSelector": settings.node_selector,
            "containers": [container(&settings, machine, boot)],
            // A container's own /dev/shm has 64 MiB, too little for a data loader.
            "volumes": [{"name": "muster", "emptyDir": {}}, {"name": "muster-shm", "emptyDir": {"medium": "Memory"}}],
        },
    });
    if let Some(account) = settings.identity {
        pod["spec"]["serviceAccountName"] = account.into();
    }
    if !settings.request.is_null() {
        lay_over(&mut pod, settings.request)?;
    }
    Ok(pod)
}

fn container(settings: &Settings, machine: &Machine, boot: &Boot) -> Value {
    // Left to itself, the agent would offer all that the host has.
    let cpus = machine.shape.cpus.unwrap_or(Cpus::whole(1));
    let memory = machine.shape.memory.unwrap_or(Size::mib((MEMORY_FOR_A_CPU.0 >> 20).saturating_mul(cpus.0) / 1000));
    let mut resources = json!({"cpu": format!("{}m", cpus.0), "memory": memory.0.to_string()});
    if let Some(Disk(size)) = settings.disk {
        resources["ephemeral-storage"] = size.0.to_string().into();
    }
    let mut env = boot.env.clone();
    let own = [
        (boot::CPUS, cpus.to_string()),
        (boot::MEMORY, memory.exact()),
        (boot::DATA_DIR, format!("{FOLDER}/agent")),
        (SCRIPT_VARIABLE, boot.user_data.clone()),
    ];
    env.extend(own.map(|(name, value)| (name.to_owned(), value)));
    match machine.shape.gpus {
        Some(gpus @ 1..) => resources["nvidia.com/gpu"] = gpus.to_string().into(),
        // CUDA's images ask for every GPU of the host.
        _ => drop(env.insert("NVIDIA_VISIBLE_DEVICES".to_owned(), "void".to_owned())),
    }
    // The script holds the token, so it is in no command line. A pool's own `agent` wins over the image's.
    let shortcut = if machine.agent.is_none() { "command -v muster >/dev/null && exec muster agent; " } else { "" };
    let start = format!("script=${SCRIPT_VARIABLE}; unset {SCRIPT_VARIABLE}; {shortcut}eval \"$script\"");
    // The kubelet expands `$(NAME)`, and turns `$$` into `$`.
    let env = env.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    json!({
        "name": CONTAINER,
        "image": settings.image,
        "command": ["/bin/sh", "-c", start],
        "env": env.collect::<Vec<_>>(),
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": "muster", "mountPath": FOLDER}, {"name": "muster-shm", "mountPath": "/dev/shm"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// A container that has the agent's name, or none, is laid over the agent's. The others are added.
fn lay_over(pod: &mut Value, mut request: Value) -> Result<(), String> {
    let own = pod.clone();
    if let Some(given) = request.pointer_mut("/spec/containers") {
        let mut containers = items(&own["spec"]["containers"]).to_vec();
        for container in given.as_array().ok_or("`request`: spec.containers must be a list")? {
            if container.get("name").is_some_and(|name| name != CONTAINER) {
                containers.push(container.clone());
                continue;
            }
            let mut container = container.clone();
            add_to(&containers[0], &mut container, "/env", "name")?;
            add_to(&containers[0], &mut container, "/volumeMounts", "mountPath")?;
            overlay(&mut containers[0], &container);
        }
        *given = containers.into();
    }
    add_to(&own, &mut request, "/spec/volumes", "name")?;
    overlay(pod, &request);

    let env = |pod: &Value| items(&pod["spec"]["containers"][0]["env"]).to_vec();
    let (before, after) = (env(&own), env(pod));
    let field = FIXED.iter().find(|it| pod.pointer(it) != own.pointer(it)).map(|it| it[1..].replace('/', "."));
    let variable = before.iter().find(|it| !after.contains(it)).map(|it| format!("the variable {}", it["name"]));
    match field.or(variable) {
        Some(what) => Err(format!("`request` changes {what}, which Muster sets; leave it out")),
        None => Ok(()),
    }
}

/// Puts Muster's entries before those of the given list, but for any that one of them replaces by its `key`.
fn add_to(own: &Value, given: &mut Value, pointer: &str, key: &str) -> Result<(), String> {
    let (Some(own), Some(given)) = (own.pointer(pointer), given.pointer_mut(pointer)) else { return Ok(()) };
    let added =
        given.as_array().ok_or_else(|| format!("`request`: {} must be a list", pointer[1..].replace('/', ".")))?;
    let kept = items(own).iter().filter(|entry| added.iter().all(|other| other[key] != entry[key]));
    *given = kept.chain(added).cloned().collect();
    Ok(())
}
