//! Providers that hang, crash and lie, and a server that dies among them.

use std::collections::BTreeMap;

use muster_testkit::{Work, json, wait_for};

use crate::{
    cloud::{Act, Cloud, FAILURE},
    missed_nodes,
};

const HANG: &str = "exec sleep 600";

#[test]
fn slow_cloud() {
    let cloud = Cloud::start();
    cloud.apply(json!({"max": 5, "idle_timeout": "1s", "timeout": "3s"}));
    let [long, short] = [("long", 2), ("short", 1)].map(|(name, tasks)| Work::submit(&cloud, name, tasks, &[]));
    let (working, idle) = (long.wait_until_running(), short.wait_until_running());

    let mut turns = BTreeMap::<String, usize>::new();
    cloud.follow(move |call| {
        let turn = turns.entry(call.verb.clone()).and_modify(|turn| *turn += 1).or_default();
        Act::Say([HANG, "kill -9 $$", "echo '<html>Bad Gateway'"][*turn % 3].into())
    });
    let (lists, launches) = (cloud.calls("list").len(), cloud.calls("launch").len());
    short.ends_undisturbed(&cloud);
    cloud.wait_for_calls("terminate", 1);
    let late = Work::submit(&cloud, "late", 1, &[]);
    // Four of these hang, which together is longer than a node may be silent.
    cloud.wait_for_calls("list", lists + 11);
    cloud.wait_for_calls("launch", launches + 3);
    cloud.wait_for_calls("terminate", 3);

    assert_eq!((cloud.nodes_in("ready"), missed_nodes(&cloud)), (working, vec![]));
    assert_eq!(cloud.asked("terminate"), idle);
    cloud.wait_for_words(&["why", "--pool", "cloud"], "cannot be listed");
    cloud.mend();
    late.wait_until_running();
    [long, late].iter().for_each(|work| work.ends_undisturbed(&cloud));
    cloud.wait_until_empty();
    assert_eq!(cloud.asked("launch").len(), 4);
}

#[test]
fn killed_mid_launch() {
    let cloud = Cloud::start();
    // One has booted, one is half made, and of one the cloud has done nothing.
    let mut acts = vec![Act::Obey.but_say(HANG), Act::Dud.but_say(HANG), Act::Say(HANG.into())];
    cloud.follow(move |call| match call.verb.as_str() {
        "launch" => acts.pop().unwrap(),
        _ => Act::list(&[], "running"),
    });
    cloud.apply(json!({"max": 10, "idle_timeout": "1s"}));
    let work = Work::submit(&cloud, "work", 3, &[]);
    let before = cloud.wait_for_calls("launch", 3);

    cloud.server().kill();
    cloud.follow(|call| if call.verb == "list" { Act::list(&[], "running") } else { Act::Obey });
    cloud.restart_server();

    let nodes = work.wait_until_running();
    cloud.mend();
    assert_eq!((cloud.machines(), cloud.nodes_in("ready"), cloud.asked("launch").len()), (nodes.clone(), nodes, 3));
    for repeated in cloud.calls("launch") {
        assert!(before.iter().any(|first| first.input == repeated.input), "{} got other bytes", repeated.id());
    }
    work.ends_undisturbed(&cloud);
    cloud.wait_until_empty();
}

#[test]
fn lost_reply() {
    let cloud = Cloud::start();
    // The machine boots only after the second call, and is not listed, so only the repeat can settle it.
    let mut acts = vec![Act::Obey.but_say(FAILURE), Act::Dud.but_say(FAILURE)];
    cloud.follow(move |call| match call.verb.as_str() {
        "launch" => acts.pop().unwrap_or(Act::Obey),
        _ => Act::list(&[], "running"),
    });
    cloud.apply(json!({"max": 10, "idle_timeout": "1s"}));

    let work = Work::submit(&cloud, "work", 1, &[]);

    let nodes = work.wait_until_running();
    cloud.mend();
    assert_eq!(cloud.machines(), nodes);
    work.ends_undisturbed(&cloud);
    cloud.wait_until_empty();
    assert_eq!(cloud.asked("launch"), nodes);
    assert!(cloud.calls("launch").len() >= 2);
}

#[test]
fn lying_list() {
    let cloud = Cloud::start();
    cloud.apply(json!({"max": 10}));
    let work = Work::submit(&cloud, "work", 2, &[]);
    let nodes = work.wait_until_running();
    cloud.wait_for_calls("list", cloud.calls("list").len() + 2);

    let late = Act::list(&nodes[..1], "starting");
    let lies = [
        Act::list(&[], "running"),
        Act::Say(FAILURE.into()),
        late,
        Act::list(&nodes, "stopped"),
        Act::list(&nodes, "gone"),
    ];
    for lie in lies {
        cloud.on("list", move |_| lie.clone());
        // Longer than from one heartbeat to the next.
        cloud.wait_for_calls("list", cloud.calls("list").len() + 12);
    }

    wait_for("both nodes to be ready", || cloud.nodes_in("ready").len() == 2);
    assert_eq!((cloud.asked("launch").len(), cloud.asked("terminate").len()), (2, 0));
    work.ends_undisturbed(&cloud);
}
