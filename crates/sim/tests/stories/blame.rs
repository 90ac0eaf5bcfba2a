use muster_core::Request;
use muster_model::{JobId, JobState, NodeState, Outcome, Span, Volume};
use muster_sim::{Fault, MOUNT, Plan, Sim, mounting_pool, tasks};

use crate::{count, minutes, outcomes, seconds};

const SLOTS: usize = 2;
const QUICK: Span = Span::millis(30);

fn with_mounts(nodes: usize, check_every: Option<Span>) -> Sim {
    let mut cluster = Sim::with_nodes(nodes);
    cluster.apply(mounting_pool("default", "mount", check_every));
    cluster.run_for(seconds(10));
    cluster
}

fn all_succeeded(cluster: &Sim, job: JobId) -> bool {
    cluster.counts(job).succeeded == cluster.counts(job).total() && cluster.attempts(job).iter().all(|it| !it.charged)
}

#[test]
fn black_hole() {
    for length in [QUICK, seconds(2), minutes(5), minutes(30)] {
        let mut cluster = Sim::with_nodes(3);
        cluster.inject(Fault::BlackHole(0, length * 5 + seconds(5)));
        let job = cluster.submit(tasks(if length == QUICK { 3000 } else { 100 }).lasting(length));
        cluster.run_until(length * 3 + seconds(2), |cluster| cluster.node_state(0) == Some(NodeState::Quarantined));
        assert!(cluster.spoiled(0) <= 20 + SLOTS, "{} spoiled by tasks of {length}", cluster.spoiled(0));
        assert!(cluster.core().why_node("n0").unwrap().summary.contains("they work elsewhere: exit code 125"));

        cluster.run_until(length * 5 + minutes(1), |cluster| cluster.node_state(0) == Some(NodeState::Ready));
        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job));
        assert_eq!(count(&cluster, job, Outcome::NodeFault), cluster.spoiled(0));
        assert_eq!(cluster.events("node_quarantined"), 1);
    }
}

#[test]
fn a_black_hole_fails_no_task_of_a_small_job() {
    for size in [8, 12, 30] {
        let mut cluster = Sim::with_nodes(3);
        cluster.inject(Fault::BlackHole(0, minutes(60)));
        let job = cluster.submit(tasks(size).lasting(minutes(1)));
        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job), "{size}: {:?}", cluster.counts(job));
    }
}

#[test]
fn a_black_hole_that_came_back_for_want_of_work_fails_no_single_task() {
    let mut cluster = Sim::with_nodes(3);
    cluster.inject(Fault::BlackHole(0, minutes(60)));
    cluster.submit(tasks(200));
    cluster.run_until_idle();
    assert_eq!(cluster.node_state(0), Some(NodeState::Ready));

    let jobs: Vec<_> = (0..10).map(|_| cluster.submit(tasks(1))).collect();
    cluster.run_until_idle();
    assert!(jobs.iter().all(|job| all_succeeded(&cluster, *job)));
    assert_eq!(cluster.events("node_quarantined"), 2);
}

#[test]
fn pool_breaks() {
    for (nodes, gap, length) in [(1, 0, 30), (3, 0, 30), (3, 300, 30), (5, 0, 20_000), (5, 4000, 3000), (12, 20, 500)] {
        let mut cluster = Sim::with_nodes(nodes);
        let job = cluster.submit(tasks(1000).lasting(Span::millis(length)));
        cluster.run_until(minutes(10), |cluster| cluster.counts(job).succeeded >= 50);
        for machine in 0..nodes {
            cluster.inject(Fault::BlackHole(machine, minutes(5)));
            cluster.run_for(Span::millis(gap));
        }
        cluster.run_for(minutes(4));
        assert_eq!(cluster.state(job), JobState::Paused);
        let (spoiled, probes) = ((0..nodes).map(|machine| cluster.spoiled(machine)).sum::<usize>(), 3 * 13);
        assert!(spoiled <= nodes * (20 + SLOTS) + probes, "{spoiled} spoiled on {nodes} nodes");

        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job), "{nodes} nodes, {gap} ms apart: {:?}", cluster.counts(job));
    }
}

#[test]
fn a_broken_pool_fails_no_task_that_was_spread_too_thinly_for_a_brake() {
    for plan in [tasks(200), tasks(1000).with(|spec| spec.max_parallel = Some(4))] {
        let mut cluster = Sim::with_nodes(40);
        let job = cluster.submit(plan);
        cluster.run_until(minutes(1), |cluster| cluster.counts(job).succeeded > 0);
        (0..40).for_each(|machine| cluster.inject(Fault::KillMount(machine, Span::ZERO)));
        cluster.run_for(seconds(2));
        cluster.apply(mounting_pool("default", "mount", None));
        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job), "{:?}", cluster.counts(job));
    }
}

