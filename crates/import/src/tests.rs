use muster_model::job_file::JobDraft;
use serde_json::json;

use super::*;

fn imported(source: &str) -> Import {
    let import = import(&[Source { name: "a", bytes: source.as_bytes() }], &|_, path| Some(path.to_owned())).unwrap();
    assert_eq!(import.warnings, [""; 0]);
    import
}

#[track_caller]
fn assert_writes(source: &str, parts: &[&str]) -> String {
    let text = String::from_iter(imported(source).files.into_iter().map(|file| file.text));
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
    text
}

fn asked(source: &str) -> Vec<String> {
    imported(source).files.remove(0).blanks.into_iter().map(|blank| blank.wanted).collect()
}

fn experiment(rest: &str) -> String {
    format!("entrypoint: train\nhyperparameters: {{n: {{type: int, minval: 1, maxval: 9}}}}\n{rest}")
}

fn shipyard_task(keys: &str) -> String {
    format!("job_specifications: [{{tasks: [{{docker_image: a, command: b, {keys}}}]}}]")
}

#[test]
fn secrets_are_told_from_what_only_looks_like_one() {
    for command in [
        "docker run --env=API_TOKEN=hush x",
        "export AWS_SECRET_ACCESS_KEY='hush hush'; ls",
        "tool --password hush",
        "DB_PASSWORD=hush.json tool",
        "export HF_TOKEN=${HF_TOKEN:-hush4}",
        "export HF_TOKEN=\"${A:-${B-hush}}\"",
        ": ${DB_PASSWORD:=hush}",
        "AWS_SECRET_ACCESS_KEY=/hush.4/x+Y tool",
        "tool --storage-key hush --wandb_key=hush4f0 DB_PASS=hush",
        "PGPASSWORD=hush HFTOKEN=hush tool",
        "docker login -u ada -p hush example.com",
        "echo hush | docker login --password-stdin",
        "git clone https://ada:hush@example.com/a.git",
        "curl -H 'Authorization: Bearer hushhush' example.com",
        "curl -u ada:hush example.com",
        "aws configure set aws_secret_access_key hush",
        "mount -t cifs -o user=a,password=hush //example.com/a /a",
        "echo 'accountKey hush' > fuse.cfg",
        r#"echo "export DB_PASSWORD=\"hush\"" >> .bashrc"#,
        r#"tool '{"apiKey": "hush"}'"#,
    ] {
        assert!(!secrets::hide(command).contains("hush"), "{command}");
    }
    for command in [
        "export HF_TOKEN=$(cat token) KEY_FILE=a TOKENIZERS_PARALLELISM=false",
        "train --max_tokens 100 --tokenizer gpt2 --password \"$PASSWORD\" --eos_token x",
        "export GOOGLE_APPLICATION_CREDENTIALS=/etc/key.json; mkdir -p a",
        "train --target_key=label --partition-key=date pass=2 --max_token 512",
        "HF_TOKEN=${HF_TOKEN:-} A_TOKEN=${B:-$C} B_TOKEN=${B:?unset} C_TOKEN=/run/secrets/c",
        "GOOGLE_CREDS=keys/sa.json tool --creds creds.json",
        "gcloud secrets versions access latest --secret=HF_TOKEN",
    ] {
        assert_eq!(secrets::hide(command), command);
    }
}

#[test]
fn any_text_reads_back_from_a_written_file() {
    let texts = [
        "null",
        "~",
        "",
        " a",
        "a: b #c",
        "- x",
        "'\"\\",
        "a\n b\n\n",
        "a\nb",
        "a\r\x1b\u{85}\u{2028}",
        "{{x}}",
        "*",
        "[a,b]",
        "a\n#b\n",
    ];
    for text in texts {
        let mut draft = Draft::new(Kind::Job, text);
        draft.note(format!("{text}\rname: x"));
        draft.set("command", Yaml::list(["echo", text]));
        draft.set_env([("A".to_owned(), text.to_owned())]);
        let file = draft.write(&[Setting::left(text, 1, text, text)]);
        let job = JobDraft::parse(&file.name, file.text.as_bytes()).unwrap().finish().unwrap();
        let read = muster_model::job_file::to_json(&job.spec);
        assert_eq!(json!([read["command"][1], read["env"]["A"]]), json!([text, text]), "{}", file.text);
    }
}

