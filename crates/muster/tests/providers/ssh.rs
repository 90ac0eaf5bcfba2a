use std::{fs, net::TcpListener, os::unix::fs::MetadataExt};

use muster_model::{
    RefusalKind, Span,
    scaling::{Machine, MachinePhase, MachineState},
};
use muster_testkit::{Cluster, process, wait_for};

use crate::{
    MUSTER,
    rig::{Rig, assert_says, foreign_program, kill, refusal, unknown},
    sshd::Sshd,
};

#[test]
fn a_host_that_never_answered_has_no_machine() {
    require_sshd!();
    let cluster = Cluster::new(MUSTER);
    let sshd = Sshd::start(&cluster);
    let rig = Rig { binary: "/bin/true".into(), ..Rig::new(&cluster, sshd.kind()) };
    let machine = rig.machine(1, "away");

    assert_says(&refusal(rig.launch(&machine), RefusalKind::Capacity), "Connection refused");
    for phase in [MachinePhase::Refused, MachinePhase::Deleting("a test".into())] {
        let machine = Machine { phase, ..machine.clone() };
        assert_eq!((rig.terminate(&machine), rig.list(&[&machine])), (Ok(()), Ok(vec![])));
    }

    let warnings = rig.check(&["node1", "away"]).unwrap();
    assert!(matches!(&warnings[..], [only] if only.starts_with("host away: ssh: connect")), "{warnings:?}");
    assert_says(&rig.check(&["away", "-V", "a;b"]).unwrap_err(), r#""-V" is not a host's name"#);
    fs::write(sshd.known_hosts(), "").unwrap();
    assert_says(&rig.check(&["node1"]).unwrap_err(), "Host key verification failed. Connect to it once");
}

#[test]
fn a_host_that_falls_silent_is_unknown_and_holds_up_no_other() {
    require_sshd!();
    let cluster = Cluster::start(MUSTER, &[]);
    let sshd = Sshd::start(&cluster);
    let rig = Rig::new(&cluster, sshd.kind());
    let (first, second) = (rig.machine(1, "node1"), rig.machine(2, "node2"));
    let copies = || Vec::from_iter(sshd.find("*/bin/*").iter().map(|path| fs::metadata(path).unwrap().ino()));
    rig.launch(&first).unwrap();
    let copied = copies();
    rig.launch(&second).unwrap();
    assert_eq!((copied.len(), &copied), (1, &copies()));

    let (config, _mute) = (fs::read_to_string(sshd.config()).unwrap(), TcpListener::bind(sshd.mute).unwrap());
    let reroute = |port| fs::write(sshd.config(), format!("Host node1\nPort {port}\n{config}")).unwrap();
    reroute(sshd.mute.port());
    wait_for("a listing in which the other host answers in time", || {
        let Ok(seen) = rig.with_timeout(Span::seconds(5)).list(&[&first, &second]) else { return false };
        assert_eq!((seen.len(), &seen[0].name, seen[0].state), (2, &first.name, MachineState::Unknown));
        seen[1].state == MachineState::Running
    });
    assert!(!process::all().into_iter().any(|pid| process::arguments(pid).contains(&sshd.config())));
    reroute(sshd.mute.port() - 1);
    unknown(rig.launch(&first));
    unknown(rig.terminate(&first));

    fs::write(sshd.config(), &config).unwrap();
    cluster.wait_for_node(&second.name, "ready");
    kill(&rig.agent(&second));
    wait_for("its checks to end", || rig.processes(&second).is_empty());
    assert_says(&rig.wait_for_stop(&second), "its agent has ended");
    [first, second].iter().for_each(|machine| rig.terminate(machine).unwrap());
    assert!(sshd.find("*.machine").is_empty());
}

#[test]
fn a_program_that_cannot_run_on_the_host_is_refused() {
    require_sshd!();
    let cluster = Cluster::new(MUSTER);
    let sshd = Sshd::start(&cluster);
    let rig = Rig { binary: foreign_program(&cluster), ..Rig::new(&cluster, sshd.kind()) };
    let machine = rig.machine(1, "node1");

    let cause = refusal(rig.launch(&machine), RefusalKind::Invalid);

    assert_says(&cause, "cannot run on host node1 (Linux ");
    assert_says(&cause, "Exec format error");
    assert_eq!((rig.terminate(&machine), rig.litter()), (Ok(()), vec![]));
}
