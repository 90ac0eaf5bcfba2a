use std::sync::Arc;

use muster_core::Request;
use muster_model::{JobId, JobState, LostAfter, NodeState, Outcome, Span, scaling::Scaling};
use muster_sim::{Direction, Fault, Sim, Trouble, elastic_pool, mounting_pool, tasks};

use crate::{count, minutes, seconds};

/// Machines of two CPUs that boot in about a minute.
fn with_pool(change: impl FnOnce(&mut Scaling)) -> Sim {
    let mut cluster = Sim::with_nodes(0);
    (cluster.cloud().boot, cluster.cloud().lag) = (minutes(1), seconds(20));
    cluster.apply(elastic_pool("cloud", 2, change));
    cluster
}

fn ready(cluster: &Sim) -> usize {
    cluster.core().nodes().iter().filter(|node| node.state == NodeState::Ready).count()
}

/// Three machines, each with two tasks of an hour.
fn at_work() -> (Sim, JobId) {
    let mut cluster = with_pool(|_| {});
    let job = cluster.submit(tasks(6).lasting(minutes(60)));
    cluster.run_for(minutes(3));
    (cluster, job)
}

fn launches(cluster: &mut Sim) -> usize {
    cluster.cloud().launches
}

#[test]
fn a_pool_grows_to_what_the_queue_can_use_and_shrinks_to_its_min() {
    let mut cluster = with_pool(|scaling| scaling.min = 1);
    let job = cluster.submit(tasks(7).lasting(minutes(30)));
    cluster.run_for(minutes(3));
    assert_eq!((cluster.paid_for(), cluster.counts(job).running), (4, 7));
    cluster.run_until_idle();
    assert_eq!((cluster.paid_for(), launches(&mut cluster)), (1, 4));
}

#[test]
fn the_autoscaler_is_the_author_of_no_event() {
    let mut cluster = with_pool(|_| {});
    cluster.submit(tasks(1));
    cluster.run_until_idle();
    assert_eq!((cluster.events("node_removed"), cluster.authors()), (1, vec!["user"]));
}

#[test]
fn a_queue_that_ends_before_a_machine_could_boot_launches_none() {
    let mut cluster = with_pool(|scaling| scaling.min = 1);
    cluster.run_for(minutes(3));
    cluster.submit(tasks(100).lasting(Span::millis(100)));
    cluster.run_until_idle();
    assert_eq!(launches(&mut cluster), 1);
}

#[test]
fn one_machine_goes_ahead_to_learn_the_size_of_a_shape() {
    let mut cluster = with_pool(|scaling| Arc::make_mut(&mut scaling.shapes[0]).cpus = None);
    let job = cluster.submit(tasks(12).lasting(minutes(30)));
    cluster.run_for(minutes(4));
    assert_eq!((launches(&mut cluster), cluster.counts(job).running), (3, 12));
}

#[test]
fn no_machine_is_launched_for_a_job_that_could_not_use_it() {
    let mut cluster = with_pool(|_| {});
    let large = cluster.submit(tasks(5).cpus(3));
    cluster.submit(tasks(5).with(|spec| spec.after = vec![large]));
    cluster.submit(tasks(100).lasting(minutes(60)).with(|spec| spec.max_parallel = Some(2)));
    cluster.run_for(minutes(10));
    assert_eq!(launches(&mut cluster), 1);
    assert!(cluster.core().job_reason(large).unwrap().contains("large enough"));
}

#[test]
fn join_after_death() {
    let mut cluster = with_pool(|scaling| (scaling.min, scaling.max) = (50, 50));
    cluster.run_until(minutes(2), |cluster| ready(cluster) > 0);
    cluster.inject(Fault::Preempt(cluster.cloud_machines()[0], Span::ZERO));
    cluster.run_for(seconds(65));
    assert!(ready(&cluster) >= 49);
    cluster.run_until(minutes(3), |cluster| ready(cluster) == 50);
    assert_eq!(launches(&mut cluster), 51);
}

