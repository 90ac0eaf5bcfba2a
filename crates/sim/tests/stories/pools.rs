use muster_model::{NodeState, Span};
use muster_sim::{Fault, Sim, mounting_pool, tasks};

use crate::{minutes, seconds};

fn prepared(nodes: usize) -> Sim {
    let mut cluster = Sim::with_nodes(nodes);
    cluster.apply(mounting_pool("default", "first", None));
    cluster.run_for(seconds(10));
    cluster
}

fn not_ready(cluster: &Sim) -> usize {
    cluster.core().nodes().iter().filter(|node| node.state != NodeState::Ready).count()
}

#[test]
fn a_changed_pool_is_prepared_node_by_node_and_stops_no_task() {
    let mut cluster = prepared(5);
    let job = cluster.submit(tasks(10).lasting(minutes(5)));
    cluster.apply(mounting_pool("default", "second", None));
    cluster.run_until(minutes(1), |cluster| {
        assert!(not_ready(cluster) <= 1);
        (0..5).all(|machine| cluster.preparations(machine) == 2)
    });
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 10]);
}

#[test]
fn a_mistake_in_a_pool_file_takes_out_one_node() {
    let mut cluster = prepared(5);
    cluster.apply(mounting_pool("default", "typo", None));
    cluster.run_for(minutes(10));
    assert_eq!(not_ready(&cluster), 1);
    assert!(cluster.core().why_pool("default").unwrap().summary.contains("kept from 4 other nodes"));

    cluster.apply(mounting_pool("default", "first", None));
    cluster.run_for(seconds(10));
    assert_eq!((not_ready(&cluster), cluster.preparations(4)), (0, 1));
}

#[test]
fn a_node_is_prepared_again_after_a_boot_but_not_for_a_new_agent_or_check() {
    let mut cluster = prepared(1);
    cluster.inject(Fault::KillAgent(0, seconds(1)));
    cluster.run_for(seconds(10));
    cluster.apply(mounting_pool("default", "first", Some(seconds(5))));
    cluster.run_for(seconds(10));
    assert_eq!(cluster.preparations(0), 1);

    cluster.inject(Fault::Reboot(0, seconds(1)));
    cluster.run_for(seconds(20));
    assert_eq!((cluster.preparations(0), not_ready(&cluster)), (2, 0));
}

#[test]
fn no_task_starts_before_a_failing_preparation_has_passed() {
    let mut cluster = Sim::with_nodes(1);
    cluster.inject(Fault::KillMount(0, minutes(20)));
    cluster.apply(mounting_pool("default", "first", None));
    let job = cluster.submit(tasks(1).lasting(Span::millis(10)));
    cluster.run_for(minutes(19));
    assert!(cluster.core().job_reason(job).unwrap().contains("the file server is down"));
    cluster.run_until_idle();
    assert_eq!((cluster.starts(job), cluster.counts(job).succeeded), (vec![1], 1));
}
