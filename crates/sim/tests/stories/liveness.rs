use muster_model::{JobId, LostAfter, NodeState, Outcome, Span, TaskId, TaskIndex};
use muster_sim::{Direction, Fault, Plan, Sim, tasks};

use crate::{count, minutes, outcomes, seconds};

const JUST_SHORT: Span = Span::millis(119_999);

/// Three nodes, each with two tasks that have run for a minute.
fn busy_cluster(plan: impl FnOnce(Plan) -> Plan) -> (Sim, JobId) {
    let mut cluster = Sim::with_nodes(3);
    let job = cluster.submit(plan(tasks(6).lasting(minutes(30))));
    cluster.run_for(minutes(1));
    assert_eq!(cluster.counts(job).running, 6);
    (cluster, job)
}

fn costs_nothing(faults: &[Fault]) -> Sim {
    let (mut cluster, job) = busy_cluster(|plan| plan);
    for fault in faults {
        cluster.inject(*fault);
        cluster.run_for(seconds(100));
        assert_eq!(cluster.counts(job).running, 6, "the tasks stay visible");
        cluster.run_for(seconds(50));
    }
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 6]);
    assert_eq!(outcomes(&cluster, job), [Outcome::Succeeded; 6]);
    assert_eq!(cluster.events("node_lost"), 0);
    cluster
}

#[test]
fn server_frozen() {
    let cluster = costs_nothing(&[Fault::FreezeServer(minutes(25))]);
    assert_eq!(cluster.events("server_stalled"), 1);
    assert_eq!(cluster.events("node_unreachable"), 0);
}

#[test]
fn server_killed() {
    costs_nothing(&[Fault::KillServer(seconds(1)), Fault::UnplugServer(seconds(1)), Fault::KillServer(minutes(40))]);
}

#[test]
fn server_disk_hangs() {
    let mut cluster = Sim::with_nodes(3);
    let job = cluster.submit(tasks(60).lasting(seconds(30)));
    cluster.inject(Fault::HangServerDisk(minutes(20)));
    cluster.run_for(minutes(19));
    assert_eq!(cluster.counts(job).succeeded, 0);
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 60]);
    assert_eq!(cluster.events("node_unreachable"), 0);
}

#[test]
fn vanished_agent() {
    let cluster = costs_nothing(&[Fault::FreezeAgent(0, JUST_SHORT), Fault::HangDisk(1, minutes(10))]);
    assert_eq!(cluster.events("node_unreachable"), 1);
}

#[test]
fn agent_killed() {
    let cluster = costs_nothing(&[Fault::KillAgent(0, JUST_SHORT), Fault::KillAgent(1, Span::ZERO)]);
    assert_eq!(cluster.events("agent_restarted"), 2);
}

#[test]
fn agent_restarts_on_a_hung_disk() {
    costs_nothing(&[Fault::HangDisk(0, minutes(15)), Fault::KillAgent(0, seconds(1))]);
}

#[test]
fn agent_loses_its_identity() {
    assert_eq!(costs_nothing(&[Fault::LoseIdentity(0)]).events("node_taken_over"), 1);
}

#[test]
fn half_open() {
    costs_nothing(&[Fault::HalfOpen(0), Fault::HalfOpen(0), Fault::HalfOpen(2)]);
}

#[test]
fn short_cut() {
    costs_nothing(
        &[Direction::ToServer, Direction::ToAgent, Direction::Both].map(|way| Fault::Cut(0, way, JUST_SHORT)),
    );
}

#[test]
fn clock_step() {
    costs_nothing(&[Fault::StepServerClock { millis: 86_400_000 }, Fault::StepServerClock { millis: -864_000_000 }]);
}

#[test]
fn no_fate_sharing() {
    let (mut cluster, job) = busy_cluster(|plan| plan);
    cluster.inject(Fault::KillKeeper(0));
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job).iter().sum::<usize>(), 7);
    assert_eq!((count(&cluster, job, Outcome::Lost), cluster.counts(job).succeeded), (1, 6));
}