#[test]
fn slow_cloud() {
    for trouble in [Trouble::Slow, Trouble::Down, Trouble::Throttling, Trouble::LostReplies] {
        let (mut cluster, job) = at_work();
        cluster.inject(Fault::Cloud(trouble, minutes(20)));
        let next = cluster.submit(tasks(4).lasting(minutes(60)));
        cluster.run_until(minutes(25), |cluster| cluster.counts(next).running == 4);
        cluster.run_until_idle();
        assert_eq!((cluster.starts(job), cluster.events("node_unreachable")), (vec![1; 6], 0), "{trouble:?}");
    }
}

#[test]
fn killed_mid_launch() {
    for delay in [1, 10, 100, 200, 400, 30_000] {
        let mut cluster = with_pool(|_| {});
        let job = cluster.submit(tasks(10).lasting(minutes(10)));
        cluster.run_for(Span::millis(delay));
        cluster.inject(Fault::KillServer(seconds(45)));
        cluster.run_until_idle();
        assert_eq!((launches(&mut cluster), cluster.starts(job)), (5, vec![1; 10]));
    }
}

#[test]
fn lost_reply() {
    let mut cluster = with_pool(|_| {});
    cluster.inject(Fault::Cloud(Trouble::LostReplies, minutes(5)));
    let job = cluster.submit(tasks(2).lasting(minutes(10)));
    cluster.run_for(minutes(6));
    assert_eq!((launches(&mut cluster), cluster.counts(job).running), (1, 2));
}

#[test]
fn lying_list() {
    let (mut cluster, job) = at_work();
    cluster.inject(Fault::Cloud(Trouble::EmptyListings, minutes(30)));
    cluster.run_for(minutes(1));
    // Listings that have been caught lying prove nothing about a node that then falls silent.
    cluster.cloud_machines().into_iter().for_each(|it| cluster.inject(Fault::Cut(it, Direction::Both, seconds(100))));
    cluster.run_until_idle();
    assert_eq!((cluster.starts(job), launches(&mut cluster)), (vec![1; 6], 3));
}

#[test]
fn an_outage_that_silences_every_node_and_empties_the_listing_costs_nothing() {
    for size in [2, 8] {
        let mut cluster = with_pool(|_| {});
        let job = cluster.submit(tasks(size).lasting(minutes(60)));
        cluster.run_for(minutes(3));
        cluster.inject(Fault::Cloud(Trouble::EmptyListings, seconds(100)));
        cluster
            .cloud_machines()
            .into_iter()
            .for_each(|it| cluster.inject(Fault::Cut(it, Direction::Both, seconds(100))));
        cluster.run_until_idle();
        assert_eq!(cluster.starts(job), vec![1; size as usize]);
    }
}

#[test]
fn an_idle_machine_of_a_former_shape_makes_way() {
    let mut cluster = with_pool(|scaling| (scaling.min, scaling.max) = (1, 1));
    cluster.run_for(minutes(3));
    cluster.apply(elastic_pool("cloud", 4, |scaling| (scaling.min, scaling.max) = (1, 1)));
    let job = cluster.submit(tasks(1).cpus(4));
    cluster.run_until(minutes(10), |cluster| cluster.state(job) == JobState::Succeeded);
}

#[test]
fn a_launch_is_not_repeated_for_a_job_that_was_canceled() {
    let mut cluster = with_pool(|_| {});
    cluster.inject(Fault::Cloud(Trouble::Down, minutes(2)));
    let job = cluster.submit(tasks(4));
    cluster.run_for(seconds(10));
    cluster.cancel(job);
    cluster.run_until_idle();
    assert_eq!(launches(&mut cluster), 0);
}

#[test]
fn already_gone() {
    let mut cluster = with_pool(|_| {});
    let job = cluster.submit(tasks(2).lasting(minutes(60)).lost_after(LostAfter::Never));
    cluster.run_for(minutes(3));
    cluster.inject(Fault::Preempt(cluster.cloud_machines()[0], Span::ZERO));
    cluster.run_until(minutes(3), |cluster| count(cluster, job, Outcome::Lost) == 2);
    cluster.inject(Fault::Cloud(Trouble::Down, minutes(5)));
    cluster.run_until_idle();
    assert_eq!(cluster.counts(job).succeeded, 2);
}

