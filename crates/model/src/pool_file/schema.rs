//! What an editor is told of each key of a pool.

use serde_json::{Value, json};

use super::{KEYS, SCALING_KEYS, provider, scaling, steps};
use crate::{
    Platform,
    schema::{ANY, LIST, MAP, NUMBER, OBJECT, SWITCH, TEXT, closed, file, key, with},
};

pub fn pool() -> Value {
    with(file("Muster pool", closed(&[KEYS, SCALING_KEYS].concat(), of_pool)), json!({"required": ["name"]}))
}

fn of_pool(name: &str) -> Value {
    match name {
        "name" => key(TEXT, "The pool's name."),
        "labels" => key(MAP, "Given to each node, unless its agent has a label of that name."),
        "user" => key(TEXT, "The account that runs the tasks. Default: the agent's."),
        "files" => key(OBJECT, "From an absolute path on the node to the file or folder that is put there."),
        "prepare" => list("Steps that run in order, at every boot and for every repair.", step(steps::STEP_KEYS)),
        "checks" => list("Commands that must pass for a node to take tasks.", step(steps::CHECK_KEYS)),
        "images" => key(LIST, "Images that are pulled before the node is ready."),
        "mirrors" => key(LIST, "Registries that are tried when an image's own registry fails."),
        "provider" => with(key(OBJECT, "Where machines come from. Without it, agents are started by hand."), source()),
        "node" => with(key(OBJECT, "The one shape of the pool's machines."), shape(&[])),
        "shapes" => list("In the place of `node`: shapes in order of preference.", shape(scaling::LISTED_KEYS)),
        "price" => key(NUMBER, "For an hour, for each shape that gives none."),
        "min" => key(NUMBER, "The machines that the pool keeps, even idle. Default: 0."),
        "max" => key(NUMBER, "The most machines."),
        "idle_timeout" => key(NUMBER, "A machine that has been idle this long is deleted. Default: 5m."),
        "join_timeout" => key(NUMBER, "A machine that has not joined after this long is deleted. Default: 10m."),
        "agent" => key(&["object", "string"], "A `muster` program for the machines. Default: the server's own."),
        _ => json!({}),
    }
}

/// One entry may stand in the place of the list.
fn list(description: &str, entry: Value) -> Value {
    with(with(key(ANY, description), json!({"items": entry})), entry)
}

fn step(keys: &[&str]) -> Value {
    let describe = |name: &str| match name {
        "run" => key(TEXT, "A string for sh -c. Any exit code but 0 is a failure."),
        "name" => key(TEXT, "Shown in reasons and logs. Default: its position."),
        "timeout" => key(NUMBER, "Past this it has failed. Default: 10m for a step, 10s for a check."),
        "every" => key(NUMBER, "The time between two runs. Default: 30s."),
        _ => json!({}),
    };
    with(closed(keys, describe), json!({"required": ["run"]}))
}

/// Each type has its own keys.
fn source() -> Value {
    let of_type = |word: &&str| {
        let keys = closed(&provider::keys_of(word).unwrap_or_default(), of_provider);
        json!({"if": {"properties": {"type": {"const": word}}, "required": ["type"]}, "then": keys})
    };
    json!({
        "properties": {"type": with(of_provider("type"), json!({"enum": provider::TYPES}))},
        "required": ["type"],
        "allOf": provider::TYPES.iter().map(of_type).collect::<Vec<_>>(),
    })
}

fn shape(more: &[&'static str]) -> Value {
    let platforms = provider::TYPES.iter().map(|word| word.parse::<Platform>().ok());
    let keys: Vec<_> = platforms.flat_map(scaling::node_keys).chain(more.iter().copied()).collect();
    closed(&keys, |name| match name {
        "name" => key(TEXT, "The shape's name. Default: its position."),
        "max" => key(NUMBER, "The most machines of this shape."),
        "cpus" => key(NUMBER, "The CPUs that a machine offers."),
        "memory" => key(NUMBER, "The memory that a machine offers, like 16GiB."),
        "gpus" => key(NUMBER, "The GPUs that a machine offers."),
        "price" => key(NUMBER, "For an hour, without a currency."),
        "spot" => key(SWITCH, "The machine may be taken away. Default: false."),
        "labels" => key(MAP, "Given to its nodes, besides the pool's."),
        "options" => key(MAP, "Text that is passed to the provider."),
        _ => of_provider(name),
    })
}

fn of_provider(name: &str) -> Value {
    match name {
        "type" => key(&["string"], "The kind of provider."),
        "poll" => key(NUMBER, "The time between two listings."),
        "timeout" => key(NUMBER, "The deadline of one call. Default: 1m."),
        "program" => key(TEXT, "The program that launches, lists and terminates machines. It runs on the server."),
        "hosts" => key(ANY, "Hosts, with ranges like node[01-64]; or {file: PATH} for a file of them."),
        "options" => key(LIST, "Arguments for ssh."),
        "folder" => key(TEXT, "Where Muster keeps its files on a host. Default: .muster."),
        "image" => key(TEXT, "The image of each machine."),
        "network" => key(TEXT, "The network of each machine."),
        "volumes" => key(ANY, "Folders of each container, as HOST[:CONTAINER][:ro]."),
        "machine_types" => key(LIST, "Machine types, in order of preference."),
        "zones" => key(LIST, "The zones that machines may be in."),
        "disk" => key(NUMBER, "The size of each machine's disk, like 100GiB."),
        "identity" => key(TEXT, "The platform's identity that each machine gets."),
        "tags" => key(MAP, "The platform's tags or labels on each machine."),
        "request" => key(OBJECT, "Laid over the platform's own request, for any field that has no key."),
        "namespace" => key(TEXT, "The namespace of the pods."),
        "kubeconfig" => key(TEXT, "The path of a kubeconfig, on the server."),
        "context" => key(TEXT, "The context in the kubeconfig."),
        "pending_timeout" => key(NUMBER, "How long a pod may wait for a node."),
        "node_selector" => key(MAP, "Labels of the Kubernetes nodes that pods may run on."),
        "region" => key(TEXT, "The region of the machines."),
        "profile" => key(TEXT, "The profile among the server's AWS credentials."),
        "endpoint" => key(TEXT, "Replaces the address of the platform's API."),
        "metadata_url" => key(TEXT, "Replaces the address at which a machine asks for its notice."),
        "security_groups" => key(LIST, "The security groups of each machine."),
        "key_name" => key(TEXT, "The name of an EC2 key pair."),
        "public_ip" => key(SWITCH, "Whether each machine gets a public address."),
        "project" => key(TEXT, "The Google Cloud project."),
        "subnet" => key(TEXT, "The subnet of each machine."),
        "subscription" => key(TEXT, "The Azure subscription."),
        "resource_group" => key(TEXT, "The resource group of the machines."),
        "ssh_key" => key(TEXT, "A public key for each machine's account."),
        _ => json!({}),
    }
}
