//! Machines whose processes all die. A pid namespace stands for one: a new one is a new boot.

use std::{collections::BTreeSet, fs, path::Path};

use muster_testkit::{Cluster, Launch, Signal, process, require_root_and, wait_for, wait_for_some};

use crate::{
    GENEROUS, MUSTER,
    scene::{HeldJob, assert_no_event, attempts, wait_for_events},
};

#[test]
fn reboot() {
    require_root_and!(["unshare"]);
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let agent = cluster.agent_with("a", Launch::flags(&["--cpus", "2"]).in_pid_namespace());
    // So that only the proof can queue them.
    let job = HeldJob::start(&cluster, "held", 2, &["--lost-after", "never"]);

    agent.restart();

    job.wait_for_starts(4);
    job.finish();
    assert_eq!(job.ledger.counts(2), [2, 2]);
    assert_eq!(cluster.outcomes(&job.id), [["lost", "succeeded"]; 2]);
    assert_eq!(attempts(&cluster, &job.id, 0)[0]["reason"], "its node rebooted");
    assert_eq!(cluster.messages("node_rebooted").len(), 1);
}

/// A task whose first attempt waits for ever, and the pids of that attempt and its keeper, as their node counts them.
fn task_with_pids(cluster: &Cluster) -> (String, Vec<u32>) {
    let file = cluster.write("pids", "");
    let script = format!("[ $MUSTER_ATTEMPT = 2 ] || {{ echo $PPID $$ > {file}; exec sleep 500; }}");
    let job = cluster.submit_script(&["--lost-after", "never"], &script);
    cluster.wait_for_tasks(&job, "running", 1);
    let line = wait_for_some("the pids", || fs::read_to_string(&file).ok().filter(|line| line.ends_with('\n')));
    (job, line.split_whitespace().map(|pid| pid.parse().unwrap()).collect())
}

/// Writes `strangers.sh`, which starts a process under each pid. Like a keeper, each leads a session.
fn prepare_strangers(cluster: &Cluster, pids: &[u32]) {
    let start =
        |pid| format!("echo {} > /proc/sys/kernel/ns_last_pid; setsid sleep 600 & [ $! = {pid} ] || exit 9\n", pid - 1);
    let draft = cluster.write("strangers.new", pids.iter().map(start).collect::<String>());
    fs::rename(draft, cluster.work().join("strangers.sh")).unwrap();
}

#[track_caller]
fn assert_strangers_untouched(cluster: &Cluster, count: usize) {
    let is_stranger = |pid: &u32| process::arguments(*pid) == ["sleep", "600"] && !process::is_frozen(*pid);
    wait_for("the strangers to be seen alive", || cluster.processes().into_iter().filter(is_stranger).count() == count);
}

#[test]
fn reboot_and_strangers_with_the_old_pids() {
    require_root_and!(["unshare", "setsid"]);
    let cluster = Cluster::start(MUSTER, GENEROUS);
    prepare_strangers(&cluster, &[]);
    let boot = ["sh", "-c", r#". ./strangers.sh; exec "$@""#, "sh"];
    let agent = cluster.agent_with("a", Launch::flags(&["--cpus", "1"]).in_pid_namespace().wrapper(&boot));
    let (job, pids) = task_with_pids(&cluster);

    agent.kill();
    prepare_strangers(&cluster, &pids);
    agent.start();

    cluster.wait(&job).success();
    agent.wait_to_log("is from an earlier boot");
    assert_eq!(cluster.outcomes(&job), [["lost", "succeeded"]]);
    assert_strangers_untouched(&cluster, pids.len());
}

#[test]
fn strangers_with_the_old_pids_and_no_reboot() {
    require_root_and!(["unshare", "setsid"]);
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let twice = r#""$@"; until [ -e strangers.sh ]; do sleep 0.1; done; . ./strangers.sh; "$@"; exit"#;
    let agent =
        cluster.agent_with("a", Launch::flags(&["--cpus", "1"]).in_pid_namespace().wrapper(&["sh", "-c", twice, "sh"]));
    let (job, pids) = task_with_pids(&cluster);
    let keeper = cluster.keepers()[0];

    for pid in [agent.pid(), keeper, process::children(keeper)[0]] {
        process::signal(pid, Signal::KILL);
        wait_for("its pid to be free", || !Path::new(&format!("/proc/{pid}")).exists());
    }
    prepare_strangers(&cluster, &pids);

    cluster.wait(&job).success();
    assert_eq!(attempts(&cluster, &job, 0)[0]["reason"], "its keeper process was killed");
    assert_no_event(&cluster, "node_rebooted");
    assert_strangers_untouched(&cluster, pids.len());
}

#[test]
fn no_fate_sharing_in_a_container() {
    require_root_and!(["unshare"]);
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let init = cluster.agent_with("a", Launch::flags(&["--cpus", "2"]).in_pid_namespace());
    let job = HeldJob::start(&cluster, "held", 2, &[]);

    process::signal(process::children(init.pid())[0], Signal::KILL);

    init.wait_to_log("the agent ended with signal: 9");
    wait_for_events(&cluster, "agent_restarted", 1);
    job.finish_unharmed();
    assert_no_event(&cluster, "node_rebooted");
}

#[test]
fn node_killer() {
    require_root_and!(["unshare"]);
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let names = ["a", "b", "c", "d", "e", "f"];
    let agents = names.map(|name| cluster.agent_with(name, Launch::flags(&["--cpus", "1"]).in_pid_namespace()));
    let ledger = cluster.ledger("starts");
    // The check keeps the signal from any pid 1 but that of a namespace made here.
    let own_namespace = fs::read_link("/proc/self/ns/pid").unwrap();
    let is_inside = format!(r#"[ "$(readlink /proc/self/ns/pid)" != '{}' ]"#, own_namespace.display());
    let job = cluster.submit_script(&[], &format!("{}; {is_inside} && kill -TERM 1 && sleep 600", ledger.record()));

    for death in 0..5 {
        let node = wait_for_some("the task to land", || Some(ledger.starts().get(death)?.node.clone()));
        let agent = agents.iter().find(|agent| agent.name() == node).unwrap();
        agent.wait_for_exit();
        // It comes back only to prove its death, so the next attempt meets another node.
        cluster.muster(&["node", "drain", &node]).success();
        agent.start();
    }

    cluster.wait(&job).exits_with(1);
    assert_eq!(ledger.starts().into_iter().map(|start| start.node).collect::<BTreeSet<_>>().len(), 5);
    let attempts = attempts(&cluster, &job, 0);
    assert_eq!(Vec::from_iter(attempts.iter().map(|it| it["charged"] == true)), [false, false, false, false, true]);
    assert_eq!(attempts[4]["reason"], "5 different nodes died while running it, so the task is the likely cause");
    cluster.wait(&cluster.submit_script(&[], "true")).success();
}
