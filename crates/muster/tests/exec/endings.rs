//! Sessions that are cut short.

use std::fs::File;

use muster_testkit::{Launch, Signal, process, wait_for};

use crate::{stories::Sleepers, with_a_task};

#[test]
fn a_killed_server_agent_or_escort_costs_the_session_alone() {
    let (cluster, agent, gate) = with_a_task();
    let kill_escort = || assert!(process::signal(cluster.processes_of("escort")[0], Signal::KILL));
    let end_both = || {
        assert!(process::signal(cluster.processes_of("escort")[0], Signal::TERM));
        agent.restart();
    };
    let faults: [&dyn Fn(); 3] = [&|| cluster.restart_server(), &end_both, &kill_escort];

    for fault in faults {
        let sleepers = Sleepers::new();
        let session = sleepers.start(&cluster, "1");
        fault();
        assert!(session.finish().exits_with(4).errors().starts_with("muster: lost the session: "));
        sleepers.wait_for(0);
        wait_for("sessions to work again", || cluster.muster(&["exec", "1", "--", "true"]).code == Some(0));
        wait_for("the escorts to end", || cluster.processes_of("escort").is_empty());
    }

    gate.open();
    cluster.wait("1").success();
    assert_eq!(cluster.outcomes("1"), [["succeeded"]]);
}

#[test]
fn a_client_that_dies_behind_unread_input_is_noticed() {
    let (cluster, ..) = with_a_task();
    let sleepers = Sleepers::new();
    let mut command = cluster.command(&["exec", "1", "--", "sh", "-c", &format!("exec {}", sleepers.0)]);
    let session = cluster.spawn(command.stdin(File::open("/dev/zero").unwrap()));
    sleepers.wait_for(1);
    cluster.muster(&["exec", "1", "--", "true"]).success();
    assert!(process::peak_resident_bytes(session.pid()).unwrap() < 60 << 20);

    session.signal(Signal::KILL);

    sleepers.wait_for(0);
}

#[test]
fn the_terminal_is_restored_however_the_session_ends() {
    let (cluster, agent, gate) = with_a_task();
    let signal = |signal| move |client| assert!(process::signal(client, signal));
    let endings: [(&dyn Fn(u32), i32); 4] =
        [(&signal(Signal::TERM), 143), (&signal(Signal::HUP), 129), (&|_| agent.restart(), 4), (&|_| gate.open(), 125)];

    for (ending, code) in endings {
        wait_for("sessions to work", || cluster.muster(&["exec", "1", "--", "true"]).code == Some(0));
        let sleepers = Sleepers::new();
        let mut terminal = cluster.on_terminal(Launch::flags(&["exec", "1", "--", "sh", "-c", &sleepers.0]), 24, 80);
        sleepers.wait_for(1);
        assert!(!terminal.has_its_first_modes());

        ending(terminal.pid());

        terminal.exits_with(code);
        assert!(terminal.has_its_first_modes());
        sleepers.wait_for(0);
    }
}

#[test]
fn the_next_task_does_not_get_the_folder_of_a_session() {
    let (cluster, _, gate) = with_a_task();
    let folder = cluster.muster(&["exec", "1", "--", "pwd"]).success().text();
    gate.open();
    cluster.wait("1").success();

    assert_ne!(cluster.muster(&["run", "--", "pwd"]).success().text(), folder);
}