#[test]
fn a_secret_with_an_odd_name_is_told_by_its_form() {
    let made_up =
        |start: &str, length: usize| String::from_iter(start.chars().chain("x7".chars().cycle().take(length)));
    let known = [("sk_live_", 24), ("npm_", 36), ("dckr_pat_", 27), ("ya29.", 40), ("GOCSPX-", 28), ("abc8Q~", 34)];
    for value in known.map(|(start, length)| made_up(start, length)).into_iter().chain([made_up("", 86) + "=="]) {
        assert!(!secrets::hide(&format!("tool {value} a")).contains(&value), "{value}");
    }
    let random = "Zk3vQ9xLp2Rt7WmB5nYc/HdJ4sGf6TaE";
    assert!(secrets::is_secret("ODD", random) && !secrets::hide(&format!("export ODD='{random}'")).contains(random));
    assert!(!secrets::is_secret("FOLDER_ID", random) && !secrets::is_secret("DATA_SHA256", random));
    for plain in [
        "9d9d726f0c4b1a7e8d3c2b5a6f7e8d9c0b1a2f3e",
        "/data/BERT/86b5e0934494bd15c9632b12f734a8a67f723594",
        "GPU-8a3b5c7d-1e2f-4a6b-9c0d-2e4f6a8b0c1d",
        "meta-llama/Llama-3.1-8B-Instruct-FP8-v2",
        "AutoModelForSequenceClassificationV2",
        "/scratch/a1/Run3B/x2/Ep10/ckPt9/b4/C5",
        "ViT-B-32_laion2B_s34B_b79K_lr1e-3_bs90k",
    ] {
        assert!(!secrets::is_secret("ODD", plain), "{plain}");
    }
    let swept = "entrypoint: a\nsearcher: {name: grid}\nhyperparameters: {api_key: {type: categorical, vals: [hush]}}";
    assert!(!assert_writes(swept, &[]).contains("hush"));
    assert_writes(&swept.replace("api_key", "class_token").replace("hush", "mean"), &["class_token: [mean]"]);
    let digest = made_up("", 86) + "==";
    assert!(!secrets::is_secret("SHA512", &digest) && secrets::hide(&format!("SHA512={digest}")).contains(&digest));
}

#[test]
fn every_mark_is_reported_also_in_a_comment_of_a_script() {
    let asked = asked("#!/bin/sh\n#SBATCH -c1\n# export OLD_TOKEN=hush\nA_TOKEN=hush B_TOKEN=hush tool\n");
    assert_eq!(asked.len(), 3, "{asked:?}");
    assert!(asked.iter().zip(["OLD_TOKEN", "A_TOKEN", "B_TOKEN"]).all(|(wanted, name)| wanted.contains(name)));
}

#[test]
fn each_variable_of_an_export_is_accounted_for() {
    let script = "#!/bin/sh\n#SBATCH --export=\"ALL,A=1,A=2,'B=x,y',C,A_TOKEN=hush,B_TOKEN,CUDA_VISIBLE_DEVICES=0\"\n";
    let parts = ["A: 2\n", "B: x,y\n", "C: '<FILL IN", "secrets: [A_TOKEN, B_TOKEN]", "CUDA_VISIBLE_DEVICES (line 2)"];
    assert!(!assert_writes(script, &parts).contains("A: 1"));
    let settings = imported(script).settings;
    assert_eq!(Vec::from_iter(account::withheld(&settings).map(|setting| &setting.name)), ["A_TOKEN", "B_TOKEN"]);

    assert_writes("#!/bin/sh\n#SBATCH --export=ALL -D /a/{{index}}\n", &["--export (line 2)", "'/a/<FILL IN"]);
}

#[test]
fn a_comma_in_an_exported_secret_gives_no_part_of_it_away() {
    for value in ["hush1,9hush2", "hush1,hush2"] {
        let script = format!("#!/bin/sh\n#SBATCH --export=ALL,DB_PASSWORD=\"{value}\"\n");
        assert!(!assert_writes(&script, &["an item of --export (line 2)"]).contains("hush"), "{value}");
    }
    assert_writes("#!/bin/sh\n#SBATCH --export=http_proxy,HF_TOKEN=hush\n", &["http_proxy: '<FILL IN"]);
}

