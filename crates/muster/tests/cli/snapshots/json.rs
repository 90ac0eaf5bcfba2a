//! The fields and types that each command prints with `--json`, from a real cluster.

use std::{collections::BTreeSet, fs::File};

use muster_testkit::{Cluster, Value};

use super::{Changes, Facts, Snapshot, commands, parse, render};
use crate::{MUSTER, no_docker, words};

/// Objects whose keys are states, of which only those that occur are there.
const COUNTS: [&str; 3] = [".jobs", ".nodes", "[].nodes"];
const POOL: &str =
    "name: lab\nlabels: {disk: ssd}\nfiles: {/nowhere/file: ./rows.csv}\nchecks: [{name: c, run: 'true'}]\n";
const SCRIPT: &str =
    r#"echo text; printf '\377' >&2; echo >kept; echo '{"loss": 0.5}' >>"$MUSTER_METRICS_FILE"; [ {{n}} = 1 ]"#;

/// In order. Job 1 has ended, with a success and a failure, and job 2 never finds a node.
const CALLS: &[&str] = &[
    "submit --pool nowhere -- true",
    "submit --dry-run --each rows.csv -- echo {{n}}",
    "import cluster.yaml --out imported",
    "wait 1",
    "logs 1",
    "fetch 1 fetched",
    "status",
    "why 1",
    "events",
    "job list",
    "job show 1",
    "job tasks 1",
    "job results 1",
    "job hold 2",
    "job resume 2",
    "job cancel 2",
    "job retry 2",
    "pool apply --dry-run -f pool.yaml",
    "pool apply -f pool.yaml",
    "pool list",
    "pool show lab",
    "pool delete lab",
    "token create guest --role user",
    "token list",
    "secret set KEY",
    "secret list",
    "doctor --timeout 80s",
    "node list",
    "node show a",
    "node logs a",
    "node drain a",
    "node resume a",
    "node remove a",
];

fn describe(path: &str, value: &Value, facts: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(entries) => {
            entries.iter().for_each(|entry| describe(&format!("{path}[]"), entry, facts));
            "array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                describe(&format!("{path}.{}", if COUNTS.contains(&path) { "STATE" } else { name }), field, facts);
            }
            "object"
        }
    };
    facts.insert(format!("{}: {kind}", if path.is_empty() { "." } else { path }));
}

/// Whether a field is null or a list empty can depend on the machine and the moment, so neither says anything of what
/// it would hold. Gives the facts of `own`, with those of `other` in such places.
fn completed(own: &BTreeSet<String>, other: &BTreeSet<String>) -> BTreeSet<String> {
    fn split(fact: &str) -> (&str, &str) {
        fact.rsplit_once(": ").unwrap()
    }
    let is_within = |fact: &str, path: &str| {
        let path = path.trim_end_matches('.');
        fact.strip_prefix(path).is_some_and(|rest| rest.starts_with([':', '.', '[']))
    };
    let is_alone = |path: &str, facts: &BTreeSet<String>| facts.iter().filter(|it| is_within(it, path)).count() == 1;
    let blanks = own.iter().map(|fact| split(fact)).filter(|(path, _)| is_alone(path, own));
    let mut all = own.clone();
    for (path, kind) in blanks {
        let is_hidden = |fact: &&String| match kind {
            "null" => is_within(fact, path),
            "array" => fact.starts_with(&format!("{}[]", path.trim_end_matches('.'))),
            _ => false,
        };
        all.extend(other.iter().filter(is_hidden).cloned());
    }
    all.iter().filter(|fact| split(fact).1 != "null" || is_alone(split(fact).0, &all)).cloned().collect()
}

fn subject(call: &str, commands: &Facts) -> String {
    let line = format!("muster {call} ");
    let command = commands.keys().rfind(|command| line.starts_with(&format!("{command} "))).unwrap();
    format!("{command}{}", if call.contains("--dry-run") { " --dry-run" } else { "" })
}

#[test]
fn no_field_of_any_json_goes_or_changes_its_type() {
    let cluster = Cluster::start(MUSTER, &["--lost-after", "1h"]);
    cluster.agent_with("a", no_docker(&cluster, &["--cpus", "2", "--gpus", "1", "--label", "disk=ssd"]));
    let (commands, mut found) = (commands::walk(&cluster), Facts::new());
    let rows = cluster.write("rows.csv", "n\n1\n2\n");
    cluster.write("pool.yaml", POOL);
    cluster.write("cluster.yaml", "cluster_name: lab\nprovider: {type: local}\n");
    cluster.wait(&cluster.submit_script(&["--each", "rows.csv", "--output", "kept"], SCRIPT)).exits_with(1);

    for call in CALLS {
        let mut command = cluster.command_with(&no_docker(&cluster, &[]));
        let (before, after) = call.split_once(" -- ").map_or((*call, None), |(before, after)| (before, Some(after)));
        command
            .args(words(before))
            .arg("--json")
            .args(after.map(|it| [vec!["--"], words(it)].concat()).unwrap_or_default());
        command.stdin(File::open(&rows).unwrap());
        describe("", &cluster.spawn(&mut command).finish().json(), found.entry(subject(call, &commands)).or_default());
    }

    let with_json = commands.iter().filter(|(_, facts)| facts.contains("--json")).map(|(command, _)| command);
    let uncalled: Vec<_> = with_json.filter(|command| !found.contains_key(*command)).collect();
    assert!(uncalled.is_empty(), "these take --json, and need a line in CALLS: {uncalled:?}");
    let snapshot = Snapshot::named("json.txt");
    let saved = parse(&snapshot.read());
    let complete = |own: &Facts, other: &Facts| -> Facts {
        let of = |subject| other.get(subject).cloned().unwrap_or_default();
        own.iter().map(|(subject, facts)| (subject.clone(), completed(facts, &of(subject)))).collect()
    };
    let (saved, found) = (complete(&saved, &found), complete(&found, &saved));
    snapshot.settle(Changes::between(&saved, &found, |_, _| false), &render(&found));
}

#[test]
fn only_a_null_or_an_empty_list_excuses_what_is_missing() {
    let facts = |text: &str| {
        let mut facts = BTreeSet::new();
        describe("", &text.parse().unwrap(), &mut facts);
        facts
    };
    let whole = facts(r#"{"a": {"b": 1}, "ab": [{"c": ""}]}"#);
    let missing = |text| whole.difference(&completed(&facts(text), &whole)).cloned().collect::<Vec<_>>();

    assert_eq!(missing(r#"{"a": null, "ab": []}"#), [""; 0]);
    assert_eq!(missing(r#"{"a": {}, "ab": [{"c": 1}]}"#), [".a.b: number", ".ab[].c: string"]);
    assert_eq!(missing(r#"{"a": null}"#), [".ab: array", ".ab[].c: string", ".ab[]: object"]);
}
