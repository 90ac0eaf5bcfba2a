use muster_model::{Cpus, JobId, Resources, Size, Span};
use muster_sim::{Plan, Sim, tasks};

use crate::{minutes, seconds};

fn uneven(count: u32) -> Plan {
    Plan { shortest: seconds(1), longest: seconds(3), ..tasks(count) }
}

#[test]
fn short_tasks_do_not_wait_for_commits() {
    let mut cluster = Sim::with_nodes(1);
    let job = cluster.submit(tasks(2000).lasting(Span::millis(50)));
    // 2,000 tasks of 50 ms, and 1.5 ms to spawn each, on two slots. A round trip is about 40 ms.
    cluster.run_for(seconds(56));
    assert_eq!(cluster.counts(job).succeeded, 2000);
}

/// On a node of eight slots, which joins once all are submitted.
fn with_singles(batches: &[(u32, Span)]) -> (Sim, Vec<JobId>) {
    let mut cluster = Sim::with_nodes(0);
    let lengths = batches.iter().flat_map(|(count, length)| (0..*count).map(|_| *length));
    let jobs = lengths.map(|length| cluster.submit(tasks(1).lasting(length))).collect();
    cluster.add_machine("default", Resources::new(Cpus::whole(8), Size::gib(1)));
    (cluster, jobs)
}

#[test]
fn short_jobs_of_one_task_do_not_wait_for_commits() {
    let (mut cluster, jobs) = with_singles(&[(2000, Span::millis(20))]);
    // They keep eight slots busy for 5.4 s. With a round trip for each, they would take 15 s.
    cluster.run_for(seconds(8));
    assert!(jobs.iter().all(|job| cluster.counts(*job).succeeded == 1));
}

#[test]
fn long_jobs_that_were_queued_as_short_ones_keep_no_other_owner_waiting() {
    let (mut cluster, _) = with_singles(&[(500, Span::millis(5)), (100, minutes(1))]);
    cluster.run_for(seconds(10));
    let other = cluster.submit(Plan { owner: "bo", ..tasks(1).lasting(seconds(1)) });
    cluster.run_for(minutes(1));
    assert_eq!(cluster.counts(other).succeeded, 1);
}

#[test]
fn queued_tasks_move_to_a_node_that_would_idle() {
    let mut cluster = Sim::with_nodes(1);
    let job = cluster.submit(tasks(6).lasting(seconds(4)));
    cluster.run_for(Span::millis(4500));
    cluster.add_machine("default", Resources::new(Cpus::whole(2), Size::gib(1)));
    cluster.run_for(seconds(2));
    assert_eq!(cluster.counts(job).running, 4);
}

#[test]
fn a_higher_priority_passes_the_nodes_queues() {
    let mut cluster = Sim::with_nodes(1);
    cluster.submit(tasks(100).lasting(seconds(4)));
    cluster.run_for(seconds(5));
    let urgent = cluster.submit(tasks(2).with(|spec| spec.priority = 1));
    cluster.run_for(seconds(5));
    assert_eq!(cluster.counts(urgent).succeeded, 2);
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_large_one() {
    let mut cluster = Sim::with_nodes(1);
    cluster.submit(tasks(1).lasting(seconds(5)));
    let large = cluster.submit(tasks(1).cpus(2));
    let small = cluster.submit(uneven(1000));
    cluster.run_for(seconds(4));
    assert!(cluster.counts(small).succeeded > 0, "the gap is used meanwhile");
    cluster.run_for(seconds(20));
    assert_eq!(cluster.counts(large).succeeded, 1);
}

#[test]
fn a_huge_array_is_only_a_range() {
    let mut cluster = Sim::with_nodes(2);
    let job = cluster.submit(tasks(10_000_000).lasting(minutes(1)));
    cluster.run_for(seconds(90));
    cluster.cancel(job);
    cluster.run_for(minutes(1));
    assert_eq!((cluster.counts(job).succeeded, cluster.counts(job).canceled), (4, 9_999_996));
}