#[test]
fn an_apostrophe_in_an_export_is_text() {
    assert_writes("#!/bin/sh\n#SBATCH --export=\"ALL,A=it's,B=2\"\n", &["B: 2\n"]);
}

#[test]
fn a_comment_does_not_make_an_experiment_a_script() {
    assert_writes(&experiment("#SBATCH was used before\n"), &["command: train\n"]);
}

#[test]
fn a_variable_of_an_experiment_may_refer_to_another() {
    let variables = r#"environment: {environment_variables: [A=1, 'A=${A}:$PATH "$(x)"', B=5$, 'C=$A{{n}}']}"#;
    let lines = "command: |-\n  export A=\"${A}:$PATH \\\"\\$(x)\\\"\"\n  export C=\"$A<FILL IN";
    assert_writes(&experiment(variables), &[lines, "\"\n  train\n", "  A: 1\n  B: 5$\n"]);
}

#[test]
fn a_search_keeps_determineds_limits() {
    let search = |keys| experiment(&format!("searcher: {{name: adaptive_asha, metric: m, max_time: 64, {keys}}}"));
    assert_writes(&search("max_trials: 99"), &["max_parallel: 16\n", "first_rung: 1\n"]);
    assert!(!assert_writes(&search("max_trials: 99, max_concurrent_trials: 0"), &[]).contains("max_parallel"));
    for keys in ["max_trials: 99, max_rungs: 1", "max_trials: 3"] {
        assert!(!assert_writes(&search(keys), &["searcher.metric (line 3)"]).contains("early_stopping"));
    }
}

#[test]
fn a_ray_cluster_without_a_limit_has_rays() {
    let cluster = |least| {
        let node = format!("{{min_workers: {least}, max_workers: 100, node_config: {{InstanceType: a}}}}");
        format!("provider: {{type: aws}}\navailable_node_types: {{worker: {node}}}")
    };
    assert_writes(&cluster(0), &["\nmax: 2\n"]);
    assert_writes(&cluster(5), &["\nmin: 5\n", "\nmax: 5\n"]);
}

#[test]
fn braces_in_a_path_of_shipyards_are_marked() {
    for keys in [
        "resource_files: [{file_path: 'a{{index}}', blob_source: 'https://a.blob.core.windows.net/c/b'}]",
        "resource_files: [{file_path: a, blob_source: 'https://127.0.0.1/{{index}}'}]",
        "input_data: {azure_storage: [{remote_path: '{{p0}}'}]}, task_factory: {parametric_sweep: {zip: [ab]}}",
        "output_data: {azure_storage: [{remote_path: 'c/{{index}}'}]}",
        "output_data: {azure_storage: [{remote_path: c, local_path: 'o{{index}}'}]}",
        "output_data: {azure_storage: [{remote_path: c, local_path: 'o{{index}}', include: [a]}]}",
        "task_factory: {file: {azure_storage: {remote_path: 'c/{{name}}'}, task_filepath: file_path}}",
    ] {
        assert!(asked(&shipyard_task(keys)).iter().any(|wanted| wanted.contains("in double braces")), "{keys}");
    }
}

#[test]
fn shipyards_files_keep_their_places() {
    let inputs = |list| shipyard_task(&format!("input_data: {{azure_storage: [{list}]}}"));
    assert_writes(&inputs("{remote_path: a}, {remote_path: b}"), &[".: az://a/\n", "as . is taken>': az://b/\n"]);
    assert_writes(&inputs("{remote_path: a/b, local_path: c, blobxfer_extra_options: --rename}"), &["c: az://a/b\n"]);

    let outputs = |keys| shipyard_task(&format!("output_data: {{azure_storage: [{{remote_path: c, {keys}}}]}}"));
    assert_writes(&outputs("include: ['wd/*.dat']"), &["outputs: ['**/*.dat']", "stdout.txt"]);
    assert_writes(&outputs("local_path: $AZ_BATCH_TASK_DIR/wd/out"), &["outputs: [out, out/**]", "keep out/"]);

    let config = "global_resources: {volumes: {data_volumes: {v: {container_path: /v, bind_options: ro}}}}\n";
    assert_writes(&(config.to_owned() + &shipyard_task("data_volumes: [v]")), &["volumes: [/v:/v:ro]"]);
}
