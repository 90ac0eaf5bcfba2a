//! `muster exec` in a task's container.

#[path = "../exec/stories.rs"]
mod stories;

use std::{fs, os::unix::fs::MetadataExt};

use muster_testkit::{Gate, wait_for};

use crate::yard::{MACHINE_SOCKET, Yard};

/// Job 1 runs until the gate opens.
fn start_task(yard: &Yard, image: &str, flags: &[&str]) -> Gate {
    let gate = yard.gate("go");
    yard.submit_in(image, flags, &format!("echo {{{{index}}}} > own; {}", gate.wait()));
    yard.wait_for_tasks("1", "running", 1);
    gate
}

#[test]
fn a_session_is_in_the_container_and_ends_with_it() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let gate = start_task(&yard, &image, &["--array", "5", "--env", "OWN=a b"]);
    let exec = |script| yard.muster(&["exec", "1", "--", "sh", "-c", script]);
    wait_for("the task's file", || exec("cat own").text() == "5\n");

    let seen = exec("ls /maker; pwd; env").success().text();

    assert!(seen.starts_with("/maker\n/muster/work\n") && seen.contains("OWN=a b\n"), "{seen}");
    assert!(seen.contains("MUSTER_TASK_INDEX=5\n") && !seen.contains("muster1_"), "{seen}");
    stories::bytes_and_codes_pass_unchanged(&yard, "1");
    stories::no_process_outlives_its_command_or_its_client(&yard, "1");
    stories::a_session_ends_with_its_task_which_took_no_harm(&yard, "1", || gate.open());
}

#[test]
fn a_terminal_and_a_slow_reader() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    start_task(&yard, &image, &[]);

    stories::a_terminal_has_its_size_and_its_keys(&yard, "1");
    stories::a_slow_reader_holds_the_command_back_and_loses_nothing(&yard, "1");
}

#[test]
fn at_the_memory_limit_the_command_dies_and_not_the_larger_task() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let gate = yard.gate("go");
    let hold =
        format!("dd if=/dev/zero bs=70M count=1 | {{ head -c 1; touch full; {}; cat; }} >/dev/null", gate.wait());
    yard.submit_in(&image, &["--memory", "100MiB"], &format!("set -o pipefail; {hold}"));
    wait_for("the task's memory", || yard.muster(&["exec", "1", "--", "cat", "full"]).code == Some(0));

    yard.muster(&["exec", "1", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=60M", "count=1"]).exits_with(137);

    gate.open();
    yard.wait("1").success();
}

#[test]
fn an_agent_that_is_not_root_ends_what_root_runs() {
    require_docker!("setpriv");
    let yard = Yard::new(&[]);
    let group = format!("--groups={}", fs::metadata(MACHINE_SOCKET).unwrap().gid());
    let launch =
        yard.launch(1).binary(yard.public_binary()).wrapper(&["setpriv", "--reuid=65534", "--regid=65534", &group]);
    yard.agent_with("a", launch);
    let gate = start_task(&yard, &yard.image("plain", &[]), &[]);

    stories::no_process_outlives_its_command_or_its_client(&yard, "1");

    gate.open();
    yard.wait("1").success();
}
