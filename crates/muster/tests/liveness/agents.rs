//! The agent and its keepers in trouble, on a machine whose tasks are well.

use std::thread;

use muster_testkit::{Cluster, HangingDisk, Launch, Signal, Start, process, require_root_and, wait_for};

use crate::{
    GENEROUS, MUSTER, SHORT, SHORT_LOST_AFTER,
    scene::{HeldJob, assert_no_event, assert_takes_work, attempts, wait_for_end, wait_for_events},
};

#[test]
fn vanished_agent() {
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let agent = cluster.agent("a", &["--cpus", "2", "--label", "node=a"]);
    let job = HeldJob::start(&cluster, "held", 2, &[]);
    cluster.agent("spare", &["--cpus", "2"]);

    agent.freeze();
    job.end(&job.ledger.starts()[0]);
    cluster.wait_for_node("a", "unreachable");
    job.assert_running(2);
    assert_eq!(cluster.node("a").unwrap()["running"], 2);
    agent.thaw();

    cluster.wait_for_tasks(&job.id, "succeeded", 1);
    cluster.server().wait_to_log(r#"node "a" is unreachable: silent for"#);
    cluster.server().wait_to_log(r#"node "a" is ready: its agent is in contact again"#);
    cluster.wait_for_words(&["node", "logs", "a"], "the link to the server broke");
    assert_takes_work(&cluster, "a");
    job.finish_unharmed();
    assert_no_event(&cluster, "node_lost");
}

#[test]
fn vanished_agent_with_a_hung_disk() {
    require_root_and!(["bindfs", "umount"]);
    let disk = HangingDisk::mount();
    let cluster = Cluster::start(MUSTER, SHORT);
    let agent = cluster.agent_with("a", Launch::flags(&["--cpus", "3"]).data_dir(disk.path().join("agent")));
    let job = HeldJob::start(&cluster, "held", 2, &[]);

    let hang = disk.hang();
    // One task to end and one to start, both of which need the disk.
    job.gate.open_for(0);
    let newcomer = HeldJob::submit(&cluster, "newcomer", 1, &[]);
    thread::sleep(SHORT_LOST_AFTER * 2);
    job.assert_running(2);
    assert!(newcomer.ledger.is_empty(), "the disk does not hang");
    // A new link needs no disk either.
    cluster.restart_server();
    cluster.server().wait_to_log(r#"node "a" connected"#);
    agent.wait_to_log("the data folder has not answered");
    drop(hang);

    agent.wait_to_log("the data folder answers again");
    job.finish_unharmed();
    newcomer.finish_unharmed();
    assert_no_event(&cluster, "node_lost");
}

fn keeper_of(start: &Start) -> u32 {
    process::parent(start.pid).unwrap()
}

#[test]
fn no_fate_sharing() {
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let agent = cluster.agent("a", &["--cpus", "4", "--label", "node=a"]);
    let job = HeldJob::start(&cluster, "held", 3, &[]);
    let starts = job.ledger.starts();

    agent.restart();
    wait_for_events(&cluster, "agent_restarted", 1);
    agent.freeze();
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        process::signal(keeper_of(&starts[0]), signal);
    }
    agent.thaw();

    // A frozen keeper holds up neither this agent nor the next.
    let frozen = keeper_of(&starts[1]);
    process::signal(frozen, Signal::STOP);
    wait_for("the keeper to freeze", || process::is_frozen(frozen));
    assert_takes_work(&cluster, "a");
    agent.restart();
    agent.wait_to_log("of the earlier keepers have not answered");
    assert_takes_work(&cluster, "a");
    job.assert_running(3);
    process::signal(frozen, Signal::CONT);

    assert!(starts.iter().all(|start| process::is_alive(start.pid)));
    job.finish_unharmed();
}

#[test]
fn no_fate_sharing_with_a_killed_keeper() {
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let agent = cluster.agent("a", &["--cpus", "3"]);
    let job = HeldJob::start(&cluster, "held", 3, &[]);
    let [seen, unseen, spared] = &job.ledger.starts()[..] else { panic!("three tasks have started") };

    process::signal(keeper_of(seen), Signal::KILL);
    wait_for_end(seen);
    agent.wait_to_log("it was killed by signal 9");
    job.wait_for_starts(4);

    agent.kill();
    let keeper = keeper_of(unseen);
    process::signal(keeper, Signal::KILL);
    wait_for("the keeper to die", || !process::is_alive(keeper));
    agent.start();
    wait_for_end(unseen);
    agent.wait_to_log("it gave no cause, so it was killed");
    job.wait_for_starts(5);

    job.finish();
    let (counts, outcomes) = (job.ledger.counts(3), cluster.outcomes(&job.id));
    assert_eq!([seen, unseen, spared].map(|start| counts[start.index as usize]), [2, 2, 1]);
    for start in [seen, unseen] {
        assert_eq!(outcomes[start.index as usize], ["lost", "succeeded"]);
        assert_eq!(attempts(&cluster, &job.id, start.index)[0]["reason"], "its keeper process was killed");
    }
}

#[test]
fn no_fate_sharing_and_every_exit_has_a_logged_cause() {
    let cluster = Cluster::start(MUSTER, GENEROUS);
    let agent = cluster.agent("a", &["--cpus", "1"]);
    let job = HeldJob::start(&cluster, "held", 1, &[]);

    for (daemon, signal, cause) in [
        (&agent, Signal::TERM, "exiting: received SIGTERM; running tasks go on"),
        (&agent, Signal::INT, "exiting: received SIGINT; running tasks go on"),
        (&cluster.server(), Signal::TERM, "exiting: received SIGTERM"),
    ] {
        daemon.signal(signal);
        assert!(daemon.wait_for_exit().success());
        daemon.wait_to_log(cause);
        daemon.start();
        daemon.wait_to_log("connected");
    }

    job.finish_unharmed();
    cluster.wait_for_words(&["node", "logs", "a"], "has left: it was idle, and no agent needed it");
}
