use std::{fs, thread, time::Instant};

use muster_model::{
    RefusalKind,
    scaling::{MachineState::Running, ProviderKind},
};
use muster_protocol::boot;
use muster_testkit::{Cluster, own_cgroups, process, wait_for};

use crate::{
    MUSTER,
    rig::{POOL, Rig, assert_says, foreign_program, kill, refusal},
};

#[test]
fn a_machine_with_a_task_gets_its_agent_back_and_an_idle_one_stops() {
    let cluster = Cluster::start(MUSTER, &[]);
    let rig = Rig::new(&cluster, ProviderKind::Local);
    let (machine, ledger, gate) = (rig.machine(1, ""), cluster.ledger("starts"), cluster.gate("go"));
    rig.launch(&machine).unwrap();
    let job = cluster.submit_script(&[], &format!("{}; {}", ledger.record(), gate.wait()));
    wait_for("the task to start", || ledger.len() == 1);

    kill(&rig.agent(&machine));
    wait_for("another agent", || {
        assert_eq!(rig.states(&[]), [(machine.name.clone(), Running)]);
        rig.processes(&machine).into_iter().any(|pid| process::arguments(pid).contains(&"agent".to_owned()))
    });
    gate.open();
    cluster.wait(&job).success();
    ledger.assert_once_each(1);

    kill(&rig.agent(&machine));
    wait_for("its keeper to leave", || rig.processes(&machine).is_empty());
    assert_says(&rig.wait_for_stop(&machine), "its agent has ended");
}

#[test]
fn nothing_hides_from_a_deletion() {
    let cluster = Cluster::start(MUSTER, &[]);
    let rig = Rig::new(&cluster, ProviderKind::Local);
    let (machine, pids) = (rig.machine(1, ""), cluster.write("pids", ""));
    let daemon = format!("env -i setsid sleep 600 & echo $! >> {pids}");
    let pool = format!("{{name: {POOL}, prepare: ['{daemon}']}}");
    cluster.apply_pool(pool).success();
    rig.launch(&machine).unwrap();
    cluster.submit_script(&["--memory", "100MiB"], &format!("({daemon}); sleep 600"));
    let daemons = || Vec::from_iter(fs::read_to_string(&pids).unwrap().lines().map(|pid| pid.parse::<u32>().unwrap()));
    wait_for("the daemons of the step and the task", || {
        daemons().into_iter().filter(|pid| process::arguments(*pid) == ["sleep", "600"]).count() == 2
    });
    let memberships = fs::read_to_string(format!("/proc/{}/cgroup", daemons()[1])).unwrap();
    let names = memberships.lines().filter_map(|line| line.rsplit('/').next()).filter(|it| it.starts_with("muster-"));
    let cgroups: Vec<_> = names.flat_map(|name| own_cgroups().into_iter().map(move |base| base.join(name))).collect();

    rig.terminate(&machine).unwrap();

    assert!(!daemons().into_iter().any(process::is_alive));
    assert!(!cgroups.iter().any(|cgroup| cgroup.exists()), "{cgroups:?}");
    assert!(rig.litter().is_empty() && rig.processes(&machine).is_empty());
}

#[test]
fn an_agent_that_cannot_start_says_why() {
    let cluster = Cluster::start(MUSTER, &[]);
    let rig = Rig::new(&cluster, ProviderKind::Local);
    let (unfit, mistaken) = (rig.machine(1, ""), rig.machine(2, ""));
    let mut boot = rig.boot(&mistaken);
    boot.env.insert(boot::CPUS.to_owned(), "many".to_owned());

    let launched = Rig { binary: foreign_program(&cluster), ..rig.clone() }.launch(&unfit);
    rig.launch_with(&mistaken, &boot).unwrap();

    assert_says(&refusal(launched, RefusalKind::Invalid), "cannot run here: Exec format error");
    assert_says(&rig.wait_for_stop(&mistaken), "many");
    [unfit, mistaken].iter().for_each(|machine| rig.terminate(machine).unwrap());
    assert!(rig.litter().is_empty());
}

#[test]
fn fifty_at_once() {
    let cluster = Cluster::start(MUSTER, &[]);
    let rig = &Rig::new(&cluster, ProviderKind::Local);
    let (machines, began) = (Vec::from_iter((1..=50).map(|number| rig.machine(number, ""))), Instant::now());

    thread::scope(|scope| machines.iter().for_each(|it| _ = scope.spawn(|| rig.launch(it).unwrap())));
    wait_for("50 ready nodes", || {
        let listed = cluster.muster(&["node", "list", "--json"]);
        let ready = || listed.json().as_array().unwrap().iter().filter(|it| it["state"] == "ready").count();
        listed.code == Some(0) && ready() == 50
    });
    let up = began.elapsed();
    assert_eq!(rig.states(&[]).iter().filter(|(_, state)| *state == Running).count(), 50);
    thread::scope(|scope| machines.iter().for_each(|it| _ = scope.spawn(|| rig.terminate(it).unwrap())));

    println!("up in {up:?}, down in {:?}", began.elapsed() - up);
    assert_eq!(cluster.processes(), [cluster.server().pid()]);
    assert!(rig.litter().is_empty());
}
