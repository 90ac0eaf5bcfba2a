//! What every provider must do.

use std::{sync::Arc, thread};

use muster_model::{
    RefusalKind,
    scaling::{Machine, MachinePhase, MachineState::Running},
};
use muster_testkit::{process, wait_for};

use super::rig::{POOL, Rig, kill, refusal};

fn twice_at_once(call: impl Fn() + Sync) {
    thread::scope(|scope| drop([scope.spawn(&call), scope.spawn(&call)]));
}

pub fn conform(rig: &Rig, shape: &str) {
    let (cluster, other) = (rig.cluster, rig.of_another_cluster());
    let pool = format!("{{name: {POOL}, prepare: ['setsid sleep 600 &']}}");
    cluster.apply_pool(pool).success();
    let (machine, leaked, foreign) = (rig.machine(1, shape), rig.machine(2, shape), other.machine(1, shape));
    assert_eq!(rig.check(&[shape]), Ok(vec![]));
    assert_eq!(rig.states(&[&machine]), []);
    assert_eq!(rig.terminate(&rig.machine(9, shape)), Ok(()));

    // However often it is launched, there is one machine.
    twice_at_once(|| rig.launch(&machine).unwrap());
    cluster.wait_for_node(&machine.name, "ready");
    let [supervisor, agent] = rig.agent(&machine);
    rig.launch(&machine).unwrap();
    assert_eq!(rig.agent(&machine), [supervisor, agent]);
    let token = cluster.token("join");
    assert!(!cluster.processes().into_iter().flat_map(process::arguments).any(|word| word.contains(&token)));

    // Its agent's death stops neither it nor its task.
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; {}", ledger.record(), gate.wait());
    let job = cluster.submit_script(&["--array", "0-1", "--max-parallel", "1"], &script);
    wait_for("the first task to start", || ledger.len() == 1);
    kill(&[agent]);
    rig.comes_to(|| rig.states(&[&machine]), &[(machine.name.clone(), Running)]);
    gate.open_for(0);
    wait_for("the second task to start", || ledger.len() == 2);
    assert_eq!(cluster.outcomes(&job)[0], ["succeeded"]);

    // A machine that the server has forgotten is seen, and another cluster's is not.
    rig.launch(&leaked).unwrap();
    other.launch(&foreign).unwrap();
    rig.comes_to(|| rig.states(&[&machine, &foreign]), &[&machine, &leaked].map(|it| (it.name.clone(), Running)));
    refusal(rig.terminate(&foreign), RefusalKind::Invalid);
    refusal(rig.launch(&other.machine(2, shape)), RefusalKind::Invalid);
    let deleting = |it: &Machine| Machine { phase: MachinePhase::Deleting("a test".into()), ..it.clone() };
    rig.terminate(&Machine { shape: Arc::default(), ..deleting(&leaked) }).unwrap();
    rig.comes_to(|| rig.processes(&leaked), &[]);

    // Its task and its step's daemon go with it.
    let has_daemon = |pid: &u32| process::arguments(*pid) == ["sleep", "600"];
    assert!(rig.processes(&machine).iter().any(has_daemon));
    twice_at_once(|| rig.terminate(&deleting(&machine)).unwrap());
    rig.comes_to(|| rig.processes(&machine), &[]);
    rig.comes_to(|| rig.states(&[&deleting(&machine)]), &[]);

    rig.comes_to(|| other.states(&[&foreign]), &[(foreign.name.clone(), Running)]);
    other.terminate(&foreign).unwrap();
    assert_eq!(rig.litter(), [""; 0].map(std::path::PathBuf::from));
}
