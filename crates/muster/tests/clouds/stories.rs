//! The stories of scaling that hold on every cloud.

use std::time::Duration;

use muster_testkit::{Work, json, wait_for, wait_for_some};

use super::{
    Fake,
    conformance::conform,
    stage::{POOL, Stage},
    world::{Act, Verb},
};

const WHY: [&str; 3] = ["why", "--pool", POOL];

pub fn conforms(stage: &Stage<impl Fake>) {
    let rig = stage.rig(json!({}));
    conform(&rig, &rig.shapes[0].name);
    wait_for("nothing to be left behind", || stage.machines().is_empty() && stage.fake.litter().is_empty());
}

pub fn whole_way(stage: &Stage<impl Fake>) {
    stage.world.vms.make_bare();
    stage.apply(json!({"idle_timeout": "1s"}));
    assert!(stage.machines().is_empty());

    let job = stage.submit_script(&[], "echo done on $MUSTER_NODE");

    stage.wait(&job).success();
    let launched = stage.world.asked(Verb::Launch);
    assert_eq!(stage.logs(&job, 0).text(), format!("done on {}\n", launched[0]));
    stage.wait_until_empty();
    assert_eq!((launched.len(), stage.world.asked(Verb::Terminate)), (1, launched));
}

pub fn killed_mid_launch(stage: &Stage<impl Fake>) {
    let (world, mut first) = (&stage.world, None);
    // One machine exists and the server has not heard so. Of the other, the cloud has done nothing.
    world.vms.stall();
    world.follow(move |call| match call.verb {
        Verb::Launch => (*first.get_or_insert(call.name.clone()) == call.name).then_some(Act::LoseReply),
        Verb::List => Some(Act::Empty),
        Verb::Terminate => Some(Act::Obey),
    });
    stage.apply(json!({"idle_timeout": "1s"}));
    let work = Work::submit(stage, "work", 2, &[]);
    wait_for("both launches", || world.asked(Verb::Launch).len() == 2 && !stage.machines().is_empty());

    stage.server().kill();
    let before = world.calls(Verb::Launch);
    world.on(Verb::List, |_| Act::Empty);
    stage.restart_server();

    wait_for("the second machine", || stage.machines().len() >= 2);
    world.vms.resume();
    let nodes = work.wait_until_running();
    world.mend();
    assert_eq!((stage.machines(), world.asked(Verb::Launch).len()), (nodes, 2));
    for repeated in world.calls(Verb::Launch) {
        assert!(before.iter().any(|first| first.body == repeated.body), "{} got other bytes", repeated.name);
    }
    work.ends_undisturbed(stage);
    stage.wait_until_empty();
}

pub fn lost_reply(stage: &Stage<impl Fake>) {
    let (world, mut acts) = (&stage.world, vec![Act::LoseReply]);
    // The machine neither joins nor is listed, so only the provider's next call can settle it.
    world.vms.stall();
    world.follow(move |call| match call.verb {
        Verb::Launch => acts.pop().or(Some(Act::Obey)),
        Verb::List => Some(Act::Empty),
        Verb::Terminate => Some(Act::Obey),
    });
    stage.apply(json!({"idle_timeout": "1s"}));

    let work = Work::submit(stage, "work", 1, &[]);

    wait_for("the launch to be settled", || {
        stage.muster(&["node", "list", "--json"]).text().contains("its agent to join")
    });
    world.vms.resume();
    let nodes = work.wait_until_running();
    world.mend();
    assert_eq!(stage.machines(), nodes);
    work.ends_undisturbed(stage);
    stage.wait_until_empty();
    assert_eq!(world.asked(Verb::Launch), nodes);
}

pub fn lying_list(stage: &Stage<impl Fake>) {
    let world = &stage.world;
    stage.apply(json!({}));
    let work = Work::submit(stage, "work", 1, &[]);
    let nodes = work.wait_until_running();
    world.wait_for_more(Verb::List, 2);

    world.on(Verb::List, |_| Act::Empty);
    // Longer than from one heartbeat to the next.
    world.wait_for_more(Verb::List, 9);
    world.on(Verb::List, |_| Act::Fail);
    stage.wait_for_words(&WHY, "cannot be listed");

    assert_eq!(stage.nodes_in("ready"), nodes);
    assert_eq!((world.asked(Verb::Launch), world.asked(Verb::Terminate)), (nodes, vec![]));
    work.ends_undisturbed(stage);
}

pub fn already_gone(stage: &Stage<impl Fake>) {
    let world = &stage.world;
    stage.apply(json!({"idle_timeout": "1s"}));
    let work = Work::submit(stage, "work", 2, &[]);
    let nodes = work.wait_until_running();
    world.on(Verb::Terminate, |_| Act::Fail);
    work.ends_undisturbed(stage);
    wait_for("both deletes to fail", || world.asked(Verb::Terminate).len() == 2);

    stage.fake.take_away(&nodes[0]);
    world.mend();

    stage.wait_until_empty();
    assert_eq!(world.asked(Verb::Launch).len(), 2);
    let rig = stage.rig(json!({}));
    assert_eq!(rig.terminate(&rig.machine(1, &rig.shapes[0].name)), Ok(()));
}

