//! `muster import` for Ray, Batch Shipyard and Determined. Every secret in `sources/` starts with `hush`.

use std::fs;

use muster_model::document::{self, Node, Value as Yaml};
use muster_testkit::{Cluster, Value};
use serde_json::json;

use crate::{assert_refused, local, words};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/import/sources");
const SHIPYARD: &str = "pool.yaml config.yaml credentials.yaml jobs.yaml";
const OTHERS: &str = "ray-aws.yaml ray-gcp.yaml ray-azure.yaml ray-hosts.yaml asha.yaml grid.yaml";

fn with_sources() -> Cluster {
    let cluster = local();
    for file in fs::read_dir(SOURCES).unwrap().map(Result::unwrap) {
        cluster.write(&format!("old/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    cluster
}

fn imported(names: &str) -> (Cluster, Value) {
    let cluster = with_sources();
    let report = cluster.json(&words(&format!("import old/{} --out new", names.replace(' ', " old/"))));
    assert_eq!(report["warnings"], json!([]));
    (cluster, report)
}

fn written(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.work().join("new").join(name)).unwrap()
}

/// Fills in the marks, and gives what `--dry-run` makes of the file.
fn tried(cluster: &Cluster, name: &str) -> Value {
    let mut text = written(cluster, name);
    while let Some(wanted) = muster_model::blank::find(&text) {
        let answers = [("SSH key", "ssh-ed25519 AAAA"), ("SUBNET", "net/sub"), ("ids of", "1")];
        let answer = answers.iter().find(|(word, _)| wanted.contains(word)).map_or("filled", |(_, answer)| answer);
        text = text.replace(&muster_model::blank::mark(wanted), answer);
    }
    cluster.write(&format!("new/{name}"), text);
    let verb = if name.ends_with(".pool.yaml") { "pool apply" } else { "submit" };
    cluster.json(&words(&format!("{verb} --dry-run -f new/{name}")))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

fn leaves(name: &str, node: &Node) -> Vec<String> {
    let inner: Vec<_> = match &node.value {
        Yaml::Map(entries) => entries.iter().map(|entry| (format!("{name}.{}", entry.key), &entry.node)).collect(),
        Yaml::List(items) => items.iter().enumerate().map(|(at, item)| (format!("{name}[{at}]"), item)).collect(),
        Yaml::Scalar { .. } => Vec::new(),
    };
    if inner.is_empty() {
        vec![name.to_owned()]
    } else {
        inner.iter().flat_map(|(name, node)| leaves(name, node)).collect()
    }
}

#[test]
fn every_value_is_accounted_for_once_and_no_secret_is_copied() {
    let names = format!("{SHIPYARD} {OTHERS}");
    let (cluster, report) = imported(&names);
    let (settings, files) = (report["settings"].as_array().unwrap(), report["files"].as_array().unwrap());
    let printed =
        cluster.muster(&words(&format!("import old/{} --out new", names.replace(' ', " old/")))).success().text();

    for name in names.split(' ') {
        let root = document::parse(name, &fs::read(format!("{SOURCES}/{name}")).unwrap()).unwrap().unwrap();
        for leaf in leaves("", &root) {
            let covers = |setting: &&Value| {
                let rest = leaf[1..].strip_prefix(setting["name"].as_str().unwrap());
                let is_within = rest.is_some_and(|rest| rest.starts_with(['.', '['])) && setting["fate"] == "left";
                setting["source"] == format!("old/{name}") && (rest == Some("") || is_within)
            };
            assert_eq!(settings.iter().filter(covers).count(), 1, "{name}: {leaf}");
        }
    }
    let texts = String::from_iter(files.iter().map(|file| written(&cluster, file["name"].as_str().unwrap())));
    for setting in settings.iter().filter(|setting| setting["fate"] == "left") {
        let name = setting["name"].as_str().unwrap();
        assert!(printed.contains(name) && texts.contains(name) && setting["detail"] != "", "{setting}");
    }
    assert_has(&printed, &["novel (line 5)", "cheap.node_config.Novel (line 25)"]);
    assert!(![texts, printed, report.to_string()].iter().any(|text| text.contains("hush")));
    for file in files {
        assert!(tried(&cluster, file["name"].as_str().unwrap())["name"].is_string());
    }
}

#[test]
fn ray_clusters_become_pools() {
    let (cluster, _) = imported(OTHERS);
    let aws = tried(&cluster, "vision-lab.pool.yaml");
    let (spec, shapes) = (&aws["spec"], &aws["spec"]["shapes"]);
    assert_eq!(
        json!([spec["min"], spec["max"], spec["idle_timeout"], spec["user"]]),
        json!([1, 6, "2m30s", "ec2-user"])
    );
    assert_eq!(
        json!([shapes[0]["name"], shapes[1]["spot"], shapes[1]["gpus"], shapes[1]["max"]]),
        json!(["steady", true, 1, 4])
    );
    assert_eq!(
        aws["uploads"].as_array().unwrap().iter().map(|one| &one["path"]).collect::<Vec<_>>(),
        ["/home/ec2-user/notes"]
    );
    assert_eq!(aws["requests"].as_array().unwrap().len(), 4);
    assert_has(spec["prepare"][0]["run"].as_str().unwrap(), &["\necho 'it''s: #1' >> ~/.bashrc\n"]);

    let gcp = tried(&cluster, "old.pool.yaml");
    assert_eq!(json!([gcp["spec"]["min"], gcp["spec"]["images"]]), json!([1, ["example.com/team/ray:2"]]));
    assert_eq!(gcp["spec"]["prepare"].as_array().unwrap().len(), 1);
    assert_has(&gcp["requests"].to_string(), &["n1-standard-8", "SPOT", "nvidia-tesla-t4"]);
    assert_has(
        &tried(&cluster, "blue.pool.yaml")["requests"].to_string(),
        &["Standard_D4s_v5", "Spot", r#""maxPrice":-1"#],
    );

    let rack = &tried(&cluster, "rack.pool.yaml")["spec"];
    assert_eq!(json!([rack["min"], rack["provider"]["hosts"]]), json!([2, ["a.example.com", "b.example.com"]]));
    let step = rack["prepare"][0]["run"].as_str().unwrap();
    for _ in 0..2 {
        cluster
            .spawn(cluster.program("setsid").args(["-w", "sh", "-c", step]).env("HOME", cluster.work()))
            .finish()
            .success();
    }
    assert_eq!(fs::read_to_string(cluster.work().join("made")).unwrap(), "it's 2\n");
}

#[test]
fn determined_experiments_become_sweeps() {
    let (cluster, _) = imported("asha.yaml grid.yaml");
    assert_has(
        &written(&cluster, "tune-it.job.yaml"),
        &[
            "command: torchrun --standalone --nproc-per-node 2 --no-python python3 train.py --epochs 3\n",
            "name: Tune it\n",
            "image: example.com/cuda:1\n",
            "volumes: [/mnt/data:/data:ro]\n",
            "gpus: 2\n",
            "priority: 2\n",
            "max_parallel: 4\n",
            "checkpoint_to: s3://runs/tune/\n",
            "log_uniform: [0.0001, 0.1]\n",
            "goal: max\n  step: batches\n  reduction_factor: 4\n  first_rung: 40\n  max_step: 640\n",
            "HPARAM_SEED: '{{hp_seed}}'\n",
            "secrets: [WANDB_API_KEY, DB]\n",
        ],
    );
    assert_eq!(tried(&cluster, "tune-it.job.yaml")["tasks"], 20);

    let output = cluster.muster(&words("run -f new/grid.job.yaml")).success().text();
    let expected = ["0.1", "0.3", "0.5"].map(|rate| [1, 2].map(|depth| format!("{rate} {depth} [1,2]"))).concat();
    assert_eq!(crate::sorted_lines(&output), expected);
}

#[test]
fn shipyard_files_become_a_pool_and_a_job_for_each_task() {
    let (cluster, _) = imported(SHIPYARD);
    let pool = &tried(&cluster, "yard.pool.yaml")["spec"];
    assert_eq!(json!([pool["min"], pool["max"], pool["mirrors"]]), json!([5, 12, ["backup.example.com"]]));
    assert_eq!(
        json!([pool["shapes"][0]["spot"], pool["shapes"][0]["max"], pool["checks"][0]["name"]]),
        json!([true, 10, "data"])
    );
    assert_has(
        &pool["prepare"].to_string(),
        &["mount -t nfs -o ro files.example.com:/data /mnt/batch/tasks/mounts/data"],
    );

    assert_has(
        &written(&cluster, "flow-sweep.job.yaml"),
        &[
            "pool: yard\n",
            "command: tool {{p0}} {{p1}} ${PLACE}\ngrid:\n  p0: [0, 2]\n  p1: [5, 4, 3]\n",
            "cpus: 2\nretries: 2\ntimeout: 1d2h30m\n",
            "secrets: [DB_PASSWORD]\n",
            "volumes: [/mnt/batch/tasks/mounts/data:/mnt/batch/tasks/shared/data:ro]\n",
            "model.bin: az://models/m.bin\noutputs: ['**/*.csv']\noutput_to: az://results/sweep\n",
        ],
    );
    let pairs = tried(&cluster, "flow-pairs.job.yaml");
    assert_eq!(json!([pairs["tasks"], pairs["first"][1]["params"]]), json!([3, {"p0": "A", "p1": "C"}]));
    assert_has(
        &written(&cluster, "flow-train.job.yaml"),
        &["these jobs: flow-sweep>", "nodes: 2\n", "ends_with: leader\n"],
    );
}

#[test]
fn a_field_keeps_its_meaning_in_the_shell_or_is_marked() {
    let cluster = local();
    let task = |id, values| {
        format!(
            "  - id: {id}\n    command: printf '[%s]' {{0}} \"{{0}}\" '{{0}}'\n    \
             task_factory: {{parametric_sweep: {{product_iterables: [[{values}]]}}}}\n"
        )
    };
    let tasks = task("words", "--lr 1") + &task("code", "a;b");
    cluster.write("jobs", format!("job_specifications:\n- id: j\n  tasks:\n{tasks}"));
    let report = cluster.muster(&words("import jobs --out new")).success().text();

    let file = written(&cluster, "j-words.job.yaml");
    cluster.write("job.yaml", Vec::from_iter(file.lines().filter(|line| !line.contains("<FILL IN"))).join("\n"));
    assert_eq!(cluster.muster(&words("run -f job.yaml")).success().text().trim(), "[--lr][1][--lr 1][--lr 1]");
    assert_eq!(report.matches("{{p0}} if its values are text").count(), 1, "{report}");
}

#[test]
fn the_report_names_each_secret_and_each_text_that_a_job_would_expand() {
    let cluster = local();
    cluster.write(
        "d.yaml",
        "entrypoint: train {{lr}} {{other}}\nsearcher: {name: single}\nhyperparameters:\n  api_key: hush\n  \
         max_token: 512\n  image_key: jpg\n  text: x{{index}}\n  lr: {type: int, minval: 1, maxval: 2}\n",
    );
    cluster.write(
        "jobs",
        "job_specifications:\n- id: j\n  environment_variables: {A: 'x{{index}}'}\n  tasks: [{command: a}]",
    );
    cluster.write("s.sh", "#!/bin/sh\n#SBATCH --export=A_TOKEN=hush\n");
    let report = cluster.muster(&words("import d.yaml jobs s.sh --out new")).success().text();

    assert_has(&report, &["s.sh:2: A_TOKEN is taken for a secret", "muster secret set HPARAM_API_KEY\n"]);
    assert_has(&report, &["d.yaml:4: hyperparameters.api_key is taken for a secret", "other text for lr in double"]);
    assert_eq!(report.matches("other text for index in double braces").count(), 2, "{report}");
    assert_has(
        &written(&cluster, "d.job.yaml"),
        &["MAX_TOKEN: 512\n", "IMAGE_KEY: jpg\n", "LR: '{{lr}}'\n", "> {{other}}", "secrets: [HPARAM_API_KEY]\n"],
    );
}

#[test]
fn a_factory_of_gangs_gives_a_file_for_each_or_is_left() {
    let cluster = local();
    let task = |id, factory| {
        format!("  - {{id: {id}, multi_instance: {{num_instances: 2}}, command: 'a {{}}', task_factory: {factory}}}\n")
    };
    let few = task("few", "{parametric_sweep: {zip: [[x, y]]}}");
    let drawn = task("drawn", "{random: {generate: 3, integer: {start: 0, stop: 9}}}");
    cluster.write("jobs", format!("job_specifications:\n- id: j\n  tasks:\n{few}{drawn}"));
    cluster.muster(&words("import jobs --out new")).success();

    assert!(!written(&cluster, "j-few-1.job.yaml").contains("task_factory"));
    assert_has(&written(&cluster, "j-few-2.job.yaml"), &["  a y\nnodes: 2\n"]);
    assert_has(
        &written(&cluster, "j-drawn.job.yaml"),
        &["a <FILL IN: what the field", "task_factory (line 5): a gang"],
    );
}

#[test]
fn a_mark_is_refused_by_name_until_it_is_filled_in_or_a_flag_replaces_it() {
    let (cluster, report) = imported(&format!("ray-gcp.yaml {SHIPYARD}"));
    let line = &report["files"][0]["blanks"][0]["line"];
    let refusal = format!("old.pool.yaml:{line}: \"project\" is still to be filled in");
    assert_refused(cluster.muster(&words("pool apply --dry-run -f new/old.pool.yaml")), 2, &refusal);

    let submit = "submit --dry-run -f new/flow-train.job.yaml";
    assert_refused(cluster.muster(&words(submit)), 2, "\"after\" is still to be filled in");
    cluster.muster(&words(&format!("{submit} --after 1"))).success();
}

#[test]
fn nothing_is_written_over_a_file_or_from_a_bad_source() {
    let cluster = with_sources();
    let import = |rest: &str| cluster.muster(&words(&format!("import --out new old/asha.yaml {rest}")));
    for (source, cause) in [
        ("command: ls", "bad: this is no Ray cluster file"),
        ("", "bad: this is no Ray cluster file"),
        ("cluster_name: a\nprovider: {type: vsphere}", "bad:2: `provider.type` must be"),
        ("searcher: {}\npassword: !hush", "bad:2: YAML reads a value that starts with !"),
        ("searcher: {name: grid}\nhyperparameters:\n  a: {type: int, minval: 1, maxval: 2}", "bad:3: in a grid"),
        ("searcher: {}\nhyperparameters:\n  a: {b_c: 1}\n  a_b: {c: 2}", "bad:4: `a.b_c` and `a_b.c` would both be"),
        (
            "searcher: {}\nhyperparameters:\n  lr: {type: int, minval: 1, maxval: 2}\n  LR: 5",
            "bad:4: `lr` and `LR` would both be HPARAM_LR",
        ),
        ("job_specifications:\n- tasks:\n  - task_factory: {repeat: many}", "bad:3: `repeat`"),
    ] {
        cluster.write("bad", source);
        assert_refused(import("bad"), 2, cause);
    }
    assert!(!cluster.work().join("new").exists());

    cluster.write("new/grid.job.yaml", "mine");
    assert_refused(import("old/grid.yaml"), 2, "new/grid.job.yaml exists");
    assert_eq!(
        (fs::read_dir(cluster.work().join("new")).unwrap().count(), &*written(&cluster, "grid.job.yaml")),
        (1, "mine")
    );
    import("old/grid.yaml --force").success();
    assert_has(&written(&cluster, "grid.job.yaml"), &["grid:"]);
}
