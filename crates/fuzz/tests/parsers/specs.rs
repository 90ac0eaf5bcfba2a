//! Job files and pool files, in YAML and in JSON.

use muster_fuzz::{Case, assert_one_short_line, cases};
use muster_model::{
    TaskIndex,
    job_file::{self, JobDraft, JobFile, JobFileError},
    limits,
    pool_file::{self, PoolDraft},
    template::Values,
};

use crate::with_numbers;

const JOBS: &str = include_str!("corpus/jobs.yaml");
const POOLS: &str = include_str!("corpus/pools.yaml");
/// Aliases and ranges of hosts expand, each up to its limit.
const MEMORY: (u64, u64) = (8 << 20, 1000);
const SYNTAX: &[&str] = &[
    "[",
    "]",
    "{",
    "}",
    "[]",
    "{}",
    ",",
    ": ",
    "- ",
    "? ",
    "\n  ",
    "\n---\n",
    "'",
    "\"",
    "''",
    "#",
    "|",
    ">",
    "&a ",
    "*a",
    "<<: *a",
    "!!str ",
    "!x ",
    "~",
    "null",
    "'null'",
    "true",
    "never",
    "\"\\0\"",
    "\"\\e\"",
    "\"\\r\"",
    "\"a\\r\\r\\nb\"",
    "\"\\n\"",
    "\"\\ud800\"",
    "' a '",
    "{{index}}",
    "{{lr}}",
    "index",
    "/",
    "..",
    ".",
    "*",
    "=",
    ":",
    "@",
    "%",
    "$(",
    "`",
    "s3://b/k",
    "file:///a",
    "[1-999]",
    "36500d",
    "1024P",
];

fn job(name: &str, bytes: &[u8]) -> Result<JobFile, JobFileError> {
    JobDraft::parse(name, bytes)?.finish()
}

/// One of the corpus, perhaps with a line of another or as `json` writes it, and then changed.
fn near(
    case: &mut Case,
    corpus: &str,
    words: &[&str],
    json: impl Fn(&[u8]) -> Option<String>,
) -> (&'static str, Vec<u8>) {
    let mut file = case.pick(&corpus.split("---\n").collect::<Vec<_>>()).to_owned();
    if case.u8(..4) == 0 {
        file += case.pick(&corpus.lines().collect::<Vec<_>>());
    }
    match (case.u8(..4) == 0).then(|| json(file.as_bytes())).flatten() {
        Some(json) => (case.pick(&["file.json", "file.yaml"]), case.mutated(json.as_bytes(), words)),
        None => ("file.yaml", case.mutated(file.as_bytes(), words)),
    }
}

fn check_job(case: &mut Case, name: &str, bytes: &[u8]) {
    let Ok(read) = case.parse(bytes, MEMORY, || job(name, bytes)).map_err(assert_one_short_line) else { return };
    let spec = &read.spec;
    read.warnings.iter().for_each(assert_one_short_line);
    assert!((1..=limits::TASKS_IN_A_JOB).contains(&spec.indexes.count()));
    // This is how the command line hands a job to the server.
    assert_eq!(&job("file.json", job_file::to_json(spec).to_string().as_bytes()).unwrap().spec, spec);
    for index in [0, spec.indexes.count() - 1].map(TaskIndex) {
        let params = spec.sweep.as_ref().map(|sweep| sweep.params(index)).unwrap_or_default();
        let values = Values { index, params: &params };
        let variables = values.variables().into_iter().map(|(name, value)| name + &value);
        assert!(values.argv(&spec.run.command).into_iter().chain(variables).all(|word| !word.contains('\0')));
    }
}

fn check_pool(case: &mut Case, name: &str, bytes: &[u8]) {
    let read = case.parse(bytes, MEMORY, || PoolDraft::parse(name, bytes));
    let Ok(PoolDraft { spec, warnings, .. }) = read.map_err(assert_one_short_line) else { return };
    warnings.iter().for_each(assert_one_short_line);
    assert_eq!(PoolDraft::parse("file.json", pool_file::to_json(&spec).to_string().as_bytes()).unwrap().spec, spec);
}

#[test]
fn the_corpus_is_valid() {
    JOBS.split("---\n").for_each(|file| drop(job("file.yaml", file.as_bytes()).expect(file)));
    POOLS.split("---\n").for_each(|file| drop(PoolDraft::parse("file.yaml", file.as_bytes()).expect(file)));
}

#[test]
fn job_files() {
    let words = with_numbers(&[SYNTAX, job_file::KEYS].concat());
    let json = |file: &[u8]| Some(job_file::to_json(&job("file.yaml", file).ok()?.spec).to_string());
    cases(1000, |case| {
        let (name, bytes) = near(case, JOBS, &words, json);
        check_job(case, name, &bytes);
    });
}

#[test]
fn pool_files() {
    let words = with_numbers(&[SYNTAX, pool_file::KEYS, pool_file::SCALING_KEYS].concat());
    let json = |file: &[u8]| Some(pool_file::to_json(&PoolDraft::parse("file.yaml", file).ok()?.spec).to_string());
    cases(1000, |case| {
        let (name, bytes) = near(case, POOLS, &words, json);
        check_pool(case, name, &bytes);
    });
}

#[test]
fn inputs_that_once_failed() {
    let long = "x".repeat(3000);
    let jobs = [format!("nodes: 2\nends_with: {long}"), format!("upload: {{archive: {long}}}")];
    cases(1, |case| {
        jobs.iter().for_each(|keys| check_job(case, "file.yaml", format!("command: a\n{keys}").as_bytes()))
    });
}
