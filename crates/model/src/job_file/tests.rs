use super::*;
use crate::{Command, Cpus, JobId, LostAfter, OnNodeFault, Size, Span};

fn draft(text: &str) -> Result<JobDraft, JobFileError> {
    JobDraft::parse("job.yaml", text.as_bytes())
}

fn read(text: &str) -> JobFile {
    draft(text).unwrap().finish().unwrap()
}

fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

const FULL: &str = "
name: nightly run
command: [echo, 007, no, ~, '']
array: 0-99:10
cpus: 0.5
memory: 1.5GB
pool: spot
labels: {disk: ssd}
priority: -3
max_parallel: 4
env: {VERSION: 1.10, EMPTY: }
base_env: {'BASH_FUNC_f%%': '() { :; }'}
workdir: /data/{{index}}
outputs: out/{{index}}/*.txt
retries: 2
timeout: 1h30m
grace: 0
ok_codes: 3, 0
after: 12
lost_after: never
on_node_fault: fail
image: localhost:5000/team/train:1.4
volumes: [/mnt/data/, /a:ro, /b:/c:ro]
brake: false
";

#[test]
fn every_key_lands_in_the_spec() {
    let spec = read(FULL).spec;
    let (run, needs) = (&spec.run, &spec.needs);
    assert_eq!((spec.name.as_str(), spec.indexes.count()), ("nightly run", 10));
    assert_eq!(run.command, Command::List(strings(["echo", "007", "no", "~", ""])));
    assert_eq!((needs.resources.cpus, needs.resources.memory), (Cpus(500), Size(1_500_000_000)));
    assert_eq!((needs.pool.as_deref(), needs.labels["disk"].as_str()), (Some("spot"), "ssd"));
    assert_eq!((spec.priority, spec.max_parallel, spec.retries), (-3, Some(4), 2));
    assert_eq!([&run.env["VERSION"], &run.env["EMPTY"]], ["1.10", ""]);
    assert_eq!(run.base_env.as_ref().unwrap()["BASH_FUNC_f%%"], "() { :; }");
    assert_eq!((run.workdir.as_deref(), &run.outputs), (Some("/data/{{index}}"), &strings(["out/{{index}}/*.txt"])));
    assert_eq!((run.timeout, run.grace, &run.ok_codes), (Some(Span::minutes(90)), Span::ZERO, &vec![0, 3]));
    assert_eq!(spec.after, [JobId(12)]);
    assert_eq!((spec.lost_after, spec.on_node_fault), (Some(LostAfter::Never), OnNodeFault::Fail));
    assert_eq!((run.image.as_deref(), run.brake), (Some("localhost:5000/team/train:1.4"), false));
    let volumes = run.volumes.iter().map(|volume| (&*volume.host, &*volume.container, volume.read_only));
    assert_eq!(
        volumes.collect::<Vec<_>>(),
        [("/mnt/data", "/mnt/data", false), ("/a", "/a", true), ("/b", "/c", true)]
    );
}

#[test]
fn volumes_can_be_a_map_or_flags() {
    let listed = read(FULL).spec.run.volumes.clone();
    for volumes in ["{/mnt/data: , /a: ro, /b: '/c:ro'}", "\n- /mnt/data:rw\n- /a:/a:ro\n- /b: /c:ro"] {
        assert_eq!(read(&format!("command: a\nvolumes: {volumes}\nimage: b")).spec.run.volumes, listed);
    }
    let mut draft = draft("command: a\nvolumes: /x:/y").unwrap();
    draft.set_flag("image", "b");
    assert_eq!(draft.clone().finish().unwrap().spec.run.volumes[0].container, "/y");
    draft.set_list("volumes", &strings(["data:/data"]));
    assert!(draft.finish().unwrap_err().to_string().starts_with("--volume: \"data\" is not an absolute path"));
    assert!(read("command: a\nvolumes: /a:ro").warnings[0].contains("no image"));
}

#[test]
fn null_is_the_default() {
    let job = read("command: /usr/bin/sleep   1\nname:\ncpus: ~\ntimeout: null\nenv:\n");
    assert_eq!(job.spec, JobSpec::new("sleep 1", Command::Shell("/usr/bin/sleep   1".into())));
}

#[test]
fn a_spec_reads_back_from_its_json() {
    let id = "a".repeat(64);
    let mut stored = read(&format!("command: \"a\\e\\n{}\"\neach: x.csv\nupload: {{archive: {id}}}", "é".repeat(200)));
    stored.bind_table(id.try_into().unwrap(), 7, &[]);
    assert_eq!((stored.spec.indexes.count(), &stored.each), (7, &None));
    for spec in [read(FULL).spec, read("command: 'null'").spec, stored.spec] {
        assert_eq!(read(&to_json(&spec).to_string()).spec, spec);
    }
}

#[test]
fn flags_win_and_entries_merge() {
    let mut draft = draft("command: a\ncpus: 8\nenv: [A=1, B=2]\noutputs: [x]").unwrap();
    draft.set_flag("cpus", "2");
    draft.set_flag("name", "null");
    draft.set_list("command", &strings(["b"]));
    draft.set_list("outputs", &strings(["y"]));
    draft.set_entry("env", "B=x=y").unwrap();
    let spec = draft.finish().unwrap().spec;
    assert_eq!((spec.name.as_str(), spec.needs.resources.cpus), ("null", Cpus::whole(2)));
    assert_eq!((&spec.run.command, &spec.run.outputs), (&Command::List(strings(["b"])), &strings(["y"])));
    assert_eq!(spec.run.env.values().collect::<Vec<_>>(), ["1", "x=y"]);
}

#[test]
fn a_bad_flag_is_named() {
    let mut draft = draft("command: a").unwrap();
    assert_eq!(draft.set_entry("labels", "ssd").unwrap_err().to_string(), "--label: \"ssd\" is not NAME=VALUE");
    draft.set_flag("max_parallel", "0");
    assert!(draft.finish().unwrap_err().to_string().starts_with("--max-parallel: \"0\" is not a whole number from 1"));
    assert!(JobDraft::default().finish().unwrap_err().to_string().contains("no command"));
}

#[test]
fn rows_can_be_written_in_the_job() {
    let lines = read("command: a\neach: [007, b c]");
    let rows = vec![strings(["007"]), strings(["b c"])];
    assert_eq!((lines.spec.indexes.count(), lines.each), (2, Some(Each::Rows { columns: strings(["line"]), rows })));
    let maps = read("command: a\neach:\n- {x: 1.10, y: [1, a]}\n- {y: no, x: 2}");
    let rows = vec![strings(["1.10", "[1,\"a\"]"]), strings(["2", "no"])];
    assert_eq!(maps.each, Some(Each::Rows { columns: strings(["x", "y"]), rows }));
}

#[test]
fn a_refusal_is_one_line_with_the_place_and_the_cause() {
    for (second_line, cause) in [
        ("cpu: 2", "nearest valid key is `cpus`"),
        ("mem: 2G", "nearest valid key is `memory`"),
        ("Max-Parallel: 2", "nearest valid key is `max_parallel`"),
        ("notify: a", "it is not a URL"),
        ("secret: a", "nearest valid key is `secrets`"),
        ("secrets: [A=b]", "without its value"),
        ("secrets: {A: b}", "write a list of names"),
        ("secrets: MUSTER_NODE", "Muster sets"),
        ("secrets: A\nenv: {A: b}", "in `env` too"),
        ("gpu: 1", "nearest valid key is `gpus`"),
        ("gpus: 1.5", "neither whole GPUs nor a part of one"),
        ("gpus: 0.0001", "steps of 0.001"),
        ("gpus: -1", "not a number of GPUs"),
        ("gpu_model: A100", "add `gpus`"),
        ("nodes: 0", "1"),
        ("ends_with: leader", "add `nodes`"),
        ("env: {CUDA_VISIBLE_DEVICES: 0}", "sets \"CUDA_VISIBLE_DEVICES\" itself"),
        ("name: \"a\\nb\"", "printable"),
        ("cpus: 0", "above 0"),
        ("cpus: [1]", "found a list"),
        ("memory: 4", "give a unit"),
        ("pool: ../x", "not a valid pool name"),
        ("priority: 1.5", "whole number"),
        ("retries: -1", "whole number"),
        ("timeout: 0s", "above 0"),
        ("ok_codes: []", "empty"),
        ("ok_codes: [0, 256]", "0 to 255"),
        ("after: [first]", "whole number"),
        ("lost_after: 0", "never"),
        ("on_node_fault: retry", "rerun"),
        ("image: Train", "not an image"),
        ("volumes: /a:/b", "give an image"),
        ("volumes: [/a:/b:z]", "HOST[:CONTAINER][:ro]"),
        ("volumes: [/a, /a/]", "two volumes"),
        ("volumes: /a/{{index}}", "same volumes"),
        ("volumes: /a:/\nimage: b", "whole image"),
        ("brake: never", "neither true nor false"),
        ("env: A=1", "map"),
        ("env: {A B: 1}", "not a variable's name"),
        ("env: {A: \"\\0\"}", "NUL"),
        ("env: {MUSTER_TASK_INDEX: 1}", "itself"),
        ("env: [A=1, A=2]", "repeated"),
        ("outputs: /etc/passwd", "leaves the working folder"),
        ("outputs: [a/../../b]", "leaves the working folder"),
        ("outputs: ['a[']", "not a valid pattern"),
        ("array: 5-1", "reversed"),
        ("array: 1\neach: x", "keep one"),
        ("workdir: /a\nupload: .", "keep one"),
        ("each: []", "empty"),
        ("each: [a, {b: c}]", "mixes"),
        ("each: [{a: 1}, {b: 1}]", "same keys"),
        ("each: {table: ../x}", "not the id"),
        ("each: {lr: [1, 2]}", "give a file"),
    ] {
        let message = draft(&format!("command: a\n{second_line}")).and_then(JobDraft::finish).unwrap_err().to_string();
        assert!(message.starts_with("job.yaml:2: ") && message.contains(cause) && !message.contains('\n'), "{message}");
    }
    for text in ["", "echo hello", "name: a", "command: ' '", "command: []", "command: ['', a]", "command: [a, b: c]"] {
        assert!(draft(text).and_then(JobDraft::finish).unwrap_err().to_string().starts_with("job.yaml"), "{text}");
    }
}

#[test]
fn likely_mistakes_get_a_warning() {
    let warnings = |command: &str| read(&format!("each: [{{file: a}}]\ncommand: {command}")).warnings.join("\n");
    for (command, warning) in [
        ("[env, /bin/bash, -euc, 'cat {{file}}']", "$MUSTER_PARAM_FILE"),
        ("cat {{flie}}", "did you mean {{file}}?"),
        ("cat {{ Index }}", "did you mean {{index}}?"),
        ("cat {{line}}", "this job has {{index}}, {{file}}"),
        ("cat {{file}} {{city}}", "{{city}} is not a parameter and stays as it is; this job has {{index}}, {{file}}"),
        ("echo $(( {{file}} ))", "arithmetic"),
        ("echo $'{{file}}'", "$'...'"),
    ] {
        assert!(warnings(command).contains(warning), "{command}: {}", warnings(command));
    }
    for command in
        ["[sh, -c, 'cat \"$1\" {{index}}', sh, '{{file}}']", "docker ps -f {{.Name}} {{file}} $(({{index}}))"]
    {
        assert_eq!(warnings(command), "");
    }
    assert!(read("each: [a]\ncommand: cat {{city}}").warnings.concat().ends_with("must end in .csv, .tsv or .jsonl"));
    assert!(read("command: cat {{city}}").warnings.is_empty());
}
