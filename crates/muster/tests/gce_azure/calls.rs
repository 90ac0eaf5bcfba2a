//! What holds for the calls of both providers.

use std::time::{Duration, Instant};

use muster_model::{
    RefusalKind::{Auth, Capacity, Invalid, Quota, Throttled},
    Span,
    scaling::{Machine, MachineState},
};
use muster_testkit::{Work, json, wait_for};

use crate::{
    clouds::{
        Fake,
        http::Response,
        stage::{POOL, Stage},
        world::{Act, Verb},
    },
    desk::{Desk, Platform},
    rig::{Rig, assert_says, refusal, unknown},
};

pub fn machine(rig: &Rig, number: u64) -> Machine {
    rig.machine(number, &rig.shapes[0].name)
}

pub fn misspelled_field<P: Platform>(stage: &Stage<Desk<P>>) {
    for (request, words) in P::misspellings() {
        let rig = stage.rig(json!({"provider": {"request": request}}));
        assert_says(&refusal(rig.launch(&machine(&rig, 1)), Invalid), words);
        assert_says(&stage.fake.books().complaints.pop().unwrap(), words);
    }
    assert!(stage.machines().is_empty());
}

/// Each call is a process of its own, so the repeat knows no more than a restarted server.
pub fn late_refusal<P: Platform>(stage: &Stage<Desk<P>>) {
    let rig = stage.rig(json!({}));
    let doomed = machine(&rig, 1);
    stage.world.on(Verb::Launch, |_| Act::NoCapacity);
    stage.fake.books().is_slow = true;
    wait_for("a launch to be taken", || {
        assert_says(&unknown(rig.with_timeout(Span::seconds(1)).launch(&doomed)), "`timeout`");
        !stage.machines().is_empty()
    });
    assert_eq!(rig.states(&[&doomed]), [(doomed.name.clone(), MachineState::Unknown)]);
    assert_eq!(rig.states(&[]), [(doomed.name.clone(), MachineState::Starting)]);

    stage.world.mend();
    stage.fake.books().is_slow = false;

    assert_says(&refusal(rig.launch(&doomed), Capacity), P::NO_CAPACITY);
    assert_eq!(stage.fake.books().operations.len(), 1);
    let (collection, _) = stage.fake.books().parts.keys().next_back().cloned().expect("the failure leaves a part");
    let tags = json!({"muster-cluster": "another", "muster-machine": doomed.name});
    stage.fake.books().parts.insert((collection, "theirs".into()), json!({"name": "theirs", P::TAGS: tags}));
    rig.terminate(&doomed).unwrap();
    assert_eq!((stage.machines(), stage.fake.litter()), (vec![], vec!["theirs".to_owned()]));

    stage.world.on(Verb::Launch, |_| Act::NoQuota);
    assert_says(&refusal(rig.launch(&machine(&rig, 2)), Quota), P::NO_QUOTA);
}

pub fn every_page<P: Platform>(stage: &Stage<Desk<P>>) {
    stage.world.vms.stall();
    let rig = stage.rig(json!({}));
    (1..=5).for_each(|number| rig.launch(&machine(&rig, number)).unwrap());
    assert_eq!(Vec::from_iter(rig.states(&[]).into_iter().map(|(name, _)| name)), stage.machines());

    let mut acts = vec![Act::Fail, Act::Obey];
    stage.world.on(Verb::List, move |_| acts.pop().unwrap());
    assert_says(&unknown(rig.list(&[])), "Try again");

    for page in ["<html>Please log in</html>", "{}"] {
        stage.fake.interject(move |asked| (asked.method == "GET").then(|| Response::new(200, page)));
        assert_says(&unknown(rig.list(&[])), "the answer is not");
    }
    stage.fake.interject(|asked| (asked.method == "GET").then(|| Response::new(404, "no such page")));
    assert!(rig.terminate(&machine(&rig, 1)).is_err());
}

pub fn throttled<P: Platform>(stage: &Stage<Desk<P>>) {
    let rig = stage.rig(json!({}));
    stage.fake.interject(|asked| (!asked.path.ends_with("/token")).then(P::throttle));
    refusal(rig.launch(&machine(&rig, 1)), Throttled);

    stage.fake.interject(|_| None);
    stage.apply(json!({}));
    stage.world.wait_for_more(Verb::List, 2);
    let (sender, times) = std::sync::mpsc::channel::<Instant>();
    stage.fake.interject(move |asked| sender.send(asked.at).ok().map(|()| P::throttle().header("retry-after", 3)));
    let [first, second] = [(); 2].map(|()| times.recv_timeout(muster_testkit::PATIENCE).unwrap());
    assert!(second - first >= Duration::from_secs(3));
}

