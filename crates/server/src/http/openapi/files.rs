//! The bodies that no Rust type is read from: job files, pool files and plain bytes.

use muster_model::schema;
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

/// The keys whose string is a local path, which the API does not take.
const LOCAL: &[&str] = &["each", "upload", "agent"];

/// The outer keys of the schema that editors get.
fn file(for_editors: &Value, required: &str, description: &str, example: Value) -> RefOr<Schema> {
    let property = |(key, of_key): (&String, &Value)| {
        let is_taken = |kind: &&Value| match kind.as_str() {
            Some("null") => key != required,
            Some("string") => !LOCAL.contains(&key.as_str()),
            _ => true,
        };
        let types: Vec<_> = of_key["type"].as_array().into_iter().flatten().filter(is_taken).collect();
        (key.clone(), json!({"type": types}))
    };
    let schema = json!({
        "type": "object",
        "description": description,
        "properties": for_editors["properties"].as_object().into_iter().flatten().map(property).collect::<Map<_, _>>(),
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
        file(&schema::job(), "command", description, example)
    }
}

impl PartialSchema for PoolFile {
    fn schema() -> RefOr<Schema> {
        let example = json!({"name": "lab", "labels": {"disk": "ssd"}});
        let description = "A pool file; docs/pools.md gives the values of each key. It names no local path: each of `files` \
            is `{folder: ID}` or `{file: ID}`.";
        file(&schema::pool(), "name", description, example)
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
