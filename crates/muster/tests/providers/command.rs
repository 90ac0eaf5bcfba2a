use std::{fs, sync::Arc};

use muster_model::{
    Cpus, RefusalKind, Size, Span,
    scaling::{Machine, MachineState, ProviderKind, Shape},
};
use muster_testkit::{Cluster, Value, json, process, wait_for};

use crate::{
    MUSTER,
    rig::{POOL, Rig, assert_says, refusal, unknown},
};

/// The script runs in the cluster's folder, and what it starts ends with the cluster.
fn plugin<'a>(cluster: &'a Cluster, script: &str) -> Rig<'a> {
    let script = format!("#!/bin/sh\ncd '{0}/work'; export TESTKIT_CLUSTER='{0}'\n{script}", cluster.root().display());
    let program = cluster.executable("plugin", script);
    Rig::new(cluster, ProviderKind::Command { program })
}

fn pids(cluster: &Cluster, file: &str) -> Vec<u32> {
    let text = fs::read_to_string(cluster.work().join(file)).unwrap_or_default();
    text.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn each_verb_gets_its_input() {
    let cluster = Cluster::new(MUSTER);
    let rig = plugin(&cluster, r#"cat > "$1"; echo '{"machines": []}'"#);
    let options = [("zone".to_owned(), "b".to_owned())].into();
    let (cpus, memory) = (Some(Cpus::whole(4)), Some(Size::mib(1)));
    let shape = Arc::new(Shape { name: "big".into(), cpus, memory, spot: true, options, ..Shape::default() });
    let machine = Machine { shape, ..rig.machine(1, "") };

    assert_eq!((rig.launch(&machine), rig.list(&[]), rig.terminate(&machine)), (Ok(()), Ok(vec![]), Ok(())));

    let input = |verb| serde_json::from_slice::<Value>(&fs::read(cluster.work().join(verb)).unwrap()).unwrap();
    let (id, boot) = (&machine.name, rig.boot(&machine));
    let shape =
        json!({"name": "big", "cpus": 4, "memory": 1 << 20, "gpus": null, "spot": true, "options": {"zone": "b"}});
    assert_eq!(
        input("launch"),
        json!({"id": id, "pool": POOL, "env": boot.env, "user_data": boot.user_data, "shape": shape})
    );
    assert_eq!([input("list"), input("terminate")], [json!({"pool": POOL}), json!({"id": id, "pool": POOL})]);
}

#[test]
fn only_a_refusal_in_due_form_is_one() {
    let cluster = Cluster::new(MUSTER);
    let rig = plugin(&cluster, r#"printf %s '{"error": "quota", "message": "no\nmore"}'; exit 3"#);
    assert_eq!(refusal(rig.launch(&rig.machine(1, "")), RefusalKind::Quota), "no more");

    for (script, words) in [
        (r#"echo '{"error": "quota"}'"#, "exited with 0"),
        (r#"echo '{"error": "quota"}'; kill -9 $$"#, "killed by signal 9"),
        (r#"echo '{"error": "weather"}'; exit 1"#, "weather"),
        ("echo '{}'; echo broken >&2; exit 1", "exit code 1: broken"),
        ("true", "must print one JSON object"),
        ("echo []", "must print one JSON object"),
        (r"printf '\377{'", "must print one JSON object"),
        ("yes", "printed more than 16 MiB"),
    ] {
        let rig = plugin(&cluster, script);
        let machine = rig.machine(1, "");
        for cause in [unknown(rig.launch(&machine)), unknown(rig.list(&[])), unknown(rig.terminate(&machine))] {
            assert_says(&cause, words);
        }
    }
}

#[test]
fn a_listing_that_is_not_whole_is_not_empty() {
    let cluster = Cluster::new(MUSTER);
    let rig = plugin(&cluster, "cat listing");
    for listing in ["{}", r#"{"machines": null}"#, r#"{"machines": [{"id": "a"}]}"#, r#"{"machines": []} {"#] {
        cluster.write("listing", listing);
        unknown(rig.list(&[]));
    }

    let [first, second] = [1, 2].map(|number| rig.machine(number, "").name);
    let machines = [(&*first, "gone"), (&second, "asleep"), ("database", "stopped")];
    let machines = machines.map(|(id, state)| json!({"id": id, "state": state, "zone": "b"}));
    cluster.write("listing", json!({"machines": machines}).to_string());
    assert_eq!(rig.states(&[]), [(first, MachineState::Gone), (second, MachineState::Unknown)]);
}

#[test]
fn a_program_that_hangs_is_killed_with_its_helpers_but_not_its_machine() {
    let cluster = Cluster::new(MUSTER);
    let script = "setsid sleep 600 & echo $! > machine
                  (sleep 600 & echo $! > helpers); timeout 600 sleep 600 & echo $! $$ >> helpers; wait";
    let rig = plugin(&cluster, script).with_timeout(Span::seconds(8));

    unknown(rig.launch(&rig.machine(1, "")));

    assert_eq!(pids(&cluster, "helpers").len(), 3);
    wait_for("the helpers to die", || !pids(&cluster, "helpers").into_iter().any(process::is_alive));
    assert!(process::is_alive(pids(&cluster, "machine")[0]));
}

#[test]
fn an_agent_in_the_background_can_go_on_printing() {
    let cluster = Cluster::new(MUSTER);
    let gate = cluster.gate("go");
    let agent =
        format!("MUSTER_TASK_INDEX=0; {}; head -c 1000000 /dev/zero && echo more >&2 && echo $$ > done", gate.wait());
    let rig = plugin(&cluster, &format!("({agent}) & echo {{}}"));

    rig.launch(&rig.machine(1, "")).unwrap();
    gate.open();

    wait_for("the agent to have printed", || !pids(&cluster, "done").is_empty());
}

#[test]
fn no_error_quotes_a_token() {
    let cluster = Cluster::start(MUSTER, &[]);
    let token = cluster.token("join");
    for script in [
        format!("echo {token} >&2; exit 1"),
        format!("echo {token}"),
        format!(r#"echo '{{"error": "auth", "message": "{token}"}}'; exit 1"#),
    ] {
        let rig = plugin(&cluster, &script);
        let cause = rig.launch(&rig.machine(1, "")).unwrap_err().to_string();
        assert!(cause.contains("[token]") && !cause.contains(&token[token.len() - 20..]), "{cause}");
    }
}

#[test]
fn a_check_fails_only_for_what_will_not_pass() {
    let cluster = Cluster::new(MUSTER);
    let refusing = |kind| plugin(&cluster, &format!(r#"echo '{{"error": "{kind}", "message": "why"}}'; exit 1"#));
    assert_says(&refusing("auth").check(&[]).unwrap_err(), "refuses access: why");
    assert_eq!(refusing("invalid").check(&[]), Err("why".to_owned()));
    assert_says(&refusing("throttled").check(&[]).unwrap()[0], "(throttled): why");
    assert_says(&plugin(&cluster, "exit 7").check(&[]).unwrap()[0], "exit code 7");

    let missing = cluster.work().join("missing").display().to_string();
    for (program, advice) in [(missing, "check its path"), (cluster.write("text", ""), "make it executable")] {
        assert_says(&Rig::new(&cluster, ProviderKind::Command { program }).check(&[]).unwrap_err(), advice);
    }
}