#[test]
fn long_cut() {
    let mut cluster = Sim::with_nodes(2);
    let job = cluster.submit(tasks(2).lasting(minutes(30)));
    cluster.run_for(minutes(1));
    cluster.inject(Fault::Cut(0, Direction::Both, minutes(5)));
    cluster.run_for(minutes(3));
    assert_eq!(cluster.node_state(0), Some(NodeState::Lost));
    assert_eq!(cluster.starts(job).iter().sum::<usize>(), 3);

    cluster.run_until_idle();
    assert_eq!(cluster.node_state(0), Some(NodeState::Ready));
    // The older copy ran on, and the younger was stopped for it.
    assert_eq!(
        [Outcome::Succeeded, Outcome::Superseded, Outcome::Lost].map(|outcome| count(&cluster, job, outcome)),
        [2, 1, 0]
    );
}

#[test]
fn long_cut_with_lost_after_never() {
    let (mut cluster, job) = busy_cluster(|plan| plan.lost_after(LostAfter::Never));
    cluster.inject(Fault::Cut(0, Direction::Both, minutes(90)));
    cluster.run_for(minutes(80));
    assert_eq!((cluster.node_state(0), cluster.counts(job).running), (Some(NodeState::Lost), 2));
    cluster.run_for(minutes(20));
    assert_eq!((cluster.starts(job), cluster.counts(job).succeeded), (vec![1; 6], 6));
}

#[test]
fn removing_a_dead_node_is_the_proof_that_never_waits_for() {
    let (mut cluster, job) = busy_cluster(|plan| plan.lost_after(LostAfter::Never));
    cluster.inject(Fault::Die(0));
    cluster.run_for(minutes(60));
    cluster.remove(0);
    cluster.run_until_idle();
    assert_eq!((count(&cluster, job, Outcome::Lost), cluster.counts(job).succeeded), (2, 6));
}

#[test]
fn a_task_that_must_not_start_twice_fails_with_its_node() {
    let (mut cluster, job) = busy_cluster(Plan::never_twice);
    cluster.inject(Fault::Die(0));
    cluster.run_until_idle();
    assert_eq!((cluster.starts(job), cluster.counts(job).failed), (vec![1; 6], 2));
}

#[test]
fn why_tells_what_will_become_of_a_task_on_a_silent_node() {
    for (plan, is_canceled, prospect) in [
        (tasks(1), false, "it runs elsewhere once lost_after"),
        (tasks(1), true, "it is given up once lost_after"),
        (tasks(1).never_twice(), false, "it is given up once lost_after"),
        (tasks(1).lost_after(LostAfter::Never), false, "gone for good: muster node remove n0"),
        (tasks(1).lost_after(LostAfter::Never), true, "it is given up once lost_after"),
    ] {
        let mut cluster = Sim::with_nodes(1);
        let job = cluster.submit(plan.lasting(minutes(30)));
        cluster.run_for(seconds(1));
        cluster.inject(Fault::Die(0));
        if is_canceled {
            cluster.cancel(job);
        }
        cluster.run_for(seconds(30));
        let why = cluster.core().why_task(TaskId { job, index: TaskIndex(0) }).unwrap().summary;
        assert!(why.contains(prospect), "{why}");
    }
}

#[test]
fn mass_silence() {
    let mut cluster = Sim::with_nodes(5);
    let job = cluster.submit(tasks(5).lasting(minutes(60)));
    cluster.run_for(minutes(1));
    // The last returns a little later than the rest, and has a fresh `lost_after` for it.
    for (machine, length) in [minutes(15), minutes(15), minutes(15), minutes(16)].into_iter().enumerate() {
        cluster.inject(Fault::Cut(machine, Direction::Both, length));
    }
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 5]);
    assert_eq!((cluster.events("network_suspected"), cluster.events("node_lost")), (1, 0));
}

