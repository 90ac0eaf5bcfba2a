//! What a task is given, and how it is started and ended.

use std::fs;

use muster_testkit::{Cluster, json, process, wait_for, wait_for_some};

use crate::{MUSTER, one_node};

const AWKWARD: [&str; 10] =
    ["it's", "\"quoted\"", "$HOME", "two\nlines", "", "naïve 日本語 🦀", " * ", "back\\slash", "--help", "`id`;{{x}}"];

#[test]
fn argv_untouched() {
    let expected: String = AWKWARD.map(|word| format!("[{word}]")).concat();
    let words = [&["printf", "[%s]"], &AWKWARD[..]].concat();
    for cluster in [one_node(1), Cluster::new(MUSTER)] {
        let file = cluster.write("job.json", json!({"command": words}).to_string());

        assert_eq!(cluster.muster(&[&["run", "--"], &words[..]].concat()).success().text(), expected);
        assert_eq!(cluster.muster(&["run", "-f", &file]).success().text(), expected);
    }
}

#[test]
fn parameters_reach_a_shell_as_text() {
    let cluster = one_node(4);
    let rows = cluster.write("rows.jsonl", AWKWARD.map(|word| format!("{}\n", json!({"word": word}))).concat());

    let script = r#"printf '[%s]' {{word}} '{{word}}' "{{word}}" "$MUSTER_PARAM_WORD" "$COPY" {{index}}"#;
    let job = cluster.submit_script(&["--each", &rows, "--env", "COPY={{word}}"], script);

    cluster.wait(&job).success();
    for (index, word) in (0..).zip(AWKWARD) {
        assert_eq!(cluster.logs(&job, index).text(), format!("[{word}]").repeat(5) + &format!("[{index}]"));
    }
}

/// A task with a daemon in a session of its own. Both note a SIGTERM and run on.
struct StubbornTree(Cluster);

impl StubbornTree {
    fn submit(&self, name: &str, flags: &[&str], then: &str) -> String {
        let stubborn = "trap 'touch $NOTE.$ROLE.term' TERM; echo $$ > $NOTE.$ROLE.pid";
        let daemon = self.0.write("daemon.sh", format!("ROLE=daemon; {stubborn}; while :; do sleep 0.1; done"));
        let note = format!("NOTE={}/{name}", self.0.work().display());
        let script = format!(
            "(setsid sh {daemon} &); until [ -s $NOTE.daemon.pid ]; do sleep 0.05; done; ROLE=main; {stubborn}; {then}"
        );
        self.0.submit_script(&[flags, &["--env", &note, "--grace", "3s"]].concat(), &script)
    }

    fn pid(&self, name: &str, role: &str) -> u32 {
        let file = self.0.work().join(format!("{name}.{role}.pid"));
        wait_for_some("the task to start", || fs::read_to_string(&file).ok()?.trim().parse().ok())
    }

    fn assert_ended(&self, name: &str, warned: &[&str]) {
        for role in ["main", "daemon"] {
            assert!(!process::is_alive(self.pid(name, role)), "the {role} process outlived the {name}");
        }
        for role in warned {
            assert!(self.0.work().join(format!("{name}.{role}.term")).exists(), "{name}: {role} got no SIGTERM");
        }
    }
}

#[test]
fn whole_tree() {
    let tree = StubbornTree(one_node(3));
    let (cluster, for_ever) = (&tree.0, "while :; do sleep 0.1; done");

    let exits = tree.submit("exit", &[], "exit 0");
    cluster.wait(&exits).success();
    tree.assert_ended("exit", &["daemon"]);

    let canceled = tree.submit("cancel", &[], for_ever);
    tree.pid("cancel", "main");
    cluster.muster(&["job", "cancel", &canceled]).success();
    cluster.wait(&canceled).exits_with(1);
    tree.assert_ended("cancel", &["main", "daemon"]);

    let slow = tree.submit("timeout", &["--timeout", "3s"], for_ever);
    cluster.wait(&slow).exits_with(1);
    tree.assert_ended("timeout", &["main", "daemon"]);

    let outcomes = [exits, canceled, slow].map(|job| cluster.outcomes(&job).concat());
    assert_eq!(outcomes, [["succeeded"], ["canceled"], ["timed_out"]]);
}

#[test]
fn a_task_may_use_its_grace_to_save() {
    let cluster = one_node(1);
    let (ledger, gate) = (cluster.ledger("steps"), cluster.gate("saved"));
    let (record, wait) = (ledger.record(), gate.wait());
    let script =
        format!("save() {{ {record}; {wait}; echo saved; exit; }}; trap save TERM; {record}; sleep 600 & wait");
    let job = cluster.submit_script(&["--grace", "1h"], &script);
    wait_for("the task to start", || ledger.len() == 1);

    cluster.muster(&["job", "cancel", &job]).success();
    wait_for("the task to get SIGTERM", || ledger.len() == 2);
    gate.open();

    cluster.wait(&job).exits_with(1);
    assert_eq!(cluster.logs(&job, 0).text(), "saved\n");
}

#[test]
fn cannot_start() {
    let cluster = one_node(1);
    let not_executable = cluster.write("plain", "#!/bin/sh\n");
    let no_interpreter = cluster.executable("orphan", "#!/no/such/shell\n");

    for (args, causes) in [
        (&["--", "no-such-program"][..], ["no-such-program", "not found"]),
        (&["--", "/no/such/program"], ["/no/such/program", "not found"]),
        (&["--", &not_executable], ["plain", "not executable"]),
        (&["--", &no_interpreter], ["/no/such/shell", "interpreter"]),
        (&["--workdir", "/no/such/folder", "--", "true"], ["/no/such/folder", "workdir"]),
    ] {
        let job = cluster.submit(args);

        cluster.wait(&job).exits_with(1);
        assert_eq!(cluster.outcomes(&job), [["failed"]]);
        let reason = cluster.tasks(&job)[0]["attempts"][0]["reason"].to_string();
        assert!(causes.iter().all(|cause| reason.contains(cause)), "{args:?}: {reason}");
    }
    cluster.muster(&["run", "--", "true"]).success();
}
