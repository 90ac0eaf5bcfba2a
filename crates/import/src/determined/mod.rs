//! A Determined experiment, as one job.

mod environment;
mod launcher;
mod search;

use crate::{
    Draft, ImportError, Kind, Locate, WORK, Yaml,
    account::printable,
    braces,
    tree::{At, Tree},
    variables::Variables,
};

/// More slots than this are taken to span nodes.
const GPUS_IN_A_MACHINE: u32 = 8;
const LONGEST_NAME: usize = 128;
const DEFAULT_RESTARTS: u32 = 5;
const DEFAULT_CONCURRENT_TRIALS: u32 = 16;
const DEFAULT_PRIORITY: i32 = 42;
const CREDENTIAL: &str = "credentials are never copied; nodes use their own";
const REASONS: &[(&str, &str)] = &[
    ("description labels workspace project", "a job has only a name"),
    (
        "min_validation_period min_checkpoint_period checkpoint_policy perform_initial_validation records_per_epoch \
         scheduling_unit optimizations data reproducibility searcher.max_length searcher.max_time searcher.time_metric",
        "Muster has no training loop; your program decides this",
    ),
    ("debug profiling log_policies retention_policy tensorboard_storage integrations", "Muster has no such feature"),
    ("environment.registry_auth checkpoint_storage.access_key checkpoint_storage.secret_key", CREDENTIAL),
    ("checkpoint_storage.connection_string checkpoint_storage.credential", CREDENTIAL),
    (
        "checkpoint_storage",
        "Muster keeps the latest checkpoint of each task, to resume from; keep results with `outputs`",
    ),
    ("environment.force_pull_image", "to be sure of an image, name it by its digest"),
    ("environment.pod_spec", "a pod is a pool's machine; see `request` in the pool file"),
    (
        "environment.add_capabilities environment.drop_capabilities environment.ports environment.proxy_ports resources.devices",
        "a task's container has no such option",
    ),
    ("resources.shm_size", "/dev/shm is as large as the job's `memory`"),
    ("resources.weight", "a share belongs to a token; see `muster token create --share`"),
    ("slurm pbs", "Muster is the scheduler"),
];

pub fn is_one(tree: &Tree) -> bool {
    let has = |key| tree.root().get(key).exists();
    has("searcher") || has("entrypoint") && ["hyperparameters", "resources", "environment", "name"].into_iter().any(has)
}

pub fn translate(tree: &Tree, stem: &str, locate: Locate) -> Result<Draft, ImportError> {
    let root = tree.root();
    let name = root.get("name").take("name").unwrap_or(stem);
    let mut job = Draft::new(Kind::Job, name);
    job.introduce(&format!("the Determined experiment {}", tree.name));
    job.note(
        "No Determined master runs here, so the program must do without its API: read the HPARAM_ variables, append \
         metrics as JSON lines to $MUSTER_METRICS_FILE, and keep checkpoints in $MUSTER_CHECKPOINT_DIR.",
    );
    job.set("name", String::from_iter(printable(name).chars().take(LONGEST_NAME)));

    let mut variables = Variables::default();
    let given = root.get("environment.environment_variables");
    let slots = root.get("resources.slots_per_trial").take_number::<u32>("gpus").unwrap_or(1);
    let exports = environment::read(&for_device(&given, slots), &mut variables);
    let (search, parameters) = search::read(&root, &mut variables)?;
    let is_single_node = root.get("resources.is_single_node").take_flag("nodes") == Some(true);
    let spans_nodes = slots > GPUS_IN_A_MACHINE && !is_single_node;
    let is_gang = spans_nodes && search.is_empty();
    let (line, note) = launcher::command(&root.get("entrypoint"), (!spans_nodes).then_some(slots), is_gang);
    let command = Yaml::from(braces::mark(&(exports + &line), &parameters));
    job.set("command", note.into_iter().fold(command, Yaml::noted));
    let folder = locate(&tree.name, ".").map_or_else(|| Yaml::blank("the folder of the code"), Yaml::from);
    job.set("upload", folder.noted("The code, which `det experiment create` took as its last argument."));
    container(&root, slots, &mut job);
    place(&root, slots, spans_nodes, is_gang, &mut job);
    if is_gang {
        root.leave_all(&[("searcher.max_concurrent_trials resources.max_slots", "a gang is one trial")]);
    } else if let Some(most) = max_parallel(&root, slots) {
        job.set("max_parallel", most);
    }
    job.set(
        "retries",
        match root.get("max_restarts").take_number::<u32>("retries") {
            Some(restarts) => Yaml::text(restarts),
            None => Yaml::text(DEFAULT_RESTARTS).noted("Determined's default."),
        },
    );
    if let Some(prefix) = checkpoint_prefix(&root.get("checkpoint_storage")) {
        job.set("checkpoint_to", prefix);
    }
    search.into_iter().for_each(|(key, value)| job.set(key, value));
    job.set_env(variables.0);
    root.leave_all(REASONS);
    Ok(job)
}