pub fn token_renewed<P: Platform>(stage: &Stage<Desk<P>>) {
    stage.fake.books().token_seconds = 6;
    stage.apply(json!({}));
    stage.world.wait_for_more(Verb::List, 2);
    let (before, lists) = (stage.fake.books().tokens.len(), stage.world.calls(Verb::List).len());
    stage.fake.books().token_seconds = 3600;
    wait_for("another token", || stage.fake.books().tokens.len() > before);
    assert_eq!(stage.fake.books().expired_uses, 0);
    assert!(stage.world.calls(Verb::List).len() > lists, "a token serves for one call only");

    stage.world.wait_for_more(Verb::List, 1);
    stage.fake.books().tokens.fill(Instant::now());
    stage.world.wait_for_more(Verb::List, 2);
    assert_eq!(stage.fake.books().expired_uses, 1);
    assert!(!stage.muster(&["events", "--pool", POOL]).text().contains("cannot be listed"));
}

pub fn namesake<P: Platform>(stage: &Stage<Desk<P>>) {
    let rig = stage.rig(json!({}));
    let own = machine(&rig, 1);
    stage.fake.add_untagged(&own.name);

    assert_says(&refusal(rig.launch(&own), Invalid), "is left alone");
    rig.terminate(&own).unwrap();

    assert_eq!(rig.states(&[&own]), []);
    assert_eq!(stage.fake.books().machines[&own.name], P::bare_machine(&own.name));
    assert!(stage.fake.books().operations.is_empty());
}

pub fn wrong_settings<P: Platform>(stage: &Stage<Desk<P>>) {
    let of_both = [
        (json!({"request": {"name": "mine"}}), "`request` changes name"),
        (json!({"request": {P::TAGS: {"muster-cluster": null}}}), "muster-cluster"),
        (json!({"tags": {"muster-cluster": "x"}}), "Muster's own"),
        (json!({"subnet": "a/../../b?c"}), "`subnet`"),
        (json!({"machine_types": ["huge"]}), "`machine_types`"),
    ];
    for (provider, words) in of_both.into_iter().chain(P::wrong_settings()) {
        let rig = stage.rig(json!({"provider": provider}));
        assert_says(&rig.check(&[&rig.shapes[0].name]).expect_err(words), words);
    }

    let denied = || P::error(403, "forbidden", "You may not list machines.");
    stage.fake.interject(move |asked| (!asked.path.ends_with("/token")).then(denied));
    assert_says(&stage.try_apply(json!({})).errors(), "You may not list machines");
    let rig = stage.rig(json!({}));
    refusal(rig.launch(&machine(&rig, 1)), Auth);

    stage.fake.interject(|_| Some(P::error(503, "backendError", "Down.")));
    assert_says(&rig.check(&[&rig.shapes[0].name]).unwrap()[0], "could not be checked");
}

pub fn reboot<P: Platform>(stage: &Stage<Desk<P>>) {
    stage.apply(json!({"min": 1, "max": 1}));
    let work = Work::submit(stage, "before", 1, &[]);
    let nodes = work.wait_until_running();
    work.ends_undisturbed(stage);

    stage.world.vms.end(&nodes[0]);
    stage.world.vms.boot(&nodes[0], &P::script_of(&stage.fake.last_launch()));

    assert_eq!(Work::submit(stage, "after", 1, &[]).wait_until_running(), nodes);
}

pub fn switched_off<P: Platform>(stage: &Stage<Desk<P>>) {
    stage.world.vms.stall();
    let rig = stage.rig(json!({}));
    let own = machine(&rig, 1);
    rig.launch(&own).unwrap();

    P::switch_off(stage.fake.books().machines.get_mut(&own.name).unwrap());

    assert_eq!(rig.states(&[&own]), [(own.name.clone(), MachineState::Stopped)]);
    rig.terminate(&own).unwrap();
    assert!(stage.machines().is_empty());
}
