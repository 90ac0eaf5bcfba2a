//! Getting machines.

use std::time::{Duration, Instant};

use muster_testkit::{Work, json, wait_for, wait_for_some};

use crate::{
    cloud::{Act, Call, Cloud},
    missed_nodes,
};

#[test]
fn join_after_death() {
    let (cloud, mut launches) = (Cloud::start(), 0);
    cloud.on("launch", move |_| {
        launches += 1;
        if launches <= 10 { Act::Obey } else { Act::Hold }
    });
    cloud.apply(json!({"min": 50, "timeout": "5m"}));
    let dead = wait_for_some("a node", || cloud.nodes_in("ready").pop());

    cloud.crash(&dead);
    cloud.mend();

    let living = || cloud.nodes_in("ready").into_iter().filter(|node| *node != dead).count();
    wait_for("the others to join", || living() == 49);
    assert_ne!(cloud.node(&dead).unwrap()["state"], "lost", "they joined only once it was given up");
    cloud.take_away(&dead);
    wait_for("the pool to reach 50", || living() == 50);
    assert_eq!(cloud.asked("launch").len(), 51);
    assert!(missed_nodes(&cloud).iter().all(|node| *node == dead));
}

#[test]
fn no_capacity() {
    let cloud = Cloud::start();
    let is_spot = |call: &Call| call.input["shape"]["name"] == "spot";
    let no_spot = Act::refuse("capacity", "no spot machines in zone b");
    let refusal = no_spot.clone();
    cloud.on("launch", move |call| if is_spot(call) { refusal.clone() } else { Act::Obey });
    let shapes =
        json!([{"name": "spot", "cpus": 1, "spot": true}, {"name": "steady", "cpus": 1, "labels": {"dear": "yes"}}]);
    cloud.apply(json!({"shapes": shapes, "max": 5}));

    let first = Work::submit(&cloud, "first", 1, &[]);
    assert_eq!(cloud.node(&first.wait_until_running()[0]).unwrap()["labels"], json!({"dear": "yes"}));
    assert!(is_spot(&cloud.calls("launch")[0]));
    cloud.wait_for_words(&["why", "--pool", "cloud"], "no spot machines in zone b");
    let scaling = || cloud.json(&["pool", "show", "cloud"])["scaling"].take();
    assert_eq!((scaling()["trouble"].is_string(), &scaling()["needs_person"]), (true, &json!(false)));

    cloud.on("launch", move |call| match &call.input["pool"] {
        pool if pool == "spare" => Act::Obey,
        _ if is_spot(call) => no_spot.clone(),
        _ => Act::refuse("quota", "the account may have 1 machine"),
    });
    cloud.apply(json!({"name": "spare", "max": 5, "price": 9}));
    let second = Work::submit(&cloud, "second", 1, &[]);
    assert!(second.wait_until_running()[0].starts_with("spare-"));
    cloud.wait_for_words(&["why", "--pool", "cloud"], "the account may have 1 machine");
    assert_eq!(scaling()["needs_person"], true);
    assert!(scaling()["trouble"].as_str().unwrap().contains("the account may have 1 machine"));

    let (before, began) = (cloud.calls("launch").len(), Instant::now());
    let third = Work::submit(&cloud, "third", 1, &["--pool", "cloud"]);
    cloud.wait_for_words(&["why", &third.job], "no spot machines in zone b");
    cloud.wait_for_words(&["status"], "no spot machines in zone b");
    // Two shapes, so one of them is tried a second time.
    let tries = cloud.wait_for_calls("launch", before + 3);
    assert!(tries[before + 2].at - began >= Duration::from_secs(1), "the refusals slowed nothing");

    cloud.mend();
    third.wait_until_running();
    [first, second, third].iter().for_each(|work| work.ends_undisturbed(&cloud));
    assert_eq!(cloud.machines().len(), 3);
}

#[test]
fn never_joins() {
    let cloud = Cloud::start();
    cloud.on("launch", |_| Act::Dud);
    cloud.apply(json!({"max": 4, "join_timeout": "2s"}));
    let began = Instant::now();
    let work = Work::submit(&cloud, "work", 4, &[]);

    let deletes = cloud.wait_for_calls("terminate", 4);
    assert!(deletes[0].at - began >= Duration::from_secs(2));
    cloud.wait_for_words(&["why", "--pool", "cloud"], "did not join within 2s");
    wait_for("two more tries", || cloud.asked("launch").len() >= 6);

    let launches = cloud.calls("launch");
    let [fifth, sixth] = [4, 5].map(|at| launches.iter().find(|call| call.id() == cloud.asked("launch")[at]).unwrap());
    assert!(sixth.at - fifth.at >= Duration::from_secs(2), "they were not tried one at a time");
    cloud.mend();
    cloud.apply(json!({"max": 5, "idle_timeout": "1s", "join_timeout": "10s"}));
    work.ends_undisturbed(&cloud);
    cloud.wait_until_empty();
}

#[test]
fn a_broken_machine_is_replaced_and_its_log_is_kept() {
    let cloud = Cloud::start();
    let check = format!("! cat {}/broken-$MUSTER_NODE 2>/dev/null", cloud.work().display());
    cloud.apply(json!({"min": 2, "checks": [{"run": check, "every": "1s", "timeout": "1m"}]}));
    let work = Work::submit(&cloud, "work", 1, &[]);
    let busy = work.wait_until_running().remove(0);
    let broken = wait_for_some("the other node", || cloud.nodes_in("ready").into_iter().find(|node| *node != busy));

    cloud.write(&format!("broken-{broken}"), "the disk is worn out");

    wait_for("a fresh machine", || {
        Some(cloud.nodes_in("ready")).is_some_and(|it| it.len() == 2 && !it.contains(&broken))
    });
    assert_eq!((cloud.asked("terminate"), cloud.asked("launch").len()), (vec![broken.clone()], 3));
    let log = cloud.muster(&["node", "logs", &broken]).success().text();
    assert!(log.contains("the disk is worn out") && log.contains("about to be deleted"), "{log}");
    work.ends_undisturbed(&cloud);
}