#[test]
fn a_restart_of_the_server_convicts_no_suspect() {
    let mut cluster = with_mounts(4, None);
    let job = cluster.submit(tasks(1000));
    cluster.run_for(seconds(5));
    (0..4).for_each(|machine| cluster.inject(Fault::BlackHole(machine, minutes(2))));
    for pause in [Span::millis(1050), seconds(10), seconds(60), seconds(50)] {
        cluster.run_for(pause);
        cluster.inject(Fault::KillServer(Span::millis(100)));
    }
    cluster.run_until_idle();
    assert!(all_succeeded(&cluster, job), "{:?}", cluster.counts(job));
}

#[test]
fn dead_mount() {
    let plans = [(tasks(2000), None), (tasks(2000).in_folder(MOUNT), None), (tasks(60), Some(seconds(30)))];
    for (plan, check_every) in plans {
        let mut cluster = with_mounts(5, check_every);
        let job = cluster.submit(plan.lasting(seconds(20)));
        cluster.run_for(seconds(50));
        (0..5).for_each(|machine| cluster.inject(Fault::KillMount(machine, minutes(3))));
        cluster.run_for(minutes(2));
        assert_eq!((cluster.state(job), cluster.counts(job).running), (JobState::Paused, 0));

        cluster.run_until(minutes(2), |cluster| cluster.counts(job).running as usize == 5 * SLOTS);
        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job), "{:?}", cluster.counts(job));
    }
}

#[test]
fn a_mount_that_dies_before_any_task_has_succeeded_is_repaired() {
    for plan in [tasks(200), tasks(20).in_folder(MOUNT)] {
        let mut cluster = with_mounts(3, None);
        let job = cluster.submit(plan.lasting(minutes(30)));
        cluster.run_for(minutes(10));
        (0..3).for_each(|machine| cluster.inject(Fault::KillMount(machine, Span::ZERO)));
        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job) && cluster.events("job_held") == 0, "{:?}", cluster.counts(job));
    }
}

#[test]
fn a_long_outage_holds_the_job_and_a_good_probe_lifts_the_hold() {
    let mut cluster = with_mounts(2, None);
    let job = cluster.submit(tasks(2000));
    cluster.run_for(seconds(5));
    (0..2).for_each(|machine| cluster.inject(Fault::BlackHole(machine, minutes(120))));
    assert!(cluster.run_until(minutes(65), |cluster| cluster.state(job) == JobState::Held) >= minutes(30));
    cluster.run_for(minutes(60));
    cluster.run_until_idle();
    assert!(all_succeeded(&cluster, job));
}

#[test]
fn bad_inputs() {
    for (nodes, first, length) in
        [(1, 900, 5), (1, 0, 1000), (3, 900, 5), (3, 0, 30), (3, 1500, 20_000), (30, 500, 900)]
    {
        let mut cluster = with_mounts(nodes, None);
        let plan = tasks(2000).lasting(Span::millis(length)).with_bad_inputs(first..first + 200);
        let job = cluster.submit(plan.failing_after(Span::millis(5)));
        cluster.run_until_idle();
        assert_eq!((cluster.counts(job).failed, cluster.counts(job).succeeded), (200, 1800));
        let attempts = cluster.attempts(job).len();
        assert!(attempts <= 2060, "{attempts} attempts on {nodes} nodes, with bad inputs from {first}");
        assert_eq!(cluster.events("node_quarantined") + cluster.events("job_held"), 0);
    }
}

/// The good tasks after the block could all end before its streaks are judged, and leave none as a control.
#[test]
fn bad_inputs_before_a_short_tail_cost_no_long_pause() {
    let mut slow = Vec::new();
    for (first, length) in [900, 1200, 1500].into_iter().flat_map(|first| [1, 2, 5].map(|length| (first, length))) {
        let mut cluster = Sim::with_nodes(1);
        let job = cluster.submit(tasks(2000).lasting(Span::millis(length)).with_bad_inputs(first..first + 200));
        cluster.run_for(minutes(5));
        if (cluster.counts(job).failed, cluster.counts(job).succeeded) != (200, 1800) {
            slow.push((first, length, cluster.counts(job)));
        }
    }
    assert!(slow.is_empty(), "{slow:?}");
}

#[test]
fn bad_inputs_at_the_very_end_finish_unaided() {
    for nodes in [1, 3, 30] {
        let mut cluster = Sim::with_nodes(nodes);
        let job = cluster.submit(tasks(2000).lasting(QUICK).with_bad_inputs(1800..2000));
        cluster.run_until_idle();
        assert_eq!((cluster.counts(job).failed, cluster.events("job_held")), (200, 0));
    }
}

