//! In each of these the simulator also holds the stored outputs against the accepted attempt, after every write.

use muster_core::Mark;
use muster_model::{Cpus, JobId, JobState, Outcome, Resources, Size, Span};
use muster_sim::{Direction, Fault, Sim, tasks};

use crate::{minutes, outcomes, seconds};

/// One task, whose attempt on machine 0 has the right and a write on its way. A second machine stands by.
fn with_a_write_held(span: Span) -> (Sim, JobId) {
    let mut cluster = Sim::with_nodes(1);
    cluster.inject(Fault::HoldWrites(0, span));
    let job = cluster.submit(tasks(1).lasting(seconds(10)).publishing());
    cluster.run_for(seconds(15));
    cluster.add_machine("default", Resources::new(Cpus::whole(2), Size::gib(8)));
    assert_eq!((cluster.counts(job).running, cluster.writes()), (1, 0));
    (cluster, job)
}

#[test]
fn a_store_that_is_down_charges_no_task() {
    let mut cluster = Sim::with_nodes(2);
    cluster.inject(Fault::StoreDown(minutes(60)));
    let job = cluster.submit(tasks(12).publishing());
    cluster.run_for(minutes(59));
    assert_eq!(cluster.counts(job).succeeded, 0);
    assert!(cluster.core().job_reason(job).unwrap().contains("the store is down"));

    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 12]);
    assert_eq!(outcomes(&cluster, job), [Outcome::Succeeded; 12]);
}

#[test]
fn a_job_that_waits_for_its_store_can_be_canceled() {
    let mut cluster = Sim::with_nodes(1);
    cluster.inject(Fault::StoreDown(minutes(60)));
    let job = cluster.submit(tasks(2).publishing());
    cluster.run_for(minutes(1));

    cluster.cancel(job);
    cluster.run_until(seconds(5), |cluster| cluster.state(job) == JobState::Canceled);
    cluster.run_for(minutes(70));
    assert_eq!((outcomes(&cluster, job), cluster.writes()), (vec![Outcome::Canceled; 2], 0));
}

#[test]
fn a_lost_holders_late_write_is_refused() {
    let (mut cluster, job) = with_a_write_held(minutes(10));
    cluster.inject(Fault::Cut(0, Direction::Both, minutes(20)));
    cluster.run_for(minutes(25));

    assert_eq!(outcomes(&cluster, job), [Outcome::Superseded, Outcome::Succeeded]);
    assert_eq!((cluster.writes(), cluster.marks().hits(Mark::RightPassedOn)), (2, 1));
}

#[test]
fn a_success_does_not_count_once_the_right_has_passed_on() {
    let (mut cluster, job) = with_a_write_held(seconds(16));
    cluster.inject(Fault::Cut(0, Direction::Both, minutes(4)));
    cluster.inject(Fault::HoldWrites(1, minutes(10)));
    cluster.run_for(minutes(1));
    assert_eq!(cluster.writes(), 2, "the first attempt has stored all, and cannot say so");

    cluster.run_until_idle();
    assert_eq!(outcomes(&cluster, job), [Outcome::Superseded, Outcome::Succeeded]);
}

#[test]
fn the_right_outlives_the_server_and_the_agent() {
    let (mut cluster, job) = with_a_write_held(minutes(1));
    cluster.inject(Fault::KillServer(seconds(5)));
    cluster.inject(Fault::KillAgent(0, seconds(5)));
    cluster.run_until_idle();
    assert_eq!((cluster.starts(job), outcomes(&cluster, job)), (vec![1], vec![Outcome::Succeeded]));
}
