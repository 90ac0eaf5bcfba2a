//! What an editor is told of each key of a job.

use serde_json::{Value, json};

use super::{
    KEYS,
    sweep::{RANGES, RULE_KEYS},
};
use crate::schema::{ANY, LIST, MAP, NUMBER, OBJECT, SWITCH, TEXT, WORD, closed, file, key, with};

/// `command` is not required, since a flag may give it.
pub fn job() -> Value {
    file("Muster job", closed(&[KEYS, &["base_env"]].concat(), of_job))
}

fn of_job(name: &str) -> Value {
    let one_of = |words: [&str; 2], description| with(key(WORD, description), json!({"examples": words}));
    match name {
        "name" => key(TEXT, "Shown in lists. Default: the start of the command."),
        "command" => key(LIST, "A list is run as it is, and a string by /bin/sh -c."),
        "array" => key(LIST, "The tasks' indexes, like 1-1000, 0-99:10 or 1,5,7-9."),
        "each" => key(&["object", "array", "string"], "One task for each line, row, object or item of this."),
        "grid" => key(OBJECT, "A list of values for each parameter. There is one trial for each combination."),
        "random" => with(key(OBJECT, "Seeded samples from a range for each parameter."), random()),
        "early_stopping" => with(key(OBJECT, "How poor trials are stopped."), closed(RULE_KEYS, of_rule)),
        "nodes" => key(NUMBER, "A gang of this many tasks, which start together, one on each node."),
        "ends_with" => one_of(["all", "leader"], "`leader` ends a gang once rank 0 has succeeded. Default: all."),
        "cpus" => key(NUMBER, "Reserved for each task; may be a fraction. Default: 1."),
        "memory" => key(NUMBER, "Reserved for each task, and its limit, like 512MiB or 4G."),
        "gpus" => key(NUMBER, "For each task: whole GPUs, or a part of one."),
        "gpu_model" => key(TEXT, "Only GPUs whose name has these words, such as A100."),
        "preemptible" => key(SWITCH, "A job of a higher priority may stop its tasks. Default: false."),
        "pool" => key(TEXT, "Run only in this pool."),
        "labels" => key(MAP, "Run only on nodes that have all of these."),
        "priority" => key(NUMBER, "Higher runs first. Default: 0."),
        "max_parallel" => key(NUMBER, "The most tasks that run at once."),
        "env" => key(MAP, "Variables for each task."),
        "base_env" => key(MAP, "Stands in for the agent's environment. The command line sets it on the local cluster."),
        "secrets" => key(LIST, "Names of secrets, each given as a variable."),
        "workdir" => key(TEXT, "The working folder, on the node. Default: an empty one."),
        "upload" => key(&["object", "string"], "A folder that is sent along, and becomes the working folder."),
        "inputs" => key(MAP, "From a path in the working folder to the location that is downloaded there first."),
        "outputs" => key(LIST, "Patterns of files to keep, relative to the working folder."),
        "output_to" => key(TEXT, "The prefix that the outputs go under. Default: the server."),
        "checkpoint_to" => key(TEXT, "The prefix that checkpoints go under. Default: the server."),
        "retries" => key(NUMBER, "Further attempts after a task's own failure. Default: 0."),
        "timeout" => key(NUMBER, "The limit on one attempt, like 90m, 1h30m or 01:30:00."),
        "grace" => key(NUMBER, "The time from SIGTERM to SIGKILL. Default: 10s."),
        "ok_codes" => key(LIST, "The exit codes that mean success. Default: [0]."),
        "after" => key(LIST, "The ids of jobs that must succeed first."),
        "lost_after" => key(NUMBER, "How long a node may be silent before its tasks run elsewhere, or `never`."),
        "on_node_fault" => one_of(["rerun", "fail"], "`fail` is for a task that must not start twice. Default: rerun."),
        "image" => key(TEXT, "Run in a container of this image."),
        "volumes" => key(ANY, "Paths of the node that the tasks need, as HOST[:CONTAINER][:ro]."),
        "brake" => key(SWITCH, "`false` lets every task run, however many fail. Default: true."),
        "notify" => key(WORD, "The URL of a webhook, which is called when the job ends or is held."),
        _ => json!({}),
    }
}

fn random() -> Value {
    let range = |name: &str| match name {
        "uniform" => key(LIST, "A number from [LOW, HIGH]."),
        "log_uniform" => key(LIST, "A number from [LOW, HIGH], with each power of ten equally likely."),
        "integer" => key(LIST, "A whole number from [LOW, HIGH], both included."),
        "choice" => key(LIST, "One of these values."),
        _ => json!({}),
    };
    json!({
        "properties": {"samples": key(NUMBER, "The number of trials."), "seed": key(NUMBER, "Default: 0.")},
        "required": ["samples"],
        "additionalProperties": closed(RANGES, range),
    })
}

fn of_rule(name: &str) -> Value {
    match name {
        "metric" => key(TEXT, "The metric by which trials are compared."),
        "goal" => with(key(WORD, "Whether less or more is better. Default: min."), json!({"examples": ["min", "max"]})),
        "step" => key(TEXT, "The name of the value that says how far a trial has come, such as epoch."),
        "first_rung" => key(NUMBER, "The step at which trials are first compared."),
        "reduction_factor" => key(NUMBER, "One trial in this many goes on at each rung."),
        "max_step" => key(NUMBER, "The step at which a trial ends; none is stopped from there on."),
        _ => json!({}),
    }
}