#[test]
fn flaky_job() {
    for nodes in [1, 4] {
        let mut cluster = Sim::with_nodes(nodes);
        let job = cluster.submit(tasks(10_000).lasting(QUICK).failing(0.3));
        cluster.run_until_idle();
        assert!((2700..3300).contains(&cluster.counts(job).failed));
        assert_eq!(cluster.events("node_quarantined") + cluster.events("job_held"), 0);
    }
}

#[test]
fn typo() {
    let mut cluster = with_mounts(3, None);
    let job = cluster.submit(tasks(400_000).lasting(QUICK).failing(1.0));
    cluster.run_until(seconds(10), |cluster| cluster.state(job) == JobState::Held);
    assert!(cluster.core().job_reason(job).unwrap().contains("exit code 1"));
    assert_eq!(cluster.counts(job).pending, 400_000);

    cluster.request(Request::Resume(job));
    cluster.run_for(minutes(10));
    assert_eq!((cluster.state(job), cluster.counts(job).failed), (JobState::Held, 0));
    assert_eq!((cluster.preparations(0), cluster.events("node_quarantined")), (1, 0));
}

#[test]
fn without_the_brake_or_with_little_to_save_every_task_runs_once() {
    for plan in [tasks(300).with_run(|run| run.brake = false), tasks(100), tasks(20), tasks(5)] {
        for nodes in [1, 3] {
            let mut cluster = Sim::with_nodes(nodes);
            let job = cluster.submit(plan.clone().lasting(QUICK).failing(1.0));
            cluster.run_until(seconds(20), |cluster| cluster.state(job) == JobState::Failed);
            assert!(cluster.starts(job).iter().all(|starts| *starts == 1), "{:?}", cluster.starts(job));
            assert!(cluster.attempts(job).iter().all(|attempt| attempt.charged));
        }
    }
}

#[test]
fn own_mistake() {
    let mut cluster = with_mounts(3, None);
    let other = cluster.submit(tasks(100).with(|spec| spec.max_parallel = Some(2)));
    let [small, large] = [1, 5000].map(|size| cluster.submit(tasks(size).in_folder("/mnt/typo")));
    cluster.run_until(seconds(10), |cluster| cluster.state(large) == JobState::Held);
    assert!(cluster.core().job_reason(large).unwrap().contains("no such folder"));
    cluster.run_until_idle();
    assert!(cluster.state(small) == JobState::Failed && all_succeeded(&cluster, other));
    assert_eq!(([0, 1, 2].map(|it| cluster.preparations(it)), cluster.events("node_quarantined")), ([1; 3], 0));
}

#[test]
fn a_typo_is_held_while_another_job_fills_a_node() {
    let mut cluster = Sim::with_nodes(3);
    let other = cluster.submit(tasks(1).cpus(2).lasting(minutes(60)));
    let job = cluster.submit(tasks(5000).lasting(QUICK).failing(1.0));
    cluster.run_until(seconds(10), |cluster| cluster.state(job) == JobState::Held);
    assert_eq!((cluster.counts(other).running, cluster.counts(job).failed), (1, 0));
}

#[test]
fn one_task_that_is_slow_to_fail_does_not_make_a_typo_an_outage() {
    let mut cluster = with_mounts(3, None);
    let job = cluster.submit(Plan { longest: seconds(9), shortest: Span::ZERO, ..tasks(5000).failing(1.0) });
    cluster.run_until(seconds(1), |cluster| cluster.counts(job).running > 0);
    cluster.replan(job, |plan| plan.fails_after = Some(QUICK));
    cluster.run_until(seconds(30), |cluster| cluster.state(job) == JobState::Held);
}

#[test]
fn a_black_hole_fails_no_task_under_max_parallel() {
    for hole in 0..3 {
        let mut cluster = Sim::with_nodes(3);
        cluster.inject(Fault::BlackHole(hole, minutes(60)));
        let job = cluster.submit(tasks(100).lasting(QUICK).with(|spec| spec.max_parallel = Some(3)));
        cluster.run_until_idle();
        assert!(all_succeeded(&cluster, job), "{hole}: {:?}", cluster.counts(job));
    }
}

#[test]
fn a_black_hole_does_not_attract_every_small_job() {
    let spoiled = [0, 1, 2].map(|hole| {
        let mut cluster = Sim::with_nodes(3);
        cluster.inject(Fault::BlackHole(hole, minutes(60)));
        for _ in 0..30 {
            cluster.submit(tasks(1).lasting(QUICK));
            cluster.run_for(seconds(1));
        }
        cluster.spoiled(hole)
    });
    assert_eq!(spoiled.iter().max(), Some(&2));
}

