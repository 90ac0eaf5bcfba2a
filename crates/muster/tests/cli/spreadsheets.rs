//! Files as Windows and spreadsheets save them, all the way to a task.

use crate::{local, sorted_lines, words};

#[test]
fn a_job_and_its_table_from_windows_run_as_written() {
    let cluster = local();
    cluster.write("job.yaml", b"each: t.csv\r\ncommand: echo \xe0 {{file_name}} {{width}} $MUSTER_PARAM_WIDTH\r\n");
    cluster.write("t.csv", b"Photos of May\r\n File Name ;WIDTH\r\ncaf\xe9.jpg;007\r\n;\r\n\"b;c.jpg\";1,5\r\n");

    let run = cluster.muster(&words("run -f job.yaml")).success();

    assert_eq!(sorted_lines(&run.text()), ["à b;c.jpg 1,5 1,5", "à café.jpg 007 007"]);
    let warnings: Vec<_> = run.errors().lines().filter(|line| line.contains("warning")).map(str::to_owned).collect();
    let expected = ["job.yaml:2: the line is not UTF-8", "t.csv:2: this is read as the header", "t.csv:3: the line is"];
    assert_eq!(warnings.len(), expected.len(), "{run:?}");
    assert!(warnings.iter().zip(expected).all(|(warning, part)| warning.contains(part)), "{run:?}");
}

#[test]
fn a_dry_run_shows_the_values_that_a_terminal_would_hide() {
    let cluster = local();
    cluster.write("t.csv", "File\n\"a\r\nb\"\n\x1b[2Kc\n\"d\ne\"\n");
    let shown = cluster.muster(&words("submit --dry-run --each t.csv -- rm {{file}} {{other}}")).success().text();
    let expected = "  task 0: rm $'a\\r\\nb' '{{other}}'\n  task 1: rm $'\\033[2Kc' '{{other}}'\n";
    assert!(shown.contains(expected) && shown.contains("  task 2: rm $'d\\ne' "), "{shown}");
}

#[test]
fn a_pool_finds_its_hosts_beside_its_file() {
    let cluster = local();
    std::fs::create_dir(cluster.work().join("lab")).unwrap();
    cluster.write("lab/pool.yaml", "name: lab\nprovider: {type: ssh, hosts: {file: hosts.txt}}");
    let apply = || cluster.muster(&words("pool apply --dry-run --json -f lab/pool.yaml"));
    crate::assert_refused(apply(), 2, "lab/pool.yaml:2: hosts: cannot read the host file lab/hosts.txt");

    cluster.write("lab/hosts.txt", "\u{feff}a.example.com\r\n\r\nb.example.com\r\n");
    let hosts = &apply().success().json()["spec"]["provider"]["hosts"];
    assert_eq!(hosts, &serde_json::json!(["a.example.com", "b.example.com"]));
}