/// A setting may have one value for each kind of slot.
fn for_device<'a>(at: &At<'a>, slots: u32) -> At<'a> {
    let order = if slots == 0 { ["cpu", "cuda", "gpu", "rocm"] } else { ["cuda", "gpu", "cpu", "rocm"] };
    let chosen = order.iter().map(|kind| at.get(kind)).find(At::is_set);
    chosen.inspect(|_| at.leave("it is for another kind of slot")).unwrap_or_else(|| at.clone())
}

fn container(root: &At, slots: u32, job: &mut Draft) {
    let (mut volumes, mut is_moved) = (Vec::new(), false);
    for mount in root.get("bind_mounts").items() {
        let (Some(host), Some(inside)) =
            (mount.get("host_path").take("volumes"), mount.get("container_path").take("volumes"))
        else {
            volumes.push(muster_model::blank::mark("a bind mount that lacked a path, as HOST:CONTAINER"));
            continue;
        };
        let inside = if inside.starts_with('/') {
            inside.to_owned()
        } else {
            format!("{WORK}/{}", inside.trim_start_matches("./"))
        };
        let mode = if mount.get("read_only").take_flag("volumes") == Some(true) { ":ro" } else { "" };
        is_moved |= inside != host;
        volumes.push(if inside == host { format!("{host}{mode}") } else { format!("{host}:{inside}{mode}") });
        mount.get("propagation").leave("a volume that the host mounts again reaches the container by itself");
    }
    let image = for_device(&root.get("environment.image"), slots);
    if image.is_set() || is_moved {
        let advice = "A container is held to `cpus`, which is 1 unless you set it.";
        job.set("image", image.word_or_blank("image", "the container image").noted(advice));
    } else {
        job.note(
            "The experiment used Determined's default image. This job runs outside a container until you add `image`.",
        );
    }
    job.set("volumes", Yaml::list(volumes));
}

fn place(root: &At, slots: u32, spans_nodes: bool, is_gang: bool, job: &mut Draft) {
    if is_gang {
        job.set("nodes", Yaml::blank(&format!("the number of machines that have {slots} GPUs together")));
        job.set("gpus", Yaml::blank("the GPUs of one machine"));
    } else if spans_nodes {
        let why = format!("A trial had {slots} slots, but a trial of a sweep runs on one node.");
        job.set("gpus", Yaml::blank("the GPUs of one trial, on one machine").noted(why));
    } else if slots > 0 {
        job.set(
            "gpus",
            Yaml::text(slots).noted("The slots of a trial, all on one node. Where a slot was a CPU, write `cpus`."),
        );
    }
    if let Some(pool) = root.get("resources.resource_pool").take_word("pool") {
        job.set("pool", pool);
    }
    if let Some(priority) = root.get("resources.priority").take_number::<i16>("priority") {
        let why = format!(
            "Higher runs first here, and 0 stands for Determined's {DEFAULT_PRIORITY}. If Determined ran on \
            Kubernetes, where higher ran first too, change the sign."
        );
        job.set("priority", Yaml::text(DEFAULT_PRIORITY - i32::from(priority)).noted(why));
    }
}

fn max_parallel(root: &At, slots: u32) -> Option<Yaml> {
    let is_sweep = root.get("searcher.name").text().is_some_and(|name| name != "single");
    let limit =
        |at: At, each: u32| Some((at.take_number::<u32>("max_parallel").filter(|most| *most > 0)? / each).max(1));
    let (trials, by_slots) =
        (root.get("searcher.max_concurrent_trials"), limit(root.get("resources.max_slots"), slots.max(1)));
    if is_sweep && !trials.is_set() && by_slots.is_none_or(|most| most > DEFAULT_CONCURRENT_TRIALS) {
        return Some(Yaml::text(DEFAULT_CONCURRENT_TRIALS).noted("Determined's default."));
    }
    limit(trials, 1).into_iter().chain(by_slots).min().map(Yaml::text)
}

fn checkpoint_prefix(storage: &At) -> Option<String> {
    let (scheme, top, below) = match storage.get("type").text()? {
        "s3" => ("s3://", "bucket", "prefix"),
        "gcs" => ("gs://", "bucket", "prefix"),
        "azure" => ("az://", "container", "prefix"),
        "shared_fs" => ("file://", "host_path", "storage_path"),
        _ => return None,
    };
    let top = storage.get(top).take_word("checkpoint_to")?.trim_end_matches('/');
    storage.get("type").take("checkpoint_to");
    Some(match storage.get(below).take_word("checkpoint_to") {
        Some(path) if scheme == "file://" && path.starts_with('/') => {
            format!("{scheme}{}/", path.trim_end_matches('/'))
        }
        Some(path) => format!("{scheme}{top}/{}/", path.trim_matches('/')),
        None => format!("{scheme}{top}/"),
    })
}
