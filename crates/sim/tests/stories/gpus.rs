use muster_model::{Cpus, Gpus, JobState, NodeState, Outcome, Resources, Size};
use muster_sim::{Fault, Sim, elastic_pool, tasks};

use crate::{count, minutes, seconds};

fn with_gpus(count: u64) -> Sim {
    let mut cluster = Sim::with_nodes(0);
    cluster.add_machine("default", Resources { cpus: Cpus::whole(32), memory: Size::gib(8), gpus: Gpus::whole(count) });
    cluster
}

#[test]
fn one_bad_gpu() {
    let mut cluster = with_gpus(4);
    let job = cluster.submit(tasks(40).gpus(Gpus::ONE).lasting(minutes(1)));
    cluster.run_for(seconds(30));

    cluster.inject(Fault::BreakGpu(0, 2));
    cluster.run_for(minutes(2));

    assert_eq!((cluster.counts(job).running, cluster.node_state(0)), (3, Some(NodeState::Ready)));
    cluster.undrain(0);
    cluster.run_for(seconds(10));
    assert_eq!(cluster.counts(job).running, 4);
    cluster.run_until_idle();
    assert_eq!((cluster.state(job), count(&cluster, job, Outcome::NodeFault)), (JobState::Succeeded, 1));
    assert_eq!((cluster.events("gpu_withdrawn"), cluster.events("gpu_restored")), (1, 1));
}

#[test]
fn parts_of_gpus_do_not_starve_a_whole_one() {
    let mut cluster = with_gpus(2);
    let parts = cluster.submit(muster_sim::Plan { longest: seconds(9), ..tasks(100_000).gpus(Gpus(400)) });
    cluster.run_for(seconds(5));
    assert!((3..=4).contains(&cluster.counts(parts).running));

    let whole = cluster.submit(tasks(1).gpus(Gpus::whole(2)).of("bo"));
    cluster.run_for(seconds(25));
    assert_eq!(cluster.state(whole), JobState::Succeeded);
}

#[test]
fn parts_that_cannot_share_a_gpu_do_not_starve_a_higher_priority() {
    let mut cluster = with_gpus(8);
    cluster.submit(muster_sim::Plan { longest: seconds(9), ..tasks(100_000).gpus(Gpus(600)) });
    cluster.run_for(seconds(30));

    let urgent = cluster.submit(tasks(1).gpus(Gpus::whole(4)).with(|spec| spec.priority = 1));
    cluster.run_for(seconds(15));
    assert_eq!(cluster.state(urgent), JobState::Succeeded);
}

#[test]
fn machines_are_launched_by_their_gpus() {
    let mut cluster = Sim::with_nodes(0);
    cluster.apply(elastic_pool("plain", 16, |scaling| scaling.max = 10));
    cluster.apply(elastic_pool("training", 16, |scaling| {
        scaling.max = 10;
        scaling.shapes.iter_mut().for_each(|shape| std::sync::Arc::make_mut(shape).gpus = Some(2));
    }));
    let job = cluster.submit(tasks(12).gpus(Gpus(400)).lasting(minutes(60)));
    cluster.run_for(minutes(20));
    assert_eq!((cluster.counts(job).running, cluster.launched()), (12, 3));
}
