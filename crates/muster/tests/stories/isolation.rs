//! What a task cannot have: more than its memory, or the cluster's tokens.

use std::fs;

use muster_testkit::{Cluster, Launch, has_program, is_root, process, require, wait_for, wait_for_some};

use crate::MUSTER;

fn memory_caveat(cluster: &Cluster, node: &str) -> Option<String> {
    let caveats = cluster.node(node)?["caveats"].as_array()?.clone();
    caveats.iter().filter_map(|caveat| caveat.as_str()).find(|caveat| caveat.contains("memory")).map(str::to_owned)
}

#[test]
fn own_memory() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "3", "--memory", "4GiB"]);
    let caveat = memory_caveat(&cluster, "a");
    require!(caveat.is_none(), "{}", caveat.unwrap_or_default());
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; {}", ledger.record(), gate.wait());
    let neighbours = cluster.submit_script(&["--array", "0-1", "--memory", "64MiB"], &script);
    wait_for("the neighbours to start", || ledger.len() == 2);
    let fill =
        |limit| cluster.submit(&["--memory", limit, "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]);

    let greedy = fill("32MiB");

    cluster.wait(&greedy).exits_with(1);
    assert_eq!(cluster.outcomes(&greedy), [["out_of_memory"]]);
    // It gets the same keeper, which must have forgotten both the limit and the kill.
    cluster.wait(&fill("512MiB")).success();
    gate.open();
    cluster.wait(&neighbours).success();
    ledger.assert_once_each(2);
    assert!(agent.is_running());
}

#[test]
fn no_token_reaches_a_task() {
    let cluster = Cluster::start(MUSTER, &[]);
    let token = cluster.token("join");
    cluster.agent_with("a", Launch::default().env("COPY", &token).env("KEPT", "yes"));
    let script = r"env; tr '\0' '\n' < /proc/$PPID/environ; tr '\0' '\n' < /proc/$PPID/cmdline";

    let seen = cluster.muster(&["run", "--array", "5", "--command", script]).success().text();

    for variable in ["KEPT=yes", "MUSTER_JOB_ID=1", "MUSTER_TASK_INDEX=5", "MUSTER_ATTEMPT=1", "MUSTER_NODE=a"] {
        assert!(seen.lines().any(|line| line == variable), "no {variable} in {seen}");
    }
    assert!(!seen.contains("MUSTER_TOKEN") && !seen.contains("muster1_"), "{seen}");
}

#[test]
fn without_root_or_cgroups_tasks_run_and_the_node_says_what_it_cannot_enforce() {
    let cluster = Cluster::start(MUSTER, &[]);
    let mut launch = Launch::flags(&["--cpus", "1", "--memory", "4GiB"]);
    if is_root() {
        require!(has_program("setpriv"), "setpriv is not installed");
        launch = launch.binary(cluster.public_binary()).wrapper(&[
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ]);
    }
    cluster.agent_with("a", launch);
    let caveat = memory_caveat(&cluster, "a");
    require!(is_root() || caveat.is_some(), "this user may write to its cgroups, and cannot become another");
    assert!(caveat.is_some_and(|caveat| caveat.contains("not enforced")));

    let note = cluster.work().join("pid");
    let daemon = format!("(setsid env -i sleep 600 & echo $! > {})", note.display());
    let ran = cluster.muster(&["run", "--memory", "32MiB", "--command", &format!("{daemon}; id -u")]).success();

    assert!(ran.text().trim().parse::<u32>().unwrap() > 0);
    assert!(ran.errors().contains("not enforced"), "{ran:?}");
    let pid = wait_for_some("the daemon's pid", || fs::read_to_string(&note).ok()?.trim().parse().ok());
    assert!(!process::is_alive(pid), "a daemon outlived its task");
}
