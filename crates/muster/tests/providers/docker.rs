use std::sync::Arc;

use muster_model::{
    Cpus, RefusalKind, Size,
    scaling::{CallError, Machine, MachineState, ProviderKind, Shape},
};
use muster_testkit::Cluster;

use crate::{
    MUSTER,
    images::{Images, docker},
    rig::{POOL, Rig, assert_says, refusal},
};

#[test]
fn a_container_has_its_shapes_limits_and_its_images_user() {
    require_docker!();
    let cluster = Cluster::start(MUSTER, &[]);
    let images = Images::of(&cluster);
    let image = images.with_libraries(&["USER 1234", r#"ENTRYPOINT ["/bin/true"]"#]);
    let rig = Rig::new(&cluster, images.kind(&image));
    let shape = Arc::new(Shape { cpus: Some(Cpus::whole(1)), memory: Some(Size::mib(512)), ..Shape::default() });
    let machine = Machine { shape, ..rig.machine(1, "") };

    rig.launch(&machine).unwrap();

    assert_eq!(cluster.muster(&["run", "--", "id", "-u"]).success().text(), "1234\n");
    let limits = "{{.HostConfig.CpuQuota}}/{{.HostConfig.CpuPeriod}} {{.HostConfig.Memory}}";
    assert_eq!(docker(&["inspect", "--format", limits, &machine.name]), format!("100000/100000 {}", 512 << 20));
    docker(&["kill", &machine.name]);
    assert_says(&rig.wait_for_stop(&machine), "exited with code 137");
}

#[test]
fn an_image_in_which_the_agent_cannot_run_is_named() {
    require_docker!();
    let cluster = Cluster::start(MUSTER, &[]);
    let images = Images::of(&cluster);
    let image = images.without_libraries();
    let rig = Rig::new(&cluster, images.kind(&image));
    let machine = rig.machine(1, "");

    // Which of the two depends on the version of the container runtime.
    let cause = match rig.launch(&machine) {
        Ok(()) => rig.wait_for_stop(&machine),
        refused @ Err(_) => refusal(refused, RefusalKind::Invalid),
    };

    assert_says(&cause, &format!("the agent's program cannot run in the image {image:?}"));
    assert_eq!((rig.terminate(&machine), images.containers()), (Ok(()), vec![]));
}

#[test]
fn a_launch_that_was_cut_short_is_finished_and_a_strangers_container_is_left_alone() {
    require_docker!();
    let cluster = Cluster::start(MUSTER, &[]);
    let images = Images::of(&cluster);
    let image = images.with_libraries(&[]);
    let rig = Rig::new(&cluster, images.kind(&image));
    let (machine, taken) = (rig.machine(1, ""), rig.machine(2, ""));
    docker(&["create", "--name", &taken.name, &image, "true"]);

    let cut_short = Rig { binary: cluster.work().join("missing"), ..rig.clone() }.launch(&machine);
    assert!(matches!(cut_short, Err(CallError::Unknown(_))), "{cut_short:?}");
    assert_eq!(rig.states(&[]), [(machine.name.clone(), MachineState::Starting)]);
    rig.launch(&machine).unwrap();
    cluster.wait_for_node(&machine.name, "ready");
    assert_eq!(cluster.node(&machine.name).unwrap()["pool"], POOL);

    assert_says(&refusal(rig.launch(&taken), RefusalKind::Invalid), "not this pool's");
    [&machine, &taken].iter().for_each(|machine| rig.terminate(machine).unwrap());
    assert_eq!(docker(&["inspect", "--format", "{{.State.Status}}", &taken.name]), "created");
    assert_eq!(images.containers().len(), 1);
}

#[test]
fn mistakes_in_the_settings_are_named() {
    require_docker!();
    let cluster = Cluster::start(MUSTER, &[]);
    let images = Images::of(&cluster);
    let on = |network: &str| {
        let network = Some(network.to_owned());
        Rig::new(&cluster, ProviderKind::Docker { image: images.name("absent"), network, volumes: vec![] })
    };

    assert_says(&on("no-such-network").check(&[]).unwrap_err(), r#"no network "no-such-network""#);
    assert_says(&on("host").check(&[]).unwrap()[0], "cannot be pulled now");
    let machine = on("host").machine(1, "");
    assert_says(&refusal(on("host").launch(&machine), RefusalKind::Capacity), "cannot be pulled now");
    assert_says(&refusal(on("bridge").launch(&machine), RefusalKind::Invalid), "cannot reach the server");
}
