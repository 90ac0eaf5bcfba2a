//! Giving machines back.

use std::{thread, time::Duration};

use muster_testkit::{Work, json, wait_for};

use crate::cloud::{Act, Cloud, FAILURE};

#[test]
fn already_gone() {
    let cloud = Cloud::start();
    cloud.apply(json!({"min": 3}));
    wait_for("three nodes", || cloud.nodes_in("ready").len() == 3);
    let [vanished, disowned, stubborn] = &cloud.machines()[..] else { panic!("{:?}", cloud.machines()) };
    let names = [disowned.clone(), stubborn.clone()];
    cloud.on("terminate", move |call| match call.id() {
        id if id == names[0] => Act::Obey.but_say("echo 'no such machine' >&2; exit 1"),
        id if id == names[1] => Act::Say(FAILURE.into()),
        _ => Act::Obey,
    });

    cloud.take_away(vanished);
    cloud.apply(json!({"max": 0}));

    wait_for("a repeat", || cloud.calls("terminate").iter().filter(|call| call.id() == *stubborn).count() >= 2);
    wait_for("the two to be forgotten", || cloud.json(&["node", "list"]).as_array().unwrap().len() == 1);
    assert_eq!(cloud.nodes_in("terminating"), [stubborn.as_str()]);
    cloud.wait_for_words(&["why", "--pool", "cloud"], "connection reset");
    cloud.mend();
    cloud.wait_until_empty();
}

#[test]
fn idle_race() {
    let cloud = Cloud::start();
    cloud.on("terminate", |_| Act::Hold);
    cloud.apply(json!({"max": 20, "idle_timeout": "200ms"}));
    Work::submit(&cloud, "first", 1, &[]).ends_undisturbed(&cloud);
    let doomed = cloud.wait_for_calls("terminate", 1)[0].id();

    let next = Work::submit(&cloud, "next", 1, &[]);

    assert_ne!(next.wait_until_running(), [doomed]);
    cloud.mend();
    next.ends_undisturbed(&cloud);
    // Jobs that arrive before, at and after the moment at which their node is given up.
    for pause in (0..12).map(|step| step * 100) {
        thread::sleep(Duration::from_millis(pause));
        Work::submit(&cloud, &format!("after-{pause}"), 1, &[]).ends_undisturbed(&cloud);
    }
    cloud.wait_until_empty();
}

#[test]
fn idle_race_under_a_steady_load() {
    let cloud = Cloud::start();
    cloud.apply(json!({"max": 3, "idle_timeout": "500ms"}));

    let run = cloud.muster(&["run", "--array=1-90", "--", "sleep", "0.2"]).success();

    cloud.wait_until_empty();
    assert_eq!(cloud.asked("launch").len(), 3, "{run:?}");
}

#[test]
fn foreign_machine() {
    let cloud = Cloud::start();
    cloud.apply(json!({"min": 1}));
    let own = cloud.wait_for_calls("launch", 1)[0].id();
    let tag = own.rsplit('-').next().unwrap();
    let other_tag = format!("{:08x}", !u32::from_str_radix(tag, 16).unwrap());
    let foreign = [format!("cloud-1-{other_tag}"), "cloud-2".to_owned(), "payroll".to_owned()];
    let leaked = format!("cloud-7-{tag}");
    foreign.iter().chain([&leaked]).for_each(|id| cloud.add(id));

    wait_for("the leak to be deleted", || !cloud.machines().contains(&leaked));
    cloud.muster(&["pool", "delete", "cloud"]).success();

    wait_for("the pool to go", || cloud.json(&["pool", "list"]) == json!([]));
    assert_eq!((cloud.machines(), cloud.asked("terminate")), (foreign.to_vec(), vec![leaked, own]));
}

#[test]
fn a_deleted_pool_lets_its_tasks_finish() {
    let cloud = Cloud::start();
    cloud.apply(json!({"min": 2}));
    let work = Work::submit(&cloud, "work", 1, &[]);
    let busy = work.wait_until_running();

    let said = cloud.muster(&["pool", "delete", "cloud"]).success().text();

    assert!(said.contains("finish their tasks, and are then deleted"), "{said}");
    wait_for("the idle machine to go", || cloud.machines() == busy);
    work.ends_undisturbed(&cloud);
    cloud.wait_until_empty();
    wait_for("the pool to go", || cloud.json(&["pool", "list"]) == json!([]));
}
