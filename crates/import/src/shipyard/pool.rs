//! The pool file and the config file.

use muster_model::blank;

use super::{KEY_VAULT, Site, paths};
use crate::{Draft, Kind, WORK, Yaml, azure, shell, tree::At, variables::Variables};

const OF_POOL: &[(&str, &str)] = &[
    ("autoscale", "Muster launches as many machines as its queue can use, between `min` and `max`"),
    ("node_fill_type", "Muster places tasks by the room on each node"),
    ("max_tasks_per_node", "a node takes as many tasks as their `cpus` allow"),
    ("inter_node_communication_enabled", "machines in one subnet reach each other"),
    ("reboot_on_start_task_failed attempt_recovery_on_unusable", "Muster always repairs or replaces a broken node"),
    ("upload_diagnostics_logs_on_unusable", "the server keeps each node's log; see `muster node logs`"),
    (
        "block_until_all_global_resources_loaded transfer_files_on_pool_creation",
        "a node is ready only once it is prepared",
    ),
    ("ssh rdp remote_access_control", "Muster makes no login of yours; see `muster exec`"),
    ("virtual_network public_ips", "Muster makes no network, and takes no reserved addresses"),
    ("input_data", "a job names what it needs in `inputs`, and each node caches it"),
    ("gpu", "Muster installs no driver; choose an image that has one"),
    ("batch_insights_enabled prometheus", "the server has the metrics, at /metrics"),
    ("certificates per_job_auto_scratch container_runtimes vm_configuration", "Muster has no such feature"),
];
const OF_CONFIG: &[(&str, &str)] = &[
    ("batch_shipyard data_replication", "it is about Shipyard's own workings"),
    ("batch_shipyard.encryption", "credentials are never copied; see `muster secret set`"),
    ("global_resources.singularity_images", "Muster runs only Docker's images"),
    ("global_resources.additional_registries", "a node logs in to registries as its Docker does"),
    ("global_resources.files", "Muster copies nothing into shared storage; see `files`, or a job's `upload`"),
    ("global_resources.volumes", "no imported task uses it"),
];
const DOCKER: &str = "command -v docker || { apt-get update && apt-get install -y docker.io; }";

/// `spec` has nothing in it if there is only a config file.
pub fn translate(spec: &At, site: &Site) -> Draft {
    let config = site.config.clone().unwrap_or_else(|| spec.nothing());
    let mut pool = Draft::new(Kind::Pool, spec.get("id").take_word("name").unwrap_or("shipyard"));
    pool.set("name", pool.stem.clone());
    let mut steps = vec![step("folders", format!("mkdir -p {0}/shared {0}/startup/wd", paths::ROOT))];
    if spec.exists() {
        pool.set("provider", provider(spec));
        size(spec, &mut pool);
        steps.extend(fetch(spec));
        steps.extend(commands(spec, "pre"));
        steps.push(step("docker", DOCKER).noted("Shipyard installed Docker. This does so on Ubuntu and Debian."));
    }
    let checks = mounts(&config, &mut steps);
    steps.extend(commands(spec, "post"));
    pool.set("prepare", Yaml::List(steps));
    pool.set("checks", Yaml::List(checks));
    let images = config.get("global_resources.docker_images").items();
    pool.set("images", Yaml::list(images.iter().map(|image| image.word_or_blank("images", "a container image"))));
    pool.set("mirrors", Yaml::list(config.get("batch_shipyard.fallback_registry").take_word("mirrors")));
    spec.leave_all(OF_POOL);
    spec.get("additional_node_prep").leave_all(&[KEY_VAULT, ("environment_variables", "no command uses them")]);
    config.leave_all(OF_CONFIG);
    pool
}

fn step(name: &str, run: impl Into<Yaml>) -> Yaml {
    Yaml::map([("name", name.into()), ("run", run.into())])
}

fn provider(spec: &At) -> Yaml {
    let network = spec.get("virtual_network");
    let by_name = || {
        let [name, subnet] = ["name", "subnet.name"].map(|key| network.get(key).take_word("provider.subnet"));
        Some(format!("{}/{}", name?, subnet?))
    };
    let id = network.get("arm_subnet_id").take_word("provider.subnet");
    let subnet = id.map(str::to_owned).or_else(by_name);
    let subscription = id.and_then(|id| id.strip_prefix("/subscriptions/")?.split('/').next());
    let key = spec.get("ssh.ssh_public_key_data");
    let key = key.text().filter(|text| !text.contains("...")).and_then(|_| key.take("provider.ssh_key"));
    let parts = ["platform_image.publisher", "platform_image.offer", "platform_image.sku", "platform_image.version"];
    Yaml::map([
        ("type", "azure".into()),
        ("subscription", subscription.map_or_else(|| Yaml::blank(azure::SUBSCRIPTION), Yaml::from)),
        ("resource_group", network.get("resource_group").word_or_blank("provider.resource_group", azure::GROUP)),
        ("region", Yaml::blank("the region")),
        ("subnet", subnet.map_or_else(|| Yaml::blank(azure::SUBNET), Yaml::from)),
        ("ssh_key", key.map_or_else(|| Yaml::blank(azure::SSH_KEY), Yaml::from)),
        ("image", azure::image(&spec.get("vm_configuration"), parts, "custom_image.arm_image_id")),
        (
            "machine_types",
            Yaml::list([spec.get("vm_size").word_or_blank("provider.machine_types", "the size of the machines")]),
        ),
    ])
}

