use muster_model::{JobState, Outcome, Span};
use muster_sim::{Plan, Sim, gang, tasks};

use crate::{count, minutes, seconds};

fn preemptible(plan: Plan) -> Plan {
    plan.lasting(minutes(60)).with(|spec| spec.preemptible = true)
}

fn urgent(plan: Plan) -> Plan {
    plan.lasting(minutes(1)).with(|spec| spec.priority = 1)
}

#[test]
fn one_users_array_does_not_block_anothers_ten_tasks() {
    for length in [Span::millis(20), seconds(1), minutes(1)] {
        let mut cluster = Sim::with_nodes(2);
        cluster.submit(tasks(400_000).lasting(length));
        cluster.run_for(seconds(5));
        let few = cluster.submit(tasks(10).lasting(length).of("bo"));
        cluster.run_for(length * 8 + seconds(1));
        assert_eq!(cluster.state(few), JobState::Succeeded, "{length}");
    }
}

#[test]
fn shares_follow_their_weights() {
    let mut cluster = Sim::with_nodes(6);
    let uneven =
        |owner, share| Plan { longest: seconds(20), ..tasks(100_000) }.of(owner).with(|it| it.share = Some(share));
    let jobs = [uneven("ann", 1), uneven("ann", 1), uneven("bo", 3)].map(|plan| cluster.submit(plan));
    cluster.run_for(minutes(30));
    let [first, second, heavy] = jobs.map(|job| f64::from(cluster.counts(job).succeeded));
    assert!((2.6..3.4).contains(&(heavy / (first + second))), "{heavy} against {first} and {second}");
}

#[test]
fn preemption_stops_no_more_than_it_needs_and_charges_nothing() {
    let mut cluster = Sim::with_nodes(3);
    let safe = cluster.submit(tasks(1).lasting(minutes(60)));
    let low = cluster.submit(preemptible(tasks(20)));
    cluster.run_for(minutes(1));

    let high = cluster.submit(urgent(tasks(1).cpus(2)));
    cluster.run_for(seconds(5));

    assert_eq!((cluster.counts(high).running, cluster.counts(safe).running), (1, 1));
    cluster.run_until_idle();
    assert_eq!((cluster.state(low), count(&cluster, low, Outcome::Preempted)), (JobState::Succeeded, 2));
    assert!(cluster.attempts(low).iter().all(|attempt| !attempt.charged));
}

#[test]
fn nothing_is_preempted_in_vain_or_for_an_equal() {
    let mut cluster = Sim::with_nodes(1);
    cluster.submit(tasks(1).lasting(minutes(60)));
    let low = cluster.submit(preemptible(tasks(1)));
    cluster.submit(tasks(1).of("bo"));
    cluster.submit(urgent(tasks(1).cpus(2)));
    cluster.submit(urgent(gang(1).cpus(2)));
    cluster.run_for(minutes(10));
    assert_eq!((cluster.starts(low), cluster.counts(low).running), (vec![1], 1));
}

#[test]
fn gangs_preempt_and_are_preempted_whole() {
    let mut cluster = Sim::with_nodes(3);
    let low = cluster.submit(preemptible(Plan { hangs: true, ..gang(3).cpus(2) }));
    for high in [urgent(tasks(1)), urgent(gang(2))] {
        cluster.run_for(minutes(5));
        let high = cluster.submit(high);
        cluster.run_for(seconds(10));
        assert_eq!((cluster.counts(high).pending, cluster.counts(low).running), (0, 0));
    }
    cluster.run_until_idle();
    assert_eq!((cluster.state(low), cluster.starts(low)), (JobState::Succeeded, vec![3; 3]));
}

#[test]
fn the_cheapest_victims_are_found_on_any_node() {
    let mut cluster = Sim::with_nodes(3);
    let training = cluster.submit(preemptible(Plan { hangs: true, ..gang(2).cpus(2) }));
    cluster.run_for(minutes(1));
    let single = cluster.submit(preemptible(tasks(1).cpus(2)));
    cluster.run_for(minutes(1));
    cluster.submit(urgent(tasks(1)));
    cluster.run_for(seconds(20));
    assert_eq!((cluster.counts(training).running, count(&cluster, single, Outcome::Preempted)), (2, 1));

    let mut cluster = Sim::with_nodes(3);
    let [dear, cheap] = [(1, 0), (2, -5)].map(|(count, priority)| {
        let job = cluster.submit(preemptible(tasks(count).cpus(2)).with(|spec| spec.priority = priority));
        cluster.run_for(minutes(1));
        job
    });
    cluster.submit(urgent(gang(2)));
    cluster.run_for(seconds(20));
    assert_eq!([dear, cheap].map(|job| count(&cluster, job, Outcome::Preempted)), [0, 2]);
}
