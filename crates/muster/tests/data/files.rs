//! `file://`, and jobs that are refused.

use std::fs;

use muster_testkit::{Cluster, Launch, files_under};

use crate::{MUSTER, reason};

#[test]
fn a_shared_folder_is_a_store_and_a_workdir_takes_inputs() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "2"]);
    let root = cluster.work().display().to_string();
    ["in/a?#%20", "in/sub/b", "here/in/sub/b", "out/1/1.r"].iter().for_each(|name| drop(cluster.write(name, name)));
    let (each, out, here) = (format!("file://{root}/in/"), format!("file://{root}/out/{{{{index}}}}"), root + "/here");
    let flags = ["--each", &each, "--input", "in/{{name}}={{url}}", "--workdir", &here, "--output-to", &out];

    let job = cluster.submit_script(&[&flags[..], &["--output", "{{index}}.r"]].concat(), "cp in/{{name}} {{index}}.r");

    cluster.wait(&job).success();
    let read = |name| fs::read_to_string(cluster.work().join(name)).unwrap();
    assert_eq!([read("out/0/0.r"), read("out/1/1.r")], ["in/a?#%20", "in/sub/b"]);
    assert_eq!(files_under(&cluster.work().join("out")).len(), 2);
}

#[test]
fn the_cache_keeps_to_its_size() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent_with("a", Launch::flags(&["--cpus", "1"]).env("MUSTER_INPUT_CACHE", "3MiB"));
    (0..10).for_each(|index| drop(cluster.write(&format!("in/{index}"), vec![index; 1 << 20])));
    let input = format!("x=file://{}/in/{{{{index}}}}", cluster.work().display());

    cluster.wait(&cluster.submit_script(&["--array", "0-9", "--input", &input], "test -s x")).success();

    let kept = files_under(agent.data_dir());
    assert_eq!(kept.iter().filter(|path| path.to_string_lossy().contains("/objects/")).count(), 3);
}

#[test]
fn a_value_leads_nowhere_else() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "2"]);
    let (private, root) = (cluster.write("private", "text"), cluster.work().display().to_string());
    cluster.write("values", "../private\n");
    let (input, out) = (format!("x=file://{root}/in/{{{{line}}}}"), format!("file://{root}/out/{{{{line}}}}"));
    let path = format!("{{{{line}}}}=file://{private}");

    for flags in [["--input", &input], ["--input", &path], ["--output-to", &out]] {
        let job = cluster.submit_script(&[&flags[..], &["--each", "values", "--output", "r"]].concat(), "echo > r");
        cluster.wait(&job).exits_with(1);
        assert!(reason(&cluster, &job).contains("`..`"), "{}", reason(&cluster, &job));
    }
}

#[test]
fn a_mistake_in_the_job_is_refused_with_its_cause() {
    let cluster = Cluster::new(MUSTER);
    let nothing = format!("file://{}/", cluster.work().display());
    for (flags, cause) in [
        (["--input", "x=https://example.invalid/x"], "does not start with s3://"),
        (["--input", "s3://b/x"], "is not NAME=VALUE"),
        (["--input", "/x=s3://b/x"], "leaves the working folder"),
        (["--input", "x=file://relative"], "write three slashes"),
        (["--output-to", "s3://b/out"], "has no outputs to store"),
        (["--each", "s3://b/list.csv"], "end it in /"),
        (["--each", &nothing], "there is no object under"),
    ] {
        let refused = cluster.muster(&[&["submit"], &flags[..], &["--", "true"]].concat()).exits_with(2);
        assert!(refused.errors().contains(cause), "{refused:?}");
    }
    let same = ["submit", "--dry-run", "--array", "1-2", "--output", "r", "--output-to", "s3://b/out", "--", "true"];
    assert!(cluster.muster(&same).success().errors().contains("all tasks have the same output_to"));
}
