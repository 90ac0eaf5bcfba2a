//! Containers when Muster's own processes die.

use std::fs;

use muster_testkit::{Signal, json, process, wait_for};

use crate::yard::Yard;

#[test]
fn agent_killed() {
    require_docker!();
    let yard = Yard::new(&[]);
    let (agent, image) = (yard.join("a", 3), yard.image("plain", &[]));
    let (ledger, gate) = (yard.ledger("starts"), yard.gate("go"));
    let script = format!("echo before; {}; {}; echo after; exit 1{{{{index}}}}", ledger.record(), gate.wait());
    let job = yard.submit_in(&image, &["--array", "0-1", "--ok-codes", "10,11"], &script);
    let canceled = yard.submit_in(&image, &[], "sleep 600");
    wait_for("the tasks to start", || ledger.len() == 2 && yard.containers().len() == 3);

    agent.kill();
    gate.open_for(0);
    wait_for("one task to end meanwhile", || yard.containers().len() == 2);
    agent.start();
    yard.muster(&["job", "cancel", &canceled]).success();
    yard.wait(&canceled).exits_with(1);
    gate.open();

    yard.wait(&job).success();
    ledger.assert_once_each(2);
    assert_eq!(yard.attempts(&job).iter().map(|it| it["exit_code"].clone()).collect::<Vec<_>>(), [10, 11]);
    assert_eq!([0, 1].map(|index| yard.logs(&job, index).text()), ["before\nafter\n"; 2]);
    assert_eq!(yard.containers(), [""; 0]);
}

#[test]
fn a_killed_keeper_or_minder_or_a_stop_from_outside_costs_one_free_rerun() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let kill = |pid| assert!(process::signal(pid, Signal::KILL));
    let blows: [(&dyn Fn(), &str); 3] = [
        (&|| kill(process::parent(yard.minders_and_keepers().0[0]).unwrap()), "lost"),
        (&|| kill(yard.minders_and_keepers().0[0]), "lost"),
        (&|| drop(yard.docker(&["stop", &yard.containers()[0]])), "node_fault"),
    ];
    for (round, (blow, outcome)) in blows.into_iter().enumerate() {
        let ledger = yard.ledger(&format!("starts-{round}"));
        let script = format!("trap 'exit 0' TERM; {}; [ $MUSTER_ATTEMPT = 2 ] || sleep 600", ledger.record());
        let job = yard.submit_in(&image, &[], &script);
        wait_for("the task to start", || ledger.len() == 1);

        blow();

        yard.wait(&job).success();
        assert_eq!(yard.outcomes(&job), [[outcome, "succeeded"]]);
        assert_eq!(yard.attempts(&job)[0]["charged"], json!(false));
        assert_eq!(yard.containers(), [""; 0]);
    }
}

#[test]
fn reboot_leaves_no_container_and_touches_no_other() {
    require_docker!();
    let yard = Yard::new(&[]);
    let (image, ledger, gate) = (yard.image("plain", &[]), yard.ledger("starts"), yard.gate("go"));
    let script = format!("{}; {}", ledger.record(), gate.wait());
    yard.join("b", 1);
    let neighbour = yard.submit_in(&image, &[], &script);
    wait_for("the neighbour's task to start", || ledger.len() == 1);
    yard.docker(&["create", "--label", "muster.agent=1:/elsewhere", "--label", "muster.slot=gone", &image, "true"]);
    let (strangers, their_keepers) = (yard.containers(), yard.keepers());
    let agent = yard.join("a", 1);
    let job = yard.submit_in(&image, &[], &format!("[ $MUSTER_ATTEMPT = 2 ] || {{ {script}; }}"));
    wait_for("the task to start", || ledger.len() == 2);

    // As in a power cut, nothing gets to clean up, and what was never synced is lost.
    agent.kill();
    let keepers: Vec<_> = yard.keepers().into_iter().filter(|pid| !their_keepers.contains(pid)).collect();
    keepers.iter().for_each(|pid| assert!(process::signal(*pid, Signal::STOP)));
    wait_for("them to freeze", || keepers.iter().all(|pid| process::is_frozen(*pid)));
    keepers.iter().for_each(|pid| _ = process::signal(*pid, Signal::KILL));
    wait_for("them to die", || !keepers.iter().any(|pid| process::is_alive(*pid)));
    let marks = yard.run_program(&["find", agent.data_dir().to_str().unwrap(), "-path", "*/containers/*"]);
    fs::remove_file(marks.trim()).unwrap();
    assert_eq!(yard.containers().len(), 3);
    agent.start();

    yard.wait(&job).success();
    wait_for("the leftover to be removed", || yard.containers() == strangers);
    gate.open();
    yard.wait(&neighbour).success();
    assert_eq!(yard.outcomes(&neighbour), [["succeeded"]]);
}