#[test]
fn mass_death_is_believed_in_the_end() {
    let mut cluster = Sim::with_nodes(4);
    let job = cluster.submit(tasks(4).lasting(minutes(5)));
    cluster.run_for(minutes(1));
    (0..3).for_each(|machine| cluster.inject(Fault::Die(machine)));
    cluster.run_for(minutes(19));
    assert_eq!(cluster.events("node_lost"), 0);
    cluster.run_until_idle();
    assert_eq!((cluster.events("node_lost"), cluster.counts(job).succeeded), (3, 4));
}

#[test]
fn late_result() {
    for cut_ms in (120_000..132_000).step_by(250) {
        let mut cluster = Sim::with_nodes(2);
        let job = cluster.submit(tasks(1).lasting(seconds(30)));
        cluster.run_for(seconds(1));
        cluster.inject(Fault::Cut(0, Direction::Both, Span::millis(cut_ms)));
        cluster.run_until_idle();
        assert_eq!(outcomes(&cluster, job)[0], Outcome::Succeeded, "after a cut of {cut_ms} ms");
    }
}

#[test]
fn reboot() {
    let (mut cluster, job) = busy_cluster(|plan| plan.lost_after(LostAfter::Never));
    cluster.inject(Fault::Reboot(0, seconds(20)));
    cluster.run_for(seconds(21));
    assert_eq!((cluster.starts(job).iter().sum::<usize>(), count(&cluster, job, Outcome::Lost)), (8, 2));
}

#[test]
fn a_wiped_folder_is_no_proof() {
    let (mut cluster, job) = busy_cluster(|plan| plan);
    cluster.inject(Fault::WipeFolder(0));
    cluster.run_for(seconds(110));
    assert_eq!(cluster.starts(job), [1; 6]);
    cluster.run_until_idle();
    assert_eq!((count(&cluster, job, Outcome::Lost), cluster.counts(job).succeeded), (2, 6));
}

#[test]
fn cloned_image() {
    let cluster = costs_nothing(&[
        Fault::Clone(0),
        Fault::KillAgent(0, seconds(30)),
        Fault::KillServer(seconds(5)),
        Fault::Cut(0, Direction::Both, seconds(90)),
    ]);
    assert!(cluster.events("node_name_refused") > 0);
    assert_eq!(cluster.events("node_taken_over") + cluster.events("node_rebooted"), 0);
}

#[test]
fn drain() {
    let mut cluster = Sim::with_nodes(3);
    let job = cluster.submit(tasks(12).lasting(minutes(10)));
    cluster.run_for(minutes(1));
    cluster.drain(0);
    cluster.remove(1);
    cluster.run_for(minutes(1));
    assert_eq!(cluster.node_state(0), Some(NodeState::Draining));
    cluster.run_until_idle();

    assert_eq!(cluster.node_state(0), Some(NodeState::Drained));
    assert_eq!((count(&cluster, job, Outcome::Preempted), cluster.counts(job).succeeded), (2, 12));
    let mut by_node = std::collections::BTreeMap::<_, u32>::new();
    cluster.attempts(job).iter().for_each(|attempt| *by_node.entry(attempt.node).or_default() += 1);
    let mut shares: Vec<_> = by_node.into_values().collect();
    shares.sort_unstable();
    assert_eq!(shares, [2, 2, 10]);
}

#[test]
fn node_killer() {
    let mut cluster = Sim::with_nodes(8);
    let job = cluster.submit(tasks(40).lasting(minutes(10)).with_killer(3));
    cluster.run_until_idle();
    assert_eq!((cluster.counts(job).succeeded, cluster.counts(job).failed), (39, 1));
    assert_eq!(cluster.starts(job)[3], 5);
    let verdict =
        cluster.attempts(job).into_iter().find(|attempt| attempt.charged).and_then(|attempt| attempt.reason.clone());
    assert_eq!(verdict.as_deref(), Some("5 different nodes died while running it, so the task is the likely cause"));
}

#[test]
fn node_killer_on_the_only_node_spares_its_neighbours() {
    let mut cluster = Sim::with_nodes(1);
    let job = cluster.submit(tasks(2).lasting(minutes(10)).with_killer(0));
    cluster.run_until_idle();
    assert_eq!((cluster.counts(job).succeeded, cluster.counts(job).failed), (1, 1));
}
