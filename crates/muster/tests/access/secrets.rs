//! Secrets reach the tasks that name them, and nothing else.

use std::{fs, path::PathBuf};

use muster_testkit::{Cluster, Finished, Launch, Value, files_under, has_program, process, require};

use crate::MUSTER;

const VALUE: &str = "s3cr3t-f0r-t4sks-0nly";

fn with_a_node() -> Cluster {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "1"]);
    cluster
}

fn set(cluster: &Cluster, name: &str, value: &str) -> Finished {
    cluster.muster_with_input(&["secret", "set", name], value.as_bytes())
}

#[track_caller]
fn value_of(cluster: &Cluster, name: &str) -> String {
    cluster.muster(&["run", "--secret", name, "--command", &format!("printf %s \"${name}\"")]).success().text()
}

#[track_caller]
fn assert_refused(finished: Finished, code: i32, cause: &str) {
    assert!(!finished.errors().contains(VALUE), "{finished:?}");
    muster_testkit::assert_refused(finished, code, cause);
}

#[test]
fn a_task_gets_those_that_its_job_names_exactly_as_they_were_set() {
    let cluster = with_a_node();
    let lines = "{{index}} $HOME 'é'\nsecond\n";
    set(&cluster, "LINE", "one line\n").success();
    cluster.muster(&["secret", "set", "LINES", "--file", &cluster.write("file", lines)]).success();
    cluster.restart_server();

    assert_eq!([value_of(&cluster, "LINE"), value_of(&cluster, "LINES")], ["one line", lines]);
    assert_eq!(cluster.muster(&["run", "--secret", "LINES", "--command", "echo [$LINE]"]).success().text(), "[]\n");
    assert_eq!(cluster.job("1")["spec"]["secrets"], muster_testkit::json!(["LINE"]));
    let listed = cluster.json(&["secret", "list"]);
    assert_eq!([&listed[0]["name"], &listed[1]["name"], &listed[1]["author"]], ["LINE", "LINES", "admin"]);
}

#[test]
fn a_terminal_does_not_show_the_value() {
    require!(has_program("setsid"), "it needs `setsid`");
    let cluster = with_a_node();
    let mut terminal = cluster.on_terminal(Launch::flags(&["secret", "set", "KEY"]), 24, 80);
    terminal.wait_to_show("Value of KEY (not shown): ");

    terminal.press(&format!("{VALUE}\n"));

    assert!(!terminal.exits_with(0).contains(VALUE) && terminal.has_its_first_modes());
    assert_eq!(value_of(&cluster, "KEY"), VALUE);
}

#[test]
fn a_mistake_is_refused_without_the_value() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.write("ada", cluster.create_token("ada", "user"));

    assert_refused(cluster.muster(&["secret", "set", "KEY", VALUE]), 2, "no argument");
    assert_refused(cluster.muster(&["secret", "set", &format!("KEY={VALUE}")]), 2, "without its value");
    assert_refused(set(&cluster, "MUSTER_JOB_ID", VALUE), 2, "Muster sets");
    assert_refused(set(&cluster, "KEY", "\n"), 2, "empty");
    assert_refused(set(&cluster, "KEY", &format!("{VALUE}\0")), 2, "NUL");
    assert_refused(set(&cluster, "KEY", &VALUE.repeat(4000)), 2, "limit of 64");
    assert_refused(cluster.muster_with_input(&["secret", "set", "KEY", "--token-file", "ada"], b"v"), 4, "role admin");
    assert_refused(cluster.muster(&["secret", "delete", "KEY"]), 2, "no secret KEY");
    assert_refused(cluster.muster(&["submit", "--secret", "KEY", "--", "true"]), 2, "no secret KEY");
    assert_eq!(
        [cluster.json(&["secret", "list"]), cluster.json(&["job", "list"])].map(|list| list.to_string()),
        ["[]"; 2]
    );
}

