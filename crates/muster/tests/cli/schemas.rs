//! The files under `schemas/`, against the readers and against `examples/`.

use std::{env, fs};

use muster_model::schema;
use muster_testkit::tool::installed;
use serde_json::Value;

use crate::local;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The keys that the readers take and the schema says nothing of.
fn undescribed(schema: &Value) -> Vec<String> {
    let own = schema["properties"].as_object().into_iter().flatten().filter(|(_, key)| key["description"].is_null());
    let below: Vec<_> = match schema {
        Value::Object(keywords) => keywords.iter().filter(|(word, _)| *word != "if").map(|(_, part)| part).collect(),
        Value::Array(parts) => parts.iter().collect(),
        _ => Vec::new(),
    };
    own.map(|(name, _)| name.clone()).chain(below.into_iter().flat_map(undescribed)).collect()
}

#[test]
fn the_snapshots_of_the_schemas_have_every_key_of_the_readers() {
    for (name, schema) in [("job", schema::job()), ("pool", schema::pool())] {
        assert_eq!(undescribed(&schema), [""; 0], "describe these in crates/model/src/{name}_file/schema.rs");
        let (path, text) = (format!("{REPOSITORY}/schemas/{name}.json"), format!("{schema:#}\n"));
        if env::var_os("RENEW_SNAPSHOTS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let renew = "RENEW_SNAPSHOTS=additions cargo test --workspace --test cli snapshots";
        assert!(fs::read_to_string(&path).unwrap() == text, "schemas/{name}.json is behind; save it with: {renew}");
    }
}

#[test]
fn the_examples_are_valid_and_slips_are_not() {
    let Some(python) = installed("schemathesis/bin/python") else {
        return muster_testkit::skip("it needs target/tools/schemathesis");
    };
    let cluster = local();
    let script = format!("{REPOSITORY}/crates/muster/tests/cli/schemas.py");
    cluster.spawn(cluster.program(python).args([&script, REPOSITORY])).finish().success();
}