#[test]
fn no_capacity() {
    let mut cluster = with_pool(|scaling| scaling.max = 200);
    cluster.inject(Fault::Cloud(Trouble::NoSpot, minutes(30)));
    let job = cluster.submit(tasks(400).lasting(minutes(10)));
    cluster.run_until(minutes(3), |cluster| cluster.counts(job).running == 400);
    assert!(cluster.core().why_pool("cloud").unwrap().summary.contains("refused (capacity)"));
    assert!(launches(&mut cluster) <= 200 + 70, "{} launches", launches(&mut cluster));

    cluster.run_for(minutes(30));
    let job = cluster.submit(tasks(400).lasting(minutes(10)));
    cluster.run_until(minutes(3), |cluster| cluster.counts(job).running == 400);
    assert!(cluster.cloud().living().all(|(_, instance)| instance.shape.spot));
}

#[test]
fn refusals_back_off_and_the_work_goes_to_the_next_pool() {
    let mut cluster = with_pool(|scaling| scaling.shapes.truncate(1));
    cluster.inject(Fault::Cloud(Trouble::NoSpot, minutes(120)));
    let job = cluster.submit(tasks(4));
    cluster.run_for(minutes(60));
    assert!((10..=40).contains(&launches(&mut cluster)), "{} launches", launches(&mut cluster));

    cluster.apply(elastic_pool("dear", 2, |scaling| drop(scaling.shapes.remove(0))));
    cluster.run_until(minutes(2), |cluster| cluster.state(job) == JobState::Succeeded);
}

#[test]
fn never_joins() {
    let mut cluster = with_pool(|scaling| scaling.shapes.truncate(1));
    cluster.inject(Fault::Cloud(Trouble::Duds, minutes(120)));
    let job = cluster.submit(tasks(20).lasting(minutes(60)));
    cluster.run_for(minutes(12));
    assert_eq!(cluster.paid_for(), 1);
    assert!(cluster.core().job_reason(job).unwrap().contains("did not join within 10m"));
    cluster.run_for(minutes(105));
    assert!(launches(&mut cluster) <= 22);
    cluster.run_until(minutes(50), |cluster| cluster.counts(job).running == 20);
}

#[test]
fn idle_race() {
    let mut cluster = with_pool(|scaling| (scaling.idle_timeout, scaling.max) = (seconds(2), 1));
    cluster.cloud().boot = Span::ZERO;
    for gap in (1900..2700).step_by(7) {
        let job = cluster.submit(tasks(1).never_twice());
        cluster.run_until(minutes(1), |cluster| cluster.state(job) == JobState::Succeeded);
        cluster.run_for(Span::millis(gap));
    }
    assert!((10..110).contains(&launches(&mut cluster)), "the race was never run");
}

#[test]
fn a_steady_load_causes_no_flapping() {
    let mut cluster = with_pool(|_| {});
    let mut run_for = |count| {
        for _ in 0..count {
            cluster.submit(tasks(4).lasting(seconds(50)));
            cluster.run_for(minutes(1));
        }
        (launches(&mut cluster), cluster.paid_for())
    };
    let (warmed_up, _) = run_for(10);
    assert_eq!(run_for(120), (warmed_up, 2));
}

#[test]
fn spot_notice() {
    let (mut cluster, job) = at_work();
    cluster.inject(Fault::Preempt(cluster.cloud_machines()[0], minutes(2)));
    cluster.run_until(seconds(1), |cluster| cluster.paid_for() == 4);
    cluster.run_until_idle();
    assert_eq!((count(&cluster, job, Outcome::Preempted), cluster.counts(job).succeeded), (2, 6));
    assert!(cluster.attempts(job).iter().all(|attempt| !attempt.charged));
}

