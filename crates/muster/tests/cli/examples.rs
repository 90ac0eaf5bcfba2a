//! Everything under `examples/`, as its comments say to run it.

use std::{env, fs, time::Duration};

use muster_testkit::{has_program, require, wait_for};

use crate::{local, remote, shell, sorted_lines};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[test]
fn checksums() {
    let cluster = local();
    let from_the_root = |script: &str| shell(&cluster, &format!("cd '{REPOSITORY}' && {script}")).success();

    let run = from_the_root("muster run --each examples/checksums/files.txt -- sha256sum {{line}}");

    let serial = from_the_root(r#"while read -r file; do sha256sum "$file"; done < examples/checksums/files.txt"#);
    assert_eq!(sorted_lines(&run.text()), sorted_lines(&serial.text()));
    assert!(run.errors().starts_with("job 1 succeeded: 4 tasks in "), "{run:?}");
}

#[test]
fn word_count() {
    let cluster = local();
    let job = cluster.submit(&["-f", &format!("{REPOSITORY}/examples/word-count/job.yaml")]);
    cluster.wait(&job).success();
    cluster.muster(&["fetch", &job, "results"]).success();

    let top = |index| fs::read_to_string(cluster.work().join(format!("results/{index}/top.txt"))).unwrap();
    assert_eq!(top(1).split_whitespace().collect::<Vec<_>>(), ["3", "apples", "2", "fall"]);
    assert_eq!([0, 2].map(|index| top(index).lines().count()), [3, 1]);
}

#[test]
fn retries() {
    let cluster = local();
    let run = cluster.muster(&["run", "-f", &format!("{REPOSITORY}/examples/retries/job.yaml")]).success();

    assert_eq!(run.text().matches("worked").count(), 3);
    let first_outcomes: Vec<_> = cluster.outcomes("1").into_iter().map(|outcomes| outcomes[0].clone()).collect();
    assert_eq!(first_outcomes, ["succeeded", "failed", "timed_out"]);
}

#[test]
fn pipeline() {
    let finished = shell(&local(), &format!("sh '{REPOSITORY}/examples/pipeline/run.sh'")).success();
    assert_eq!(finished.text(), "the squares add up to 385\n");
}

#[test]
fn pool() {
    let cluster = remote();
    let example = format!("{REPOSITORY}/examples/pool");
    cluster.muster(&["pool", "apply", "-f", &format!("{example}/pool.yaml")]).success();

    // Before a node joins, the pool is moved from /tmp into the test's own folder.
    let place = cluster.root().join("demo").display().to_string();
    let file = fs::read_to_string(format!("{example}/pool.yaml")).unwrap();
    let file = file.replace("/tmp/muster-demo", &place).replace("./tools", &format!("{example}/tools"));
    cluster.muster_with_input(&["pool", "apply", "-f", "-"], file.as_bytes()).success();
    cluster.agent("b", &["--pool", "demo"]);

    let run = cluster.muster(&["run", "--pool", "demo", "--", &format!("{place}/tools/greet")]);
    assert_eq!(run.success().text(), "hello from pool demo\n");
}

#[test]
fn faults() {
    require!(["jq", "setsid"].into_iter().all(has_program), "it needs jq and setsid");
    for story in ["vanished_agent", "no_fate_sharing", "join_after_death", "slow_cloud", "dead_mount"] {
        let cluster = local();
        let path = format!("{}:{}", cluster.binary().parent().unwrap().display(), env::var("PATH").unwrap());
        let mut script = cluster.program("sh");
        script.arg(format!("{REPOSITORY}/examples/faults/{story}.sh"));
        script.env("PATH", path).env("QUICK", "1").env("TMPDIR", cluster.work());

        let told = cluster.spawn(&mut script).finish_within(Duration::from_secs(900)).success();

        assert!(told.text().ends_with("Survived.\n"), "{told:?}");
        wait_for("the story's processes to be gone", || cluster.processes().is_empty());
        assert_eq!(fs::read_dir(cluster.work()).unwrap().count(), 0, "{story} left its folder");
    }
}