pub fn no_capacity<F: Fake>(stage: &Stage<F>) {
    let (world, mut scarce) = (&stage.world, None);
    world.on(Verb::Launch, move |call| {
        if *scarce.get_or_insert(call.machine_type.clone()) == call.machine_type { Act::NoCapacity } else { Act::Obey }
    });
    stage.apply(json!({"idle_timeout": "1s"}));

    let first = Work::submit(stage, "first", 1, &[]);
    let node = first.wait_until_running().remove(0);
    let (launches, types) = (world.calls(Verb::Launch), &stage.fake.provider()["machine_types"]);
    assert_eq!(launches[0].machine_type, types[0]);
    assert_eq!(launches.iter().find(|call| call.name == node).unwrap().machine_type, types[1]);
    stage.wait_for_words(&WHY, F::NO_CAPACITY);

    world.on(Verb::Launch, |_| Act::NoQuota);
    let before = world.asked(Verb::Launch).len();
    let second = Work::submit(stage, "second", 1, &[]);
    stage.wait_for_words(&WHY, F::NO_QUOTA);
    // Two shapes, so one of them is tried a second time.
    let tried = wait_for_some("three tries", || world.asked(Verb::Launch).get(before..before + 3).map(<[_]>::to_vec));
    let began = |name: &str| world.calls(Verb::Launch).into_iter().find(|call| call.name == name).unwrap().at;
    assert!(began(&tried[2]) - began(&tried[0]) >= Duration::from_millis(500), "the refusals slowed nothing");

    world.mend();
    [first, second].iter().for_each(|work| work.ends_undisturbed(stage));
    stage.wait_until_empty();
}

pub fn never_joins(stage: &Stage<impl Fake>) {
    let world = &stage.world;
    world.vms.stall();
    stage.apply(json!({"max": 1, "join_timeout": "2s", "idle_timeout": "1s"}));
    let work = Work::submit(stage, "work", 1, &[]);

    let dud = world.wait_for_calls(Verb::Terminate, 1).remove(0).name;
    wait_for("it to be deleted", || !stage.machines().contains(&dud));
    assert_eq!(dud, world.asked(Verb::Launch)[0]);
    stage.wait_for_words(&WHY, "join");

    stage.apply(json!({"max": 1, "idle_timeout": "1s"}));
    world.vms.resume();
    assert_ne!(work.wait_until_running(), [dud]);
    work.ends_undisturbed(stage);
    stage.wait_until_empty();
}

pub fn spot_notice(stage: &Stage<impl Fake>) {
    stage.apply(json!({"max": 2, "node": {"cpus": 1, "spot": true}}));
    let (starts, told, saving) = (stage.ledger("starts"), stage.ledger("told"), stage.gate("saving"));
    let script = format!(
        "save() {{ {}; {}; echo saved; exit 0; }}; trap save TERM; {}; while [ $MUSTER_ATTEMPT = 1 ]; do sleep 0.1; done",
        told.record(),
        saving.wait(),
        starts.record()
    );
    let job = stage.submit_script(&["--grace", "5m"], &script);
    let noticed = wait_for_some("the task", || starts.starts().pop()).node;

    stage.fake.give_notice(&stage.world, &noticed);

    wait_for("SIGTERM, and a replacement beside the machine", || told.len() == 1 && stage.machines().len() == 2);
    saving.open();
    stage.wait(&job).success();
    assert_eq!(stage.outcomes(&job), [["preempted", "succeeded"]]);
    assert_eq!(stage.tasks(&job)[0]["attempts"][0]["charged"], false);
    assert_ne!(starts.starts()[1].node, noticed);
    assert!(stage.muster(&["logs", &job, "--task", "0", "--attempt", "1"]).text().ends_with("saved\n"));
    wait_for("the machine to be deleted", || !stage.machines().contains(&noticed));
}

pub fn foreign_machine(stage: &Stage<impl Fake>) {
    let world = &stage.world;
    stage.apply(json!({"idle_timeout": "1s"}));
    let work = Work::submit(stage, "work", 1, &[]);
    let own = work.wait_until_running().remove(0);

    // One is another cluster's. The other has a name that this cluster could have given, and no tag.
    world.vms.stall();
    let rig = stage.rig(json!({}));
    let (theirs, namesake) =
        (rig.machine(1, &rig.shapes[0].name), format!("{POOL}-77-{}", own.rsplit('-').next().unwrap()));
    rig.launch(&theirs).unwrap();
    stage.fake.add_untagged(&namesake);
    world.wait_for_more(Verb::List, 5);
    work.ends_undisturbed(stage);

    wait_for("only its own to go", || stage.json(&["node", "list"]) == json!([]) && !stage.machines().contains(&own));
    assert_eq!((stage.machines(), world.asked(Verb::Terminate)), (vec![namesake, theirs.name], vec![own]));
}