#[test]
fn a_deletion_holds_the_job_until_the_secret_is_set_again() {
    let (cluster, name) = (with_a_node(), "KEY");
    let gate = cluster.gate("go");
    set(&cluster, name, "old").success();
    let job = cluster.submit_script(&["--secret", name, "--array", "0-2"], &format!("{}; echo $KEY", gate.wait()));
    cluster.wait_for_tasks(&job, "running", 1);

    cluster.muster(&["secret", "delete", name]).success();

    assert!(cluster.job(&job)["reason"].to_string().contains("held by admin, who deleted its secret KEY"));
    gate.open();
    cluster.wait_for_tasks(&job, "succeeded", 1);
    assert_refused(cluster.muster(&["job", "resume", &job]), 2, "muster secret set KEY");
    set(&cluster, name, "new").success();
    cluster.muster(&["job", "resume", &job]).success();
    cluster.wait(&job).success();
    assert_eq!(cluster.muster(&["logs", &job]).text(), "old\nnew\nnew\n");
    assert_eq!(cluster.outcomes(&job), [["succeeded"]; 3]);
}

/// Of each route that reads, by its path.
fn all_answers(cluster: &Cluster, job: &str) -> Vec<(String, String)> {
    let document: Value = serde_json::from_str(&cluster.curl(&cluster.token("admin"), "/openapi.json", &[]).1).unwrap();
    let paths = document["paths"].as_object().unwrap().iter().filter(|(_, item)| item.get("get").is_some());
    let answer = |(path, _): (&String, _)| {
        let name = if path.starts_with("/v1/pools") { "default" } else { "a" };
        let path =
            path.replace("{job}", job).replace("{index}", "0").replace("{stream}", "stderr").replace("{name}", name);
        let (status, body) = cluster.curl(&cluster.token("admin"), &path, &[]);
        assert!(status == 200 || path.ends_with("/outputs"), "{path}: {status} {body}");
        (path, body)
    };
    paths.map(answer).collect()
}

#[test]
fn a_value_is_in_no_file_log_or_answer() {
    require!(has_program("curl"), "it needs `curl`");
    let cluster = with_a_node();
    set(&cluster, "KEY", VALUE).success();
    for body in [format!("{VALUE:?}"), format!("{{{VALUE:?}: 1}}"), format!(r#"{{"value": "{VALUE}\u0000"}}"#)] {
        let (status, body) = cluster.curl(&cluster.token("admin"), "/v1/secrets/KEY", &["-X", "PUT", "-d", &body]);
        assert!(status == 400 && !body.contains(VALUE), "{status} {body}");
    }
    let gate = cluster.gate("go");
    let job = cluster.submit_script(&["--secret", "KEY"], &format!("echo ${{#KEY}}; {}; exit 3", gate.wait()));
    cluster.wait_for_tasks(&job, "running", 1);
    assert_eq!(
        cluster.muster(&["exec", &job, "--", "sh", "-c", "echo ${#KEY}"]).success().text(),
        format!("{}\n", VALUE.len())
    );
    let search = || {
        for (path, body) in all_answers(&cluster, &job) {
            assert!(!body.contains(VALUE), "{path} shows the value");
        }
        assert!(cluster.processes().into_iter().flat_map(process::arguments).all(|word| !word.contains(VALUE)));
        let files = Vec::from_iter(files_under(cluster.root()).into_iter().filter(|path| path.is_file()));
        let holds_it = |file: &&PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(VALUE);
        assert_eq!((files.len() > 8, files.iter().find(holds_it)), (true, None));
    };

    search();
    gate.open();
    cluster.wait(&job).exits_with(1);
    search();
    assert_eq!(cluster.logs(&job, 0).text(), format!("{}\n", VALUE.len()));
}

/// The job is held for its failures, which would otherwise put its last error in its reason, an event and the log.
#[test]
fn what_a_task_prints_of_it_stays_in_that_tasks_output() {
    require!(has_program("curl"), "it needs `curl`");
    let cluster = with_a_node();
    set(&cluster, "KEY", VALUE).success();
    let job = cluster.submit_script(&["--secret", "KEY", "--array", "0-999"], "echo bad key $KEY >&2; exit 1");

    let waited = cluster.wait(&job).exits_with(3);

    assert!(!(waited.errors() + &cluster.server().log()).contains(VALUE));
    let showing = all_answers(&cluster, &job).into_iter().filter(|(_, body)| body.contains(VALUE));
    let paths: Vec<_> = showing.map(|(path, _)| path).filter(|path| path != "/v1/backup").collect();
    assert_eq!(paths, ["/v1/jobs/1/tasks/0/logs/stderr"]);
}
