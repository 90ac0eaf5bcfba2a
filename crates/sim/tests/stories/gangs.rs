use muster_model::{EndsWith, JobId, JobState, Outcome, Span};
use muster_sim::{Direction, Fault, Plan, Sim, Trouble, elastic_pool, gang, tasks};

use crate::{count, minutes, outcomes, seconds};

fn whole_nodes(nodes: u32, length: Span) -> Plan {
    gang(nodes).cpus(2).lasting(length)
}

fn charges(cluster: &Sim, job: JobId) -> usize {
    cluster.attempts(job).iter().filter(|attempt| attempt.charged).count()
}

fn running(cluster: &Sim, job: JobId) -> u32 {
    cluster.counts(job).running
}

#[test]
fn all_or_nothing() {
    let mut cluster = Sim::with_nodes(5);
    let small = cluster.submit(Plan { shortest: seconds(1), longest: seconds(9), ..tasks(100_000) });
    cluster.run_for(seconds(30));
    let gangs = [(); 2].map(|()| cluster.submit(whole_nodes(3, minutes(1))));

    for _ in 0..200 {
        cluster.run_for(seconds(1));
        assert!(gangs.iter().map(|gang| running(&cluster, *gang)).sum::<u32>() <= 3);
    }

    assert_eq!(gangs.map(|gang| cluster.state(gang)), [JobState::Succeeded; 2]);
    assert_eq!(gangs.map(|gang| cluster.starts(gang)), [[1; 3]; 2]);
    assert!(cluster.counts(small).succeeded > 200, "the other nodes work on");
}

#[test]
fn a_row_of_gangs_does_not_starve_another_users_tasks() {
    let mut cluster = Sim::with_nodes(2);
    (0..20).for_each(|_| _ = cluster.submit(whole_nodes(2, minutes(1))));
    let small = cluster.submit(tasks(10).of("bo"));
    cluster.run_for(seconds(80));
    assert_eq!(cluster.state(small), JobState::Succeeded);
}

#[test]
fn reserved_nodes_take_only_what_ends_in_time() {
    let mut cluster = Sim::with_nodes(2);
    let limited = |plan: Plan, limit| plan.with_run(|run| run.timeout = Some(limit));
    cluster.submit(limited(tasks(1).cpus(2).lasting(minutes(10)), minutes(10)));
    let waiting = cluster.submit(whole_nodes(2, minutes(1)));
    let [unlimited, long] = [tasks(1), limited(tasks(1), minutes(11))].map(|plan| cluster.submit(plan));
    let short = cluster.submit(limited(tasks(1000).lasting(seconds(50)), minutes(1)));

    cluster.run_for(minutes(10) + seconds(5));

    assert_eq!(running(&cluster, waiting), 2);
    assert_eq!(cluster.counts(short).succeeded, 22);
    assert_eq!([unlimited, long].map(|job| cluster.starts(job)), [[0]; 2]);
}

#[test]
fn a_gang_that_the_cluster_cannot_hold_keeps_no_node() {
    let mut cluster = Sim::with_nodes(2);
    let large = cluster.submit(whole_nodes(3, minutes(1)));
    let small = cluster.submit(tasks(8));
    cluster.run_for(seconds(5));
    assert_eq!(cluster.state(small), JobState::Succeeded);
    assert!(cluster.core().job_reason(large).unwrap().contains("there can be only 2"));
}

#[test]
fn a_gang_leaves_an_earlier_job_only_the_nodes_that_it_can_use() {
    let mut cluster = Sim::with_nodes(3);
    cluster.submit(tasks(3).lasting(minutes(60)));
    let blocked = cluster.submit(tasks(1).cpus(2));
    let [two, three] = [2, 3].map(|nodes| cluster.submit(gang(nodes)));
    cluster.run_for(seconds(30));
    assert_eq!([two, three].map(|job| cluster.state(job)), [JobState::Succeeded, JobState::Pending]);
    assert!(cluster.core().job_reason(three).unwrap().contains(&format!("job {blocked} goes first")));
}

#[test]
fn member_lost() {
    for hangs in [false, true] {
        let mut cluster = Sim::with_nodes(4);
        let job = cluster.submit(Plan { hangs, ..whole_nodes(3, minutes(30)) });
        cluster.run_for(minutes(1));

        cluster.inject(Fault::Die(cluster.members(job)[1]));
        cluster.run_for(minutes(3));

        let why = cluster.core().why_job(job).unwrap().evidence.concat();
        assert!(why.contains("rank 1 on node \"n1\" failed first: its node was silent"), "{why}");
        cluster.run_until_idle();
        assert_eq!((cluster.state(job), charges(&cluster, job)), (JobState::Succeeded, 0));
        assert_eq!((cluster.starts(job), count(&cluster, job, Outcome::Failed)), (vec![2; 3], 0));
    }
}

