//! The API's description, as the server gives it.

use std::collections::BTreeSet;

use muster_testkit::{Cluster, Value, json};

use super::{Changes, Facts, Snapshot};
use crate::MUSTER;

const PROSE: [&str; 4] = ["description", "summary", "example", "examples"];
const LIMITS: [&str; 7] = ["maximum", "minimum", "maxLength", "minLength", "maxItems", "minItems", "pattern"];

/// The subjects are the operations, such as `get /v1/jobs`, and the components, such as `schemas/Job`.
fn facts(document: &Value) -> Facts {
    let mut facts = Facts::new();
    let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
    for (path, operations) in fields(&document["paths"]) {
        for (method, operation) in fields(&operations) {
            flatten("", &operation, facts.entry(format!("{method} {path}")).or_default());
        }
    }
    for (kind, components) in fields(&document["components"]) {
        for (name, component) in fields(&components) {
            flatten("", &component, facts.entry(format!("{kind}/{name}")).or_default());
        }
    }
    flatten(".security", &document["security"], facts.entry("the whole API".to_owned()).or_default());
    facts
}

/// The order in a list means nothing.
fn flatten(path: &str, value: &Value, facts: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            let is_prose = |name: &str| PROSE.contains(&name) && !path.ends_with(".properties");
            for (name, field) in fields.iter().filter(|(name, _)| !is_prose(name)) {
                flatten(&format!("{path}.{name}"), field, facts);
            }
            facts.insert(path.to_owned());
        }
        Value::Array(entries) => {
            for entry in entries {
                flatten(&format!("{path}[{}]", entry["name"].as_str().unwrap_or_default()), entry, facts);
            }
        }
        _ => drop(facts.insert(format!("{path} = {value}"))),
    }
}

/// The schemas that a request's body can hold.
fn sent(facts: &Facts) -> BTreeSet<String> {
    let named = |fact: &String| Some(fact.split_once("\"#/components/")?.1.trim_end_matches('"').to_owned());
    let bodies = facts.values().flatten().filter(|fact| fact.starts_with(".requestBody"));
    let (mut waiting, mut sent): (Vec<_>, _) = (bodies.filter_map(named).collect(), BTreeSet::new());
    while let Some(schema) = waiting.pop() {
        if sent.insert(schema.clone()) {
            waiting.extend(facts[&schema].iter().filter_map(named));
        }
    }
    sent
}

fn changes(saved: &Value, found: &Value) -> Changes {
    let (saved, found) = (facts(saved), facts(found));
    let sent = sent(&found);
    Changes::between(&saved, &found, |subject, fact| {
        let Some((path, value)) = fact.split_once(" = ") else { return false };
        let (holder, key) = path.rsplit_once('.').unwrap_or_default();
        let is_request = sent.contains(subject) || path.starts_with(".parameters") || path.starts_with(".requestBody");
        let is_narrower = saved[subject].contains(holder) && (key == "required[]" || LIMITS.contains(&key));
        is_request && (is_narrower || (key, value) == ("required", "true"))
    })
}

#[test]
fn no_route_or_field_of_the_api_goes_or_changes() {
    let cluster = Cluster::start(MUSTER, &[]);
    let mut found: Value = cluster.curl(&cluster.token("admin"), "/openapi.json", &[]).1.parse().unwrap();
    found["info"]["version"] = "any".into();
    let snapshot = Snapshot::named("openapi.json");
    let saved: Value = snapshot.read().parse().unwrap();

    let mut changes = changes(&saved, &found);
    if changes == Changes::default() && saved != found {
        changes.additions.push("new wording".to_owned());
    }

    snapshot.settle(changes, &format!("{found:#}\n"));
}

#[test]
fn asking_more_of_a_request_is_a_break_and_promising_more_is_not() {
    let document = |parameters: Value, required: Value| {
        let schema = json!({"required": required, "description": required.to_string()});
        let post = json!({"parameters": parameters, "requestBody": {"schema": {"$ref": "#/components/schemas/In"}}});
        json!({"paths": {"/": {"post": post}}, "components": {"schemas": {"In": schema, "Out": schema}}})
    };
    let breaks =
        |parameters, required| changes(&document(json!([]), json!([])), &document(parameters, required)).breaks;

    assert_eq!(breaks(json!([{"name": "a", "required": false, "schema": {"minimum": 0}}]), json!([])), [""; 0]);
    assert_eq!(
        breaks(json!([{"name": "a", "required": true}]), json!([])),
        ["+ post /: .parameters[a].required = true"]
    );
    assert_eq!(breaks(json!([]), json!(["a"])), [r#"+ schemas/In: .required[] = "a""#]);
}
