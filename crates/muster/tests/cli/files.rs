//! `each`, `upload`, `outputs` and `fetch`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use muster_testkit::Cluster;

use crate::{MUSTER, assert_refused, local, remote, sorted_lines, words};

#[test]
fn an_upload_arrives_as_git_would_see_it() {
    let cluster = remote();
    for file in [".env", ".git/HEAD", "build/big.o", "src/main.c"] {
        cluster.write(&format!("app/{file}"), "");
    }
    cluster.write("app/.gitignore", "build/\n");
    let script = cluster.write("app/list.sh", "#!/bin/sh\nfind . -mindepth 1 -printf '%y %P\\n'\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(cluster.work().join("app/empty")).unwrap();
    symlink("list.sh", cluster.work().join("app/start")).unwrap();

    let listed = cluster.muster(&words("run --upload app -- ./start")).success().text();

    let expected = ["d empty", "d src", "f .env", "f .gitignore", "f list.sh", "f src/main.c", "l start"];
    assert_eq!(sorted_lines(&listed), expected);
}

#[test]
fn paths_start_at_the_job_file_or_at_the_caller() {
    let cluster = local();
    cluster.write("job/job.yaml", "each: names.txt\nupload: data\ncommand: cat {{line}}\n");
    for (file, text) in
        [("job/names.txt", "a"), ("job/data/a", "1"), ("job/data/b", "2"), ("names.txt", "b"), ("data/a", "3")]
    {
        cluster.write(file, text);
    }
    let run = |line| cluster.muster(&words(line)).success().text();

    assert_eq!(run("run -f job/job.yaml"), "1");
    assert_eq!(run("run -f job/job.yaml --each names.txt"), "2");
    assert_eq!(run("run -f job/job.yaml --upload data"), "3");
}

#[test]
fn rows_may_be_written_in_a_job_file_that_comes_through_a_pipe() {
    let job = b"each: [{rate: 007}, {rate: 1.10}]\ncommand: [echo, '{{rate}}']\n";
    let finished = local().muster_with_input(&words("run -f -"), job).success();
    assert_eq!(sorted_lines(&finished.text()), ["007", "1.10"]);
}

#[test]
fn the_upload_limit_is_the_servers() {
    let cluster = Cluster::start(MUSTER, &["--upload-limit", "64KiB"]);
    cluster.write("app/data", vec![0; 100_000]);

    assert_refused(cluster.muster(&words("submit --upload app -- true")), 2, "64 KiB");
    assert_eq!(cluster.muster(&words("job list --json")).text(), "[]\n");
}

#[test]
fn fetch_writes_a_folder_for_each_task_that_kept_something() {
    let cluster = remote();
    let script = "[ {{index}} = 3 ] || { mkdir out; seq {{index}}00000 > out/numbers; touch scrap; }";
    let job = cluster.submit_script(&words("--array 1-4 --output out/*"), script);
    cluster.wait(&job).success();

    for _ in 0..2 {
        assert!(cluster.muster(&["fetch", &job, "results/new"]).success().text().starts_with("fetched 3 files"));
    }

    let results = cluster.work().join("results/new");
    assert_eq!(fs::read_to_string(results.join("4/out/numbers")).unwrap().lines().count(), 400_000);
    assert_eq!(["1/out/numbers", "1/scrap", "3"].map(|path| results.join(path).exists()), [true, false, false]);
}

#[test]
fn fetch_says_that_a_job_failed_and_does_not_blame_its_patterns() {
    let cluster = remote();
    let job = cluster.submit_script(&["--output", "out"], "exit 3");
    cluster.wait(&job);

    let errors = cluster.muster(&["fetch", &job, "results"]).success().errors();
    assert!(errors.contains("did not succeed") && !errors.contains("`outputs`"), "{errors}");
}

#[test]
fn fetch_follows_no_link_in_its_folder() {
    let cluster = remote();
    cluster.muster(&["run", "--output", "out/*", "--command", "mkdir out; echo new > out/file"]).success();
    let precious = cluster.write("elsewhere/file", "old");
    fs::create_dir_all(cluster.work().join("results/0")).unwrap();
    symlink("../../elsewhere", cluster.work().join("results/0/out")).unwrap();

    assert_refused(cluster.muster(&words("fetch 1 results")), 2, "results/0/out");
    assert_eq!(fs::read_to_string(precious).unwrap(), "old");
}
