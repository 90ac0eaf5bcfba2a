//! A Ray cluster file, as one pool.

mod machines;
mod setup;

use self::machines::{Cloud, Keys};
use crate::{
    Draft, ImportError, Kind, Locate, Yaml,
    tree::{At, Tree},
};

const DEFAULT_WORKERS: u32 = 2;
const HEAD: &str = "there is no head node: `muster server` runs on a machine of your own";
const REASONS: &[(&str, &str)] = &[
    ("head_node head_node_type head_setup_commands docker.head_image docker.head_run_options", HEAD),
    ("provider.head_ip provider.external_head_ip", HEAD),
    (
        "head_start_ray_commands worker_start_ray_commands",
        "Muster starts its own agent; a job that needs Ray starts it in a gang",
    ),
    (
        "upscaling_speed autoscaling_mode target_utilization_fraction initial_workers",
        "Muster launches at once as many machines as its queue can use",
    ),
    ("provider.cache_stopped_nodes", "Muster deletes machines, and never stops them"),
    ("cluster_synced_files file_mounts_sync_continuously", "`files` are copied when the pool is applied"),
    ("rsync_exclude rsync_filter", "`files` copies whole folders, but for .git"),
    ("docker", "each task gets a container of its own, from its job's `image`, `volumes`, `memory` and `gpus`"),
    ("auth", "the agent dials the server, so nobody logs in to a cloud's machine"),
    ("provider.aws_credentials provider.gcp_credentials", "credentials are never copied; the server uses its own"),
    ("provider.security_group", "Muster makes no security group; name one in `security_groups`"),
];

pub fn is_one(tree: &Tree) -> bool {
    let root = tree.root();
    let keys = ["cluster_name", "available_node_types", "worker_nodes", "head_node", "max_workers", "auth"];
    root.get("provider").exists() && keys.iter().any(|key| root.get(key).exists())
}

pub fn translate(tree: &Tree, locate: Locate) -> Result<Draft, ImportError> {
    let root = tree.root();
    let kind = root.get("provider.type");
    let cloud = match kind.take("provider.type").map(str::to_ascii_lowercase).as_deref() {
        Some("aws") => Some(Cloud::Aws),
        Some("gcp") => Some(Cloud::Gcp),
        Some("azure") => Some(Cloud::Azure),
        Some("local") => None,
        _ => return Err(kind.error("`provider.type` must be aws, gcp, azure or local; no other is translated")),
    };
    // The pool `default` is that of every agent that names none.
    let name = root.get("cluster_name").take("name").filter(|name| *name != "default");
    let mut pool = Draft::new(Kind::Pool, name.unwrap_or("ray"));
    pool.introduce(&format!("the Ray cluster file {}", tree.name));
    pool.set("name", pool.stem.clone());
    match cloud {
        Some(cloud) => in_a_cloud(&root, cloud, &mut pool),
        None => on_hosts(&root, &mut pool),
    }
    if let Some(minutes) = root.get("idle_timeout_minutes").take_number::<f64>("idle_timeout") {
        pool.set("idle_timeout", format!("{minutes}m"));
    }
    setup::translate(tree, cloud, locate, &mut pool);
    root.leave_all(REASONS);
    Ok(pool)
}

fn on_hosts(root: &At, pool: &mut Draft) {
    let user = root.get("auth.ssh_user");
    let login = match user.take_word("provider.options") {
        None if user.is_set() => Some(muster_model::blank::mark("the user to log in as")),
        login => login.map(str::to_owned),
    };
    let mut options = Vec::from_iter(login.into_iter().flat_map(|login| ["-l".to_owned(), login]));
    if let Some(key) = root.get("auth.ssh_private_key").take_word("provider.options") {
        options.extend(["-i".to_owned(), key.to_owned()]);
    }
    if let Some(command) = root.get("auth.ssh_proxy_command").take("provider.options") {
        options.extend(["-o".to_owned(), format!("ProxyCommand={command}")]);
    }
    let workers = root.get("provider.worker_ips").items();
    let listed = if workers.is_empty() { root.get("provider.head_ip").items() } else { workers };
    let is_a_host = |host: &&At| !host.text().is_some_and(|name| name.ends_with("_HOSTNAME"));
    let hosts = Vec::from_iter(listed.iter().filter(is_a_host).filter_map(|host| host.take_word("provider.hosts")));
    listed.iter().for_each(|host| host.leave("it is a placeholder"));
    let count = hosts.len() as u32;
    let hosts = if count == 0 {
        Yaml::list([Yaml::blank("a host, and an entry for each other one")])
    } else {
        Yaml::list(hosts)
    };
    let mut provider = vec![("type", "ssh".into()), ("hosts", hosts)];
    provider.extend(
        (!options.is_empty()).then(|| ("options", Yaml::list(options).noted("The server runs ssh with these."))),
    );
    pool.set("provider", Yaml::map(provider));
    root.get("provider.coordinator_address").leave("Muster has no coordinator; list the hosts");

    let max = root.get("max_workers");
    if max.is("0") {
        max.leave("0 would allow no machine, so every host is used");
    }
    let max = Some(max).filter(|max| !max.is("0")).and_then(|max| max.take_number::<u32>("max"));
    let most = max.unwrap_or(u32::MAX).min(if count == 0 { u32::MAX } else { count });
    // Ray keeps all of its hosts unless it is told otherwise.
    pool.set("min", Yaml::text(root.get("min_workers").take_number("min").unwrap_or(count).min(most)));
    if max.is_some() {
        pool.set("max", Yaml::text(most));
    }
}

