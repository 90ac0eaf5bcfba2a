//! Data folders that are copied, damaged or gone.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use muster_testkit::{Cluster, Daemon, Launch, Signal, process, tool, wait_for};

use crate::{
    GENEROUS, MUSTER, SHORT,
    scene::{HeldJob, assert_no_event, assert_takes_work, wait_for_end, wait_for_events},
};

fn copy_of(agent: &Daemon, cluster: &Cluster, name: &str) -> PathBuf {
    let copy = cluster.root().join(name);
    tool::run(&["cp", "-a", &agent.data_dir().to_string_lossy(), &copy.to_string_lossy()]);
    copy
}

#[test]
fn cloned_image() {
    const SOME_HEARTBEATS: Duration = Duration::from_secs(7);
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let original = cluster.agent("a", &["--cpus", "2"]);
    let job = HeldJob::start(&cluster, "held", 2, &[]);
    let [same_name, own_name] = ["same-name", "own-name"].map(|name| copy_of(&original, &cluster, name));

    let clone = cluster.spawn_agent("a", Launch::flags(&["--cpus", "7"]).data_dir(same_name));
    cluster.agent_with("b", Launch::flags(&["--label", "node=b"]).data_dir(own_name));

    clone.wait_to_log("the server refused this agent");
    assert_takes_work(&cluster, "b");
    thread::sleep(SOME_HEARTBEATS);
    // Not even a gap in the original's link lets the clone in.
    original.restart();
    wait_for_events(&cluster, "agent_restarted", 1);
    job.finish_unharmed();
    assert!(clone.is_running());
    assert_eq!(cluster.node("a").unwrap()["cpus"], 2.0);
    assert_eq!(cluster.messages("node_name_refused").len(), 1);
    assert_no_event(&cluster, "node_taken_over");
}

/// The agent's folder for this cluster.
fn records(agent: &Daemon) -> PathBuf {
    fs::read_dir(agent.data_dir()).unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap()
}

fn only_slot(records: &Path) -> PathBuf {
    fs::read_dir(records.join("slots")).unwrap().next().unwrap().unwrap().path()
}

fn garble(path: PathBuf) {
    fs::write(path, b"\xff\0 not what was here").unwrap();
}

fn node_with_a_task<'a>(cluster: &'a Cluster, name: &str) -> (Daemon, HeldJob<'a>) {
    let label = format!("node={name}");
    let agent = cluster.agent(name, &["--cpus", "2", "--label", &label]);
    (agent, HeldJob::start(cluster, name, 1, &["--label", &label]))
}

type Damage = fn(&Path);

#[test]
fn damaged_state_costs_nothing_while_the_keeper_can_be_found() {
    let damages: [(&str, Damage); 5] = [
        ("garbled-identity", |records| garble(records.join("identity.json"))),
        ("missing-identity", |records| fs::remove_file(records.join("identity.json")).unwrap()),
        ("garbled-journal", |records| garble(only_slot(records).join("journal"))),
        ("missing-socket", |records| fs::remove_file(only_slot(records).join("socket")).unwrap()),
        ("litter", |records| ["slots/x", "spool/x", "cache/.x"].iter().for_each(|file| garble(records.join(file)))),
    ];
    let cluster = Cluster::start(MUSTER, GENEROUS);
    for (name, damage) in damages {
        let (agent, job) = node_with_a_task(&cluster, name);

        agent.kill();
        damage(&records(&agent));
        agent.start();

        agent.wait_to_log("adopted assignment");
        assert_takes_work(&cluster, name);
        job.finish_unharmed();
    }
}

#[test]
fn damaged_state_of_a_dead_keeper_costs_one_free_rerun() {
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let (agent, job) = node_with_a_task(&cluster, "a");
    let (first, keeper) = (job.ledger.starts().remove(0), cluster.keepers()[0]);

    agent.kill();
    process::signal(keeper, Signal::KILL);
    wait_for("the keeper to die", || !process::is_alive(keeper));
    garble(only_slot(&records(&agent)).join("journal"));
    agent.start();

    wait_for_end(&first);
    job.wait_for_starts(2);
    job.finish();
    assert_eq!(cluster.outcomes(&job.id), [["lost", "succeeded"]]);
}

#[test]
fn missing_state() {
    let cluster = Cluster::start(MUSTER, SHORT);
    let (agent, job) = node_with_a_task(&cluster, "a");

    agent.kill();
    fs::remove_dir_all(agent.data_dir()).unwrap();
    agent.start();

    assert_takes_work(&cluster, "a");
    job.wait_for_starts(2);
    job.finish();
    assert_eq!(cluster.outcomes(&job.id), [["lost", "succeeded"]]);
    assert_eq!(cluster.json(&["node", "list"]).as_array().unwrap().len(), 1);
}