#[test]
fn a_member_that_fails_by_itself_is_named_and_charged_once_a_start() {
    let mut cluster = Sim::with_nodes(3);
    let plan = whole_nodes(3, minutes(30)).with_bad_inputs(2..3).failing_after(seconds(5));
    let job = cluster.submit(plan.with(|spec| spec.retries = 1));
    cluster.run_until_idle();

    assert_eq!((cluster.counts(job).failed, cluster.starts(job)), (3, vec![2; 3]));
    let charged: Vec<_> = cluster.attempts(job).iter().map(|attempt| attempt.charged).collect();
    assert_eq!(charged, [false, false, false, false, true, true]);
    assert!(cluster.failure(job).unwrap().starts_with("rank 2 on node"));
}

#[test]
fn no_fate_sharing() {
    let mut cluster = Sim::with_nodes(64);
    let job = cluster.submit(whole_nodes(64, minutes(30)));
    cluster.run_for(minutes(1));

    cluster.inject(Fault::KillAgent(0, seconds(30)));
    cluster.inject(Fault::FreezeAgent(7, seconds(90)));
    cluster.inject(Fault::Cut(9, Direction::Both, seconds(100)));
    cluster.run_for(minutes(3));
    cluster.inject(Fault::KillServer(minutes(5)));
    cluster.run_until_idle();

    assert_eq!((cluster.state(job), cluster.starts(job)), (JobState::Succeeded, vec![1; 64]));
}

#[test]
fn an_order_that_a_broken_link_swallowed_is_given_again() {
    let mut cluster = Sim::with_nodes(3);
    cluster.inject(Fault::HalfOpen(1));
    let job = cluster.submit(whole_nodes(3, minutes(5)));
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 3]);
}

#[test]
fn a_notice_stops_the_whole_gang_for_free() {
    let mut cluster = Sim::with_nodes(4);
    let job = cluster.submit(Plan { hangs: true, ..whole_nodes(3, minutes(30)) });
    cluster.run_for(minutes(1));
    cluster.inject(Fault::Preempt(0, minutes(2)));
    cluster.run_for(seconds(10));
    assert_eq!((cluster.starts(job), charges(&cluster, job)), (vec![2; 3], 0));
}

#[test]
fn a_dead_mount_costs_a_gang_nothing() {
    let mut cluster = Sim::with_nodes(2);
    cluster.apply(muster_sim::mounting_pool("default", "first", None));
    let job = cluster.submit(whole_nodes(2, minutes(30)).in_folder(muster_sim::MOUNT));
    cluster.run_for(minutes(1));
    cluster.inject(Fault::KillMount(1, minutes(5)));
    cluster.run_until_idle();
    assert_eq!((cluster.state(job), charges(&cluster, job)), (JobState::Succeeded, 0));
}

#[test]
fn a_gang_that_kills_its_nodes_is_failed() {
    let mut cluster = Sim::with_nodes(8);
    let job = cluster.submit(whole_nodes(2, minutes(30)).with_killer(0));
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job)[0], 5);
    assert!(cluster.failure(job).unwrap().contains("likely cause"));
}

#[test]
fn a_gang_can_end_with_its_leader() {
    let mut cluster = Sim::with_nodes(3);
    let plan = Plan { hangs: true, ..whole_nodes(3, minutes(1)) }.with_bad_inputs(1..3).failing_after(minutes(60));
    let job = cluster.submit(plan.with(|spec| spec.gang = Some(EndsWith::Leader)));
    cluster.run_for(seconds(70));
    assert_eq!((cluster.state(job), cluster.counts(job).succeeded), (JobState::Succeeded, 3));
    assert_eq!(outcomes(&cluster, job), [Outcome::Succeeded, Outcome::Superseded, Outcome::Superseded]);
}

#[test]
fn a_gang_gets_all_its_machines_or_none() {
    let mut cluster = Sim::with_nodes(0);
    cluster.apply(elastic_pool("cloud", 4, |scaling| scaling.max = 4));
    let large = cluster.submit(gang(5));
    cluster.run_for(minutes(10));
    assert_eq!(cluster.launched(), 0);
    assert!(cluster.core().job_reason(large).unwrap().contains("only 4 within the `max`"));

    let fitting = cluster.submit(gang(4));
    cluster.run_until(minutes(10), |cluster| cluster.state(fitting) == JobState::Succeeded);
    assert_eq!(cluster.launched(), 4);
}

#[test]
fn slow_boots() {
    let mut cluster = Sim::with_nodes(0);
    cluster.apply(elastic_pool("cloud", 4, |scaling| (scaling.max, scaling.idle_timeout) = (3, seconds(10))));
    let first = cluster.submit(gang(2));
    cluster.run_until(minutes(10), |cluster| cluster.state(first) == JobState::Succeeded);

    cluster.inject(Fault::Cloud(Trouble::NoQuota, minutes(20)));
    let job = cluster.submit(gang(3));
    cluster.run_until_idle();

    assert_eq!((cluster.state(job), cluster.launched()), (JobState::Succeeded, 3));
}