#[test]
fn a_job_that_mostly_fails_is_not_slowed_to_a_crawl() {
    for nodes in [1, 3] {
        let mut cluster = Sim::with_nodes(nodes);
        let job = cluster.submit(tasks(3000).lasting(Span::millis(5)));
        cluster.run_until(seconds(1), |cluster| cluster.counts(job).succeeded > 0);
        cluster.replan(job, |plan| plan.failure_rate = 0.9);
        cluster.run_until(minutes(3), |cluster| cluster.state(job) == JobState::Failed);
    }
}

#[test]
fn a_mount_that_dies_under_the_last_tasks_or_before_a_job_is_repaired() {
    let mut cluster = with_mounts(2, None);
    let job = cluster.submit(tasks(60));
    cluster.run_for(seconds(3));
    (0..2).for_each(|machine| cluster.inject(Fault::KillMount(machine, Span::ZERO)));
    cluster.run_until_idle();
    assert!(all_succeeded(&cluster, job), "{:?}", cluster.counts(job));

    (0..2).for_each(|machine| cluster.inject(Fault::KillMount(machine, Span::ZERO)));
    let job = cluster.submit(tasks(1).in_folder(MOUNT));
    cluster.run_until_idle();
    assert!(all_succeeded(&cluster, job));
}

#[test]
fn a_mount_that_was_mended_before_its_agent_looked_fails_no_task() {
    let mut cluster = with_mounts(2, None);
    let job = cluster.submit(tasks(1000).lasting(QUICK).in_folder(MOUNT));
    cluster.run_for(seconds(1));
    cluster.inject(Fault::KillMount(0, Span::ZERO));
    cluster.inject(Fault::BlackHole(1, Span::millis(40)));
    cluster.run_until_idle();
    assert!(cluster.spoiled(1) > 0 && all_succeeded(&cluster, job), "{:?}", cluster.counts(job));
}

#[test]
fn no_task_starts_without_its_volume() {
    let mut cluster = with_mounts(3, None);
    let with_volume = |path: &str| {
        let volume = Volume { host: path.to_owned(), container: path.to_owned(), read_only: false };
        tasks(6).with_run(|run| run.volumes = vec![volume])
    };
    let [mistyped, right] = ["/mnt/typo", MOUNT].map(|path| cluster.submit(with_volume(path)));
    cluster.run_until_idle();
    assert_eq!((cluster.starts(mistyped), cluster.counts(mistyped).failed), (vec![0; 6], 6));
    assert!(all_succeeded(&cluster, right) && cluster.events("node_quarantined") == 0);
}

#[test]
fn bad_image() {
    let mut cluster = Sim::with_nodes(3);
    let job = cluster.submit(tasks(400_000).with_missing_image());
    cluster.run_until(seconds(2), |cluster| cluster.state(job) == JobState::Failed);
    assert_eq!((count(&cluster, job, Outcome::NodeFault), cluster.events("node_quarantined")), (0, 0));
}

#[test]
fn a_failure_is_charged_soon_beside_long_tasks() {
    let mut cluster = Sim::with_nodes(1);
    let job = cluster.submit(tasks(5).lasting(minutes(60)).with_bad_inputs(1..4).failing_after(QUICK));
    cluster.run_until(seconds(10), |cluster| cluster.counts(job).failed == 3);
    assert_eq!(outcomes(&cluster, job), [Outcome::Failed; 3]);
}

#[test]
fn retries_are_not_exceeded_by_a_task_that_always_fails() {
    for nodes in [1, 2] {
        let mut cluster = Sim::with_nodes(nodes);
        let job = cluster.submit(tasks(1).failing(1.0).with(|spec| spec.retries = 20));
        cluster.run_until_idle();
        assert_eq!(cluster.starts(job), [21]);
    }
}

#[test]
fn blame_never_runs_a_task_again_that_must_not_start_twice() {
    let mut cluster = Sim::with_nodes(3);
    cluster.inject(Fault::BlackHole(0, minutes(60)));
    let job = cluster.submit(tasks(500).never_twice());
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 500]);
    assert!((8..=20).contains(&cluster.counts(job).failed), "{:?}", cluster.counts(job));
}

#[test]
fn node_disk_full() {
    let mut cluster = Sim::with_nodes(2);
    cluster.inject(Fault::FillDisk(0, minutes(5)));
    let job = cluster.submit(tasks(1000));
    cluster.run_for(minutes(4));
    let node = cluster.core().node("n0").unwrap();
    assert!(node.state == NodeState::Quarantined && node.reason.unwrap().contains("no space left"));
    cluster.run_until_idle();
    assert!(all_succeeded(&cluster, job) && (1..=10).contains(&count(&cluster, job, Outcome::NodeFault)));
}