#[test]
fn a_lost_machine_can_come_back_with_its_tasks_before_it_is_deleted() {
    let mut cluster = with_pool(|scaling| scaling.max = 1);
    let job = cluster.submit(tasks(2).lasting(minutes(60)));
    cluster.run_for(minutes(3));
    cluster.inject(Fault::Cut(0, Direction::Both, minutes(3)));
    cluster.run_for(minutes(10));
    assert_eq!((cluster.starts(job), cluster.events("node_lost")), (vec![1; 2], 1));

    cluster.inject(Fault::Die(0));
    cluster.run_until_idle();
    assert_eq!((cluster.counts(job).succeeded, launches(&mut cluster)), (2, 2));
}

#[test]
fn a_lower_max_and_a_deleted_pool_stop_no_task() {
    let (mut cluster, job) = at_work();
    cluster.apply(elastic_pool("cloud", 2, |scaling| scaling.max = 1));
    cluster.run_for(minutes(1));
    assert_eq!((ready(&cluster), cluster.paid_for()), (1, 3));
    cluster.request(Request::DeletePool("cloud".to_owned()));
    cluster.run_until_idle();
    cluster.run_for(minutes(1));
    assert_eq!((cluster.starts(job), cluster.core().pools().len()), (vec![1; 6], 0));
}

#[test]
fn a_typo_gets_one_fresh_machine_and_then_costs_nothing() {
    let mut cluster = with_pool(|scaling| (scaling.min, scaling.max) = (0, 2));
    let job = cluster.submit(tasks(100_000).lasting(Span::millis(30)).failing(1.0));
    cluster.run_until(minutes(5), |cluster| cluster.state(job) == JobState::Held);
    cluster.apply(elastic_pool("cloud", 2, |scaling| scaling.max = 100));
    cluster.run_for(minutes(120));
    assert_eq!((launches(&mut cluster), cluster.paid_for(), cluster.state(job)), (3, 0, JobState::Held));
}

#[test]
fn a_broken_machine_is_replaced() {
    let mut cluster = with_pool(|scaling| scaling.max = 3);
    let job = cluster.submit(tasks(3000).lasting(seconds(2)));
    cluster.run_for(minutes(3));
    cluster.inject(Fault::BlackHole(0, minutes(600)));
    cluster.run_until(minutes(4), |cluster| !cluster.cloud_machines().contains(&0) && ready(cluster) == 3);
    cluster.run_until_idle();
    assert_eq!((cluster.counts(job).succeeded, launches(&mut cluster)), (3000, 4));
}

#[test]
fn a_pool_of_broken_machines_is_replaced_once_a_fresh_one_has_worked() {
    let mut cluster = with_pool(|_| {});
    let job = cluster.submit(tasks(20_000).lasting(seconds(2)));
    cluster.run_for(minutes(3));
    (0..10).for_each(|machine| cluster.inject(Fault::BlackHole(machine, minutes(600))));
    cluster
        .run_until(minutes(30), |cluster| cluster.cloud_machines().iter().all(|it| *it >= 10) && ready(cluster) == 10);
    cluster.run_until_idle();
    assert_eq!((cluster.counts(job).succeeded, launches(&mut cluster)), (20_000, 20));
}

#[test]
fn a_fault_that_no_machine_can_mend_stays_within_the_budget() {
    let mut cluster = with_pool(|_| {});
    let mut pool = elastic_pool("cloud", 2, |scaling| scaling.max = 500);
    pool.setup = mounting_pool("cloud", "typo", None).setup;
    cluster.apply(pool);
    cluster.submit(tasks(40));
    cluster.run_for(minutes(60));
    assert!((22..=28).contains(&launches(&mut cluster)), "{} launches", launches(&mut cluster));
}

#[test]
fn a_pool_and_a_job_know_their_cost() {
    let (mut cluster, job) = at_work();
    cluster.run_for(minutes(30));
    assert!((1.5..1.7).contains(&cluster.core().running_cost(job).unwrap().as_f64()));
    cluster.inject(Fault::KillServer(minutes(10)));
    cluster.run_until_idle();
    let paid = cluster.cloud().paid.0 as f64 / 3.6e6;
    assert!((paid..paid + 0.05).contains(&cluster.core().pools()[0].cost.unwrap()), "{paid}");
    assert_eq!(cluster.cost(job), Some(3.0));
}
