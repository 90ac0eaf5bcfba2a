//! Gangs in pools that grow and shrink.

use muster_testkit::{Work, json, wait_for};

use crate::cloud::{Act, Cloud};

#[test]
fn slow_boots() {
    let cloud = Cloud::start();
    let mut launched = Vec::new();
    cloud.on("launch", move |call| {
        if !launched.contains(&call.id()) {
            launched.push(call.id());
        }
        if launched.get(2) == Some(&call.id()) { Act::Hold } else { Act::Obey }
    });
    cloud.apply(json!({"max": 3, "idle_timeout": "300ms", "timeout": "10m"}));
    let gang = Work::gang(&cloud, "gang", 3, &["--pool", "cloud"]);
    cloud.wait_for_calls("launch", 3);
    let early = cloud.asked("launch")[..2].to_vec();
    early.iter().for_each(|name| cloud.wait_for_node(name, "ready"));

    // A machine that falls idle later, and may idle for longer, is the clock.
    cloud.apply(json!({"name": "other", "max": 1, "idle_timeout": "2s"}));
    cloud.muster(&["run", "--pool", "other", "--", "true"]).success();
    wait_for("the other pool's machine to go", || cloud.asked("terminate").iter().any(|id| id.starts_with("other")));

    assert_eq!((cloud.machines(), gang.starts.len()), (sorted(early), 0));
    cloud.mend();
    gang.ends_undisturbed(&cloud);
    cloud.wait_until_empty();
    assert_eq!(cloud.asked("launch").len(), 4);
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

#[test]
fn a_gang_gets_all_its_machines_or_none() {
    let cloud = Cloud::start();
    cloud.apply(json!({"max": 2}));
    let gang = Work::gang(&cloud, "gang", 3, &[]);
    cloud.wait_for_words(&["why", &gang.job], "there can be only 2 within the `max` of pool \"cloud\"");

    // The autoscaler has looked at the queue, since it has launched a machine for this.
    cloud.muster(&["run", "--", "true"]).success();
    assert_eq!(cloud.asked("launch").len(), 1);

    cloud.apply(json!({"max": 10}));
    gang.ends_undisturbed(&cloud);
    assert_eq!(cloud.asked("launch").len(), 3);
}