struct Shape {
    keys: Keys,
    min: u32,
    max: Option<u32>,
}

fn in_a_cloud(root: &At, cloud: Cloud, pool: &mut Draft) {
    let mut provider = cloud.provider(root);
    let mut shapes = shapes(root, cloud);
    // A pool keeps its `min` in the first shapes that have room.
    shapes.sort_by_key(|shape| shape.min == 0);
    let images = Vec::from_iter(shapes.iter().map(|shape| shape.keys.iter().find(|(key, _)| *key == "image").cloned()));
    if images.windows(2).all(|pair| pair[0] == pair[1]) {
        provider.extend(images.into_iter().flatten().next());
        shapes.iter_mut().for_each(|shape| shape.keys.retain(|(key, _)| *key != "image"));
    }
    let room = shapes.iter().try_fold(0u32, |sum, shape| Some(sum.saturating_add(shape.max?)));
    let max = root.get("max_workers").take_number::<u32>("max");
    let min = shapes.iter().fold(0u32, |sum, shape| sum.saturating_add(shape.min));
    let min = root.get("min_workers").take_number("min").unwrap_or(0).max(min);
    let min = min.min(max.unwrap_or(u32::MAX)).min(room.unwrap_or(u32::MAX));
    let are_several = shapes.len() > 1;

    pool.set("provider", Yaml::map(provider));
    pool.set("shapes", Yaml::list(shapes.into_iter().map(|shape| Yaml::map(shape.keys))));
    pool.set(
        "min",
        match Yaml::text(min) {
            value if min > 0 && are_several => value.noted("For the whole pool: a shape has no `min` of its own."),
            value => value,
        },
    );
    pool.set(
        "max",
        match max {
            Some(0) => Yaml::text(1).noted("Ray had only its head, which did the work."),
            Some(max) => Yaml::text(max),
            None if min > DEFAULT_WORKERS => Yaml::text(min),
            None => Yaml::text(DEFAULT_WORKERS).noted("Ray's default."),
        },
    );
}

fn shapes(root: &At, cloud: Cloud) -> Vec<Shape> {
    let types = root.get("available_node_types").entries();
    if types.is_empty() {
        let is_alone = root.get("max_workers").is("0") || !root.get("worker_nodes").is_set();
        let config = root.get(if is_alone && root.get("head_node").is_set() { "head_node" } else { "worker_nodes" });
        root.get("worker_nodes").leave("the cluster has no workers");
        let keys = [vec![("name", "worker".into())], cloud.machine(&config)].concat();
        return vec![Shape { keys, min: 0, max: None }];
    }
    let default_head = if cloud == Cloud::Gcp { "ray_head_default" } else { "ray.head.default" };
    let head = root.get("head_node_type").text().unwrap_or(default_head);
    let mut workers = Vec::new();
    for (name, node) in &types {
        let most = node.get("max_workers").number::<u32>();
        if *name == head && most.unwrap_or(0) == 0 && types.len() > 1 {
            node.leave(HEAD);
        } else if cloud == Cloud::Gcp && node.get("node_config.acceleratorType").is_set() {
            node.leave("Muster launches no TPUs");
        } else {
            workers.push((*name, node));
        }
    }
    if workers.is_empty() {
        let keys = [vec![("name", "worker".into())], cloud.machine(&root.nothing())].concat();
        return vec![Shape { keys, min: 0, max: None }];
    }
    workers.iter().map(|(name, node)| shape(name, node, cloud, *name == head, workers.len() > 1)).collect()
}

fn shape(name: &str, node: &At, cloud: Cloud, is_head: bool, are_several: bool) -> Shape {
    let mut keys = [vec![("name", name.into())], cloud.machine(&node.get("node_config"))].concat();
    let mut labels = Vec::from_iter(are_several.then(|| ("node_type", Yaml::from(name))));
    for (resource, amount) in node.get("resources").entries() {
        match resource {
            "CPU" | "GPU" => {
                let key = if resource == "CPU" { "cpus" } else { "gpus" };
                keys.extend(
                    amount.take_number::<u32>(key).filter(|count| *count > 0).map(|count| (key, Yaml::text(count))),
                );
            }
            "memory" => keys.extend(amount.take_number::<u64>("memory").map(|bytes| ("memory", Yaml::text(bytes)))),
            _ => amount.leave("Muster counts only CPUs, memory and GPUs; ask for such machines by a label"),
        }
    }
    for (label, value) in node.get("labels").entries() {
        labels.extend(value.take("labels").map(|value| (label, value.into())));
    }
    keys.extend((!labels.is_empty()).then(|| ("labels", Yaml::map(labels))));
    let max = node.get("max_workers").take_number::<u32>("shapes.max").map(|max| max.max(is_head.into()));
    keys.extend(max.map(|max| ("max", Yaml::text(max))));
    node.leave_all(&[(
        "worker_setup_commands initialization_commands docker",
        "all shapes of a pool are prepared alike; give this one a pool of its own",
    )]);
    Shape { keys, min: node.get("min_workers").take_number("min").unwrap_or(0), max }
}
