//! The JSON Schemas of the job and pool files, for editors and for the API's description.
//!
//! A reader takes each value as the text that was typed, so `4` and `"4"` are the same, and `null` is left out.

use serde_json::{Map, Value, json};

pub use crate::{job_file::schema::job, pool_file::schema::pool};

pub(crate) type Types = &'static [&'static str];

pub(crate) const WORD: Types = &["string"];
pub(crate) const TEXT: Types = &["string", "number", "boolean"];
pub(crate) const NUMBER: Types = &["number", "string"];
pub(crate) const SWITCH: Types = &["boolean", "string"];
/// One value is a list of one.
pub(crate) const LIST: Types = &["array", "string", "number", "boolean"];
/// Or a list of `NAME=VALUE`.
pub(crate) const MAP: Types = &["object", "array"];
pub(crate) const OBJECT: Types = &["object"];
pub(crate) const ANY: Types = &["object", "array", "string", "number", "boolean"];

/// A key that may be left empty.
pub(crate) fn key(types: Types, description: &str) -> Value {
    json!({"type": ([types, &["null"]].concat()), "description": description})
}

/// The keywords of a map that has no keys but these.
pub(crate) fn closed(keys: &[&str], describe: impl Fn(&str) -> Value) -> Value {
    let properties: Map<_, _> = keys.iter().map(|key| ((*key).to_owned(), describe(key))).collect();
    json!({"properties": properties, "additionalProperties": false})
}

pub(crate) fn with(mut schema: Value, more: Value) -> Value {
    if let (Some(keywords), Value::Object(more)) = (schema.as_object_mut(), more) {
        keywords.extend(more);
    }
    schema
}

/// Draft 7 is the newest that every editor knows.
pub(crate) fn file(title: &str, keys: Value) -> Value {
    with(json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": title, "type": "object"}), keys)
}
