//! `muster why`, and the commands that say the same unasked.

use muster_testkit::wait_for;

use crate::{assert_refused, local, remote, words};

#[test]
fn why_answers_for_every_subject_in_text_and_json() {
    let cluster = remote();
    cluster.submit(&words("--array 1-3 --cpus 64 -- true"));
    for (subject, named) in
        [("", "job 1"), (" 1", "64"), (" 1 --task 2", "task 2"), (" --node a", "ready"), (" --pool default", "default")]
    {
        let line = format!("why{subject}");
        let (text, json) = (cluster.muster(&words(&line)).success().text(), cluster.json(&words(&line)));
        assert!(text.contains(named) && text.lines().next() == json["summary"].as_str(), "{text}{json}");
    }
    for (line, cause) in [
        ("why 2", "no job 2"),
        ("why 1 --task 4", "no task 4"),
        ("why --node b", "no node"),
        ("why --pool b", "no pool"),
        ("why --task 1", "JOB"),
        ("why 1 --node a", "cannot be used with"),
    ] {
        assert_refused(cluster.muster(&words(line)), 2, cause);
    }
}

#[test]
fn failures_are_grouped_by_cause_with_the_last_lines_of_one() {
    let cluster = local();
    let job = cluster.submit_script(&words("--array 0-3"), "echo cannot read input >&2; exit $(({{index}} / 3 + 6))");
    let summary = cluster.wait(&job).exits_with(1).errors();

    for text in [summary, cluster.muster(&["why", &job]).success().text()] {
        assert!(text.contains("  3 attempts: ") && text.contains("  task 3: "), "{text}");
        assert_eq!(text.matches("\n    | cannot read input\n").count(), 2, "{text}");
    }
    let alone = cluster.muster(&["run", "--command", "echo cannot >&2; exit 1"]).exits_with(1);
    assert_eq!(alone.errors().matches("cannot").count(), 1, "{alone:?}");
}

#[test]
fn a_job_that_never_works_is_held_with_its_error_in_sight() {
    let cluster = remote();
    let job = cluster.submit_script(&words("--array 1-5000"), "echo no such module >&2; exit 1");

    let errors = cluster.wait(&job).exits_with(3).errors();

    let held = &errors[errors.find("job 1 is held").unwrap_or_else(|| panic!("{errors}"))..];
    assert!(held.contains("| no such module") && held.contains("muster job resume 1"), "{errors}");
    assert!(cluster.muster(&words("status")).success().text().contains("job 1 is held; see `muster why 1`"));
}

#[test]
fn wait_tells_of_a_pause_and_of_its_end() {
    let cluster = remote();
    let (broken, last) = (cluster.work().join("broken"), cluster.gate("last"));
    let script = format!(
        "if [ {{{{index}}}} = 20 ] && mkdir {0}.once; then touch {0}; fi
         if [ -e {0} ]; then echo mount is gone >&2; exit 1; fi
         if [ {{{{index}}}} = 400 ] && [ -e {0}.mended ]; then {1}; fi",
        broken.display(),
        last.wait()
    );
    // With retries, as a task that is overtaken by a success just as the mount goes is rightly charged.
    let wait =
        cluster.muster_in_background(&["wait", &cluster.submit_script(&words("--array 1-400 --retries 3"), &script)]);
    wait_for("the pause", || wait.stderr().contains("job 1 is paused") && wait.stderr().contains("| mount is gone"));
    assert!(cluster.muster(&words("status")).success().text().contains("job 1 is paused; see"));

    std::fs::rename(&broken, broken.with_extension("mended")).unwrap();
    wait_for("the end of the pause", || wait.stderr().contains("job 1 is going on again"));
    last.open();
    wait.finish().success();
}

#[test]
fn status_names_a_quarantined_node() {
    let cluster = remote();
    let marker = cluster.write("healthy", "");
    cluster.write("pool.yaml", format!("name: default\nchecks: [{{name: disk, run: rm {marker}, every: 1s}}]"));
    cluster.muster(&words("pool apply -f pool.yaml")).success();

    wait_for("the node in the status", || {
        let status = cluster.muster(&words("status")).success().text();
        status.contains("node a is quarantined: ") && status.contains("muster why --node a")
    });
    assert!(cluster.muster(&words("why --node a")).success().text().contains("disk"));
}