/// `kind` is `dedicated` or `low_priority`. Early releases had one number.
pub fn count<'a>(spec: &At<'a>, kind: &str) -> At<'a> {
    let counts = spec.get("vm_count");
    if counts.text().is_some() && kind == "dedicated" { counts } else { counts.get(kind) }
}

fn size(spec: &At, pool: &mut Draft) {
    let scenario = spec.get("autoscale.scenario");
    let mut kinds = ["low_priority", "dedicated"];
    if scenario.get("bias_node_type").take("the order of shapes") == Some("dedicated") {
        kinds.reverse();
    }
    let (mut shapes, mut min, mut max) = (Vec::new(), 0u32, Some(0u32));
    for kind in kinds {
        let least = count(spec, kind).take_number::<u32>("min").unwrap_or(0);
        // A negative count is no limit.
        let most = match scenario.get("maximum_vm_count").get(kind).take_number::<i64>("max") {
            Some(most) => u32::try_from(most).ok().map(|most| most.max(least)),
            None if spec.get("autoscale.formula").is_set() => None,
            None => Some(least),
        };
        (min, max) = (min.saturating_add(least), max.zip(most).map(|(sum, most)| sum.saturating_add(most)));
        if most != Some(0) {
            let mut shape = vec![("name", Yaml::from(kind.replace('_', "-")))];
            shape.extend((kind == "low_priority").then(|| ("spot", Yaml::text(true))));
            shape.extend(most.map(|most| ("max", Yaml::text(most))));
            shapes.push(Yaml::map(shape));
        }
    }
    pool.set("shapes", Yaml::List(shapes));
    pool.set(
        "min",
        Yaml::text(min).noted("These are kept even when idle. With 0, machines come and go with the work."),
    );
    let unknown = || Yaml::blank("the most machines that the pool may have");
    pool.set("max", max.filter(|max| *max > 0).map_or_else(unknown, Yaml::text));
    if let Some(timeout) = super::job::duration(&spec.get("resize_timeout"), "join_timeout") {
        pool.set("join_timeout", timeout);
    }
}

fn fetch(spec: &At) -> Option<Yaml> {
    let lines = paths::fetch(&spec.get("resource_files").items(), "prepare");
    let script = format!(
        "cd {}/startup/wd || exit\ntest -e .fetched && exit\n{}\ntouch .fetched\n",
        paths::ROOT,
        lines.join("\n")
    );
    (!lines.is_empty()).then(|| step("resource-files", script))
}

fn commands(spec: &At, phase: &str) -> Vec<Yaml> {
    let listed = spec.get("additional_node_prep.commands").or(spec.get("additional_node_prep_commands")).get(phase);
    let steps = (1..).zip(listed.take_texts("prepare")).map(|(number, command)| {
        let mut variables = Variables::default();
        for (name, path) in paths::FOLDERS.iter().filter(|(name, path)| command.contains(name) && *path != WORK) {
            variables.set(name, *path);
        }
        let mut script = format!("cd {}/startup/wd || exit\n", paths::ROOT);
        for (name, value) in spec.get("additional_node_prep.environment_variables").entries() {
            if value.text().is_some_and(|text| crate::secrets::is_secret(name, text)) {
                value.leave(
                    "it is a secret, and all who may read a pool see its steps; `muster secret` serves only jobs",
                );
            } else {
                variables.set(name, paths::expand(&value.take_as_text("prepare")));
            }
        }
        for (name, value) in variables.0 {
            script += &format!("export {}\n", shell::word(&format!("{name}={value}")));
        }
        let name = format!("{phase}-{number}");
        step(&name, script + &shell::once(&format!(".ran-{name}"), "bash -c", command))
    });
    steps.collect()
}

/// Adds a step for each shared volume, and gives its check.
fn mounts(config: &At, steps: &mut Vec<Yaml>) -> Vec<Yaml> {
    let mut checks = Vec::new();
    for (name, volume) in config.get("global_resources.volumes.shared_data_volumes").entries() {
        let (path, entry) = (paths::mount_point(name), volume.get("fstab_entry"));
        let driver = volume.get("volume_driver").take("prepare").unwrap_or("shared");
        let word = |key| entry.get(key).take("prepare").map(shell::word);
        let mount = match (word("fs_spec"), word("fs_vfstype")) {
            (Some(device), Some(kind)) => {
                format!("mount -t {kind} -o {} {device} {path}", word("fs_mntops").unwrap_or_else(|| "defaults".into()))
            }
            _ => blank::mark(&format!("the command that mounts this {driver} volume at {path}")),
        };
        entry.leave("the step mounts it, with no entry in fstab");
        volume.leave_all(&[(
            "storage_account_settings azure_file_share_name azure_blob_container_name mount_options volume_type volume_options",
            "the command that mounts it needs your credentials or addresses, and is yours to fill in",
        )]);
        let (name, is_alive) =
            (crate::draft::plain_name(name), format!("mountpoint -q {path} && ls {path} >/dev/null"));
        steps.push(step(
            &format!("mount-{name}"),
            format!("{is_alive} && exit\numount -l {path}\nmkdir -p {path}\n{mount}\n"),
        ));
        checks.push(step(&name, is_alive));
    }
    checks
}
