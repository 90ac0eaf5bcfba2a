//! The bodies that no Rust type is read from: job files, pool files and plain bytes.
//!
//! A file's reader takes each value as the text that was typed, so `4` and `"4"` are the same, and `null` is left out.

use muster_model::{job_file, pool_file};
use serde_json::{Map, Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        RefOr, Schema,
        schema::{KnownFormat, ObjectBuilder, SchemaFormat, Type},
    },
};

pub struct JobFile;
pub struct PoolFile;
pub struct Binary;

const TEXT: &[&str] = &["string", "number", "boolean"];
const NUMBER: &[&str] = &["number", "string"];
const SWITCH: &[&str] = &["boolean", "string"];
/// One value is a list of one.
const LIST: &[&str] = &["array", "string", "number", "boolean"];
/// Or a list of `NAME=VALUE`.
const MAP: &[&str] = &["object", "array"];
const ANY: &[&str] = &["object", "array", "string", "number", "boolean"];

fn of_job(key: &str) -> &'static [&'static str] {
    match key {
        "name" | "pool" | "workdir" | "image" | "gpu_model" | "output_to" | "checkpoint_to" => TEXT,
        "ends_with" | "on_node_fault" | "notify" => &["string"],
        "nodes" | "cpus" | "gpus" | "priority" | "max_parallel" | "retries" => NUMBER,
        "memory" | "timeout" | "grace" | "lost_after" => NUMBER,
        "preemptible" | "brake" => SWITCH,
        "command" | "array" | "outputs" | "ok_codes" | "after" | "secrets" => LIST,
        "env" | "base_env" | "labels" | "inputs" | "each" => MAP,
        "upload" | "grid" | "random" | "early_stopping" => &["object"],
        _ => ANY,
    }
}

fn of_pool(key: &str) -> &'static [&'static str] {
    match key {
        "name" | "user" => TEXT,
        "min" | "max" | "price" | "idle_timeout" | "join_timeout" => NUMBER,
        "images" | "mirrors" => LIST,
        "labels" => MAP,
        "provider" | "node" | "files" | "agent" => &["object"],
        _ => ANY,
    }
}

fn file<'a>(
    keys: impl Iterator<Item = &'a &'a str>,
    types: fn(&str) -> &'static [&'static str],
    required: &str,
    description: &str,
    example: Value,
) -> RefOr<Schema> {
    let property = |key: &&str| {
        let or_null = (*key != required).then_some(&"null");
        ((*key).to_owned(), json!({"type": types(key).iter().chain(or_null).collect::<Vec<_>>()}))
    };
    let schema = json!({
        "type": "object",
        "description": description,
        "properties": keys.map(property).collect::<Map<_, _>>(),
        "required": [required],
        "additionalProperties": false,
        "examples": [example],
    });
    RefOr::T(Schema::Object(serde_json::from_value(schema).expect("this is the schema of an object")))
}

impl PartialSchema for JobFile {
    fn schema() -> RefOr<Schema> {
        let example = json!({"command": ["echo", "{{index}}"], "array": "1-10"});
        let description = "A job file; docs/jobs.md gives the values of each key. It names no local path: `each` is a list \
            or `{table: ID}`, and `upload` is `{archive: ID}`.";
        file(job_file::KEYS.iter().chain(&["base_env"]), of_job, "command", description, example)
    }
}

impl PartialSchema for PoolFile {
    fn schema() -> RefOr<Schema> {
        let example = json!({"name": "lab", "labels": {"disk": "ssd"}});
        let description = "A pool file; docs/pools.md gives the values of each key. It names no local path: each of `files` \
            is `{folder: ID}` or `{file: ID}`.";
        file(pool_file::KEYS.iter().chain(pool_file::SCALING_KEYS), of_pool, "name", description, example)
    }
}

impl PartialSchema for Binary {
    fn schema() -> RefOr<Schema> {
        let format = SchemaFormat::KnownFormat(KnownFormat::Binary);
        ObjectBuilder::new().schema_type(Type::String).format(Some(format)).into()
    }
}

impl ToSchema for JobFile {}
impl ToSchema for PoolFile {}
impl ToSchema for Binary {}
