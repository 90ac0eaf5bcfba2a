use muster_model::job_file::JobDraft;

use super::*;
use crate::Fate;

fn read(directives: &str) -> Result<Batch, ImportError> {
    let lines = String::from_iter(directives.lines().map(|line| format!("#SBATCH {line}\n")));
    Batch::read("jobs/a.sh", format!("#!/bin/sh\n{lines}true\n"), None)
}

/// Without the name.
fn keys(directives: &str) -> String {
    let keys = read(directives).unwrap().keys;
    Vec::from_iter(keys[1..].iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

fn left(batch: &Batch) -> Vec<(u64, &str, bool)> {
    let left = batch.settings.iter().filter(|(setting, _)| setting.fate == Fate::Left);
    left.map(|(setting, is_weighty)| (setting.line, setting.name.as_str(), *is_weighty)).collect()
}

#[test]
fn options_are_read_in_every_spelling() {
    for spelling in ["-c4", "-c 4", "--cpus-per-task=4", "--cpus-per-task 4 # -c 9", "--cpus-per-t='4'#x", "-c2\n-Qc4"]
    {
        assert_eq!(keys(spelling), "cpus=4", "{spelling}");
    }
    assert_eq!(read(r#"-J "a #1 \"b\"""#).unwrap().keys[0].1, r#"a #1 "b""#);
    assert_eq!(read("-c1").unwrap().keys[0].1, "a.sh");
}

#[test]
fn directives_end_at_the_first_command() {
    let script = "#!/bin/sh\n\n# why\n##SBATCH -c9\n  #SBATCH -c8\n#SBATCH -c2\ncd /\n#SBATCH -c7\n";
    let batch = Batch::read("a", script.to_owned(), None).unwrap();
    assert_eq!(batch.keys[1], ("cpus", "2".to_owned()));
    assert_eq!(left(&batch), [(5, "#SBATCH", false), (8, "#SBATCH", false)]);
}

#[test]
fn a_time_has_six_forms() {
    let seconds = ["90", "5:30", "1:02:03", "2-3", "2-3:04", "2-03:04:05", "0", "UNLIMITED"].map(values::time);
    let expected = [Some(5400), Some(330), Some(3723), Some(183_600), Some(183_840), Some(183_845), None, None];
    assert_eq!(seconds, expected.map(Ok));
}

#[test]
fn resources_become_those_of_one_node() {
    for (directives, expected) in [
        ("-n 3 -c 2 --mem-per-cpu 500", "cpus=6 memory=3000MiB"),
        ("-N 2-4 -n 5 --mem=2gb", "nodes=2 ends_with=leader cpus=3 memory=2GiB"),
        ("-n 8 --tasks-per-node 4 --gpus-per-task=a100:2", "nodes=2 ends_with=leader cpus=4 gpus=8 gpu_model=a100"),
        ("--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=1G", "cpus=6 memory=2GiB gpus=2"),
        ("-N2 -G 6 --ntasks-per-gpu=2", "nodes=2 ends_with=leader cpus=6 gpus=3"),
        ("--gres=gpu --mem=0", "cpus=1 gpus=1"),
        (
            "-a 0-20:5,33%2 --nice --no-requeue",
            "array=0-20:5,33 max_parallel=2 cpus=1 priority=-100 on_node_fault=fail",
        ),
    ] {
        assert_eq!(keys(directives), expected, "{directives}");
    }
}

#[test]
fn every_option_is_accounted_for() {
    let described = table::all().join(" ");
    for form in described.split_whitespace() {
        let name = form.rsplit('|').next().unwrap().trim_end_matches(['=', '?']);
        let value = if name == "open-mode" {
            "=append"
        } else if name == "export" {
            "=ALL"
        } else if form.ends_with('=') {
            "=2"
        } else {
            ""
        };
        let batch = read(&format!("--{name}{value}")).unwrap();
        assert_eq!(batch.settings.len(), 1, "{name}");
    }
    let batch = read("-A lab --mail-type END\n--frobnicate 3\n-d afterany:4\n-N2 -a 1-3").unwrap();
    let expected = [
        (2, "--account", false),
        (2, "--mail-type", false),
        (3, "--frobnicate", true),
        (4, "--dependency", true),
        (5, "--array", true),
    ];
    assert_eq!(left(&batch), expected);
    assert_eq!(read("-d afterok:4:5,afterok:9").unwrap().after, Some(vec![4, 5, 9]));
}

#[test]
fn a_bad_directive_is_named_with_its_line() {
    for (directive, cause) in [
        ("--time=1h", "is not a time"),
        ("--mem=1.5G", "is not a size"),
        ("--array=9-1", "is reversed"),
        ("-J 'open", "never closed"),
        ("--nodes = 2", "neither an option nor its value"),
        ("--mem", "needs a value"),
        ("--me=1", "write it out"),
        ("--mem=1G --mem-per-cpu=1G", "only one of"),
        ("-N4 -n2", "fewer tasks"),
        ("--signal=KILL@5", "USR1"),
        ("hetjob", "different resources"),
    ] {
        let error = read(directive).err().unwrap().to_string();
        assert!(error.starts_with("jobs/a.sh:2: ") && error.contains(cause), "{directive}: {error}");
    }
}

#[test]
fn a_script_holds_no_template_and_comes_back_whole() {
    let script = r"echo {{index}} {{{a}}} {\{ {\\ ${x} \{";
    assert!(!protect(script).contains("{{"));
    assert_eq!(restore(&protect(script)), script);
}

#[test]
fn a_script_from_windows_is_the_same_script() {
    let script = |bytes| script_in(Source { name: "a", bytes });
    assert_eq!(script(b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -c2\r\n").unwrap(), "#!/bin/sh\n#SBATCH -c2\n");
    assert_eq!(script(b"#!/bin/sh\necho\n"), None);
}

#[test]
fn an_import_is_a_job_file_without_the_secrets() {
    let bytes =
        b"#!/bin/sh\n#SBATCH -a 1-9:2%3 -t 10 --export=ALL,MODE=fast,HF_TOKEN=hunter22\n#SBATCH -A lab\necho hi\n";
    let Translation { drafts, settings } = translate(Source { name: "a.sh", bytes }).unwrap().unwrap();
    let text = drafts[0].write(&settings).text;
    assert!(!text.contains("hunter22") && text.contains("--account (line 3)"), "{text}");

    let spec = JobDraft::parse("a.job.yaml", text.as_bytes()).unwrap().finish().unwrap().spec;
    assert_eq!(
        (spec.indexes.count(), spec.max_parallel, &spec.run.secrets[..]),
        (5, Some(3), &["HF_TOKEN".into()][..])
    );
    assert_eq!([&spec.run.env["MODE"], &spec.run.env[SCRIPT_VARIABLE]], ["fast", "#!/bin/sh\necho hi\n"]);
}
