use muster_model::{Cpus, JobState, Outcome, Span};
use muster_sim::{Direction, Fault, Plan, Sim, tasks};

use crate::{count, minutes, outcomes, seconds};

#[test]
fn poor_trials_are_stopped_and_cost_the_job_nothing() {
    let mut cluster = Sim::with_nodes(3);
    let job = cluster.submit(tasks(100).lasting(minutes(10)).stopping_early().with(|spec| spec.retries = 2));
    cluster.run_until_idle();

    assert_eq!((cluster.state(job), cluster.starts(job)), (JobState::Succeeded, vec![1; 100]));
    assert_eq!(outcomes(&cluster, job)[0], Outcome::Succeeded);
    assert!(count(&cluster, job, Outcome::StoppedEarly) > 85);
    assert!(cluster.attempts(job).iter().all(|attempt| !attempt.charged));
}

#[test]
fn stops_do_not_hide_that_every_trial_fails() {
    for longest in [Span::millis(50), seconds(2)] {
        let mut cluster = Sim::with_nodes(5);
        let trials = Plan { shortest: Span::ZERO, ..tasks(1000).lasting(longest) };
        let job = cluster.submit(trials.failing(1.0).stopping_early());

        cluster.run_until(minutes(10), |cluster| cluster.state(job) == JobState::Held);

        assert!(cluster.attempts(job).len() < 1000, "{} attempts", cluster.attempts(job).len());
    }
}

#[test]
fn failures_that_arrive_after_a_cancel_start_no_probe() {
    for millis in (10..100).step_by(5) {
        let mut cluster = Sim::with_nodes(5);
        let trials = Plan { shortest: Span::ZERO, ..tasks(1000).lasting(Span::millis(20)) };
        let trials = trials.with(|spec| spec.needs.resources.cpus = Cpus(100)).failing(1.0).stopping_early();
        let job = cluster.submit(trials);
        cluster.run_for(Span::millis(millis));
        // Its tasks keep the job from ending.
        cluster.inject(Fault::FreezeAgent(0, seconds(30)));
        cluster.cancel(job);
        cluster.run_for(seconds(1));
        let starts = cluster.starts(job);
        cluster.run_for(seconds(20));
        assert_eq!(cluster.starts(job), starts);

        cluster.run_until_idle();
        assert_eq!(cluster.state(job), JobState::Canceled);
    }
}

#[test]
fn restarts_of_the_server_change_no_decision() {
    let reasons = |restarts: bool| {
        let mut cluster = Sim::with_nodes(1);
        let job = cluster.submit(tasks(30).cpus(2).lasting(minutes(10)).stopping_early());
        while restarts && !cluster.state(job).has_ended() {
            cluster.inject(Fault::KillServer(seconds(2)));
            cluster.run_for(seconds(47));
        }
        cluster.run_until_idle();
        cluster.attempts(job).iter().map(|attempt| attempt.reason.clone()).collect::<Vec<_>>()
    };
    assert_eq!(reasons(true), reasons(false));
}

#[test]
fn a_stopped_trial_whose_node_is_lost_does_not_run_again() {
    let mut cluster = Sim::with_nodes(1);
    let job = cluster.submit(tasks(2).cpus(2).lasting(minutes(10)).stopping_early());
    cluster.run_for(seconds(655));

    cluster.inject(Fault::Cut(0, Direction::ToAgent, minutes(5)));
    cluster.run_until_idle();

    assert_eq!(outcomes(&cluster, job), [Outcome::Succeeded, Outcome::StoppedEarly]);
    assert_eq!(cluster.starts(job), [1, 1]);
}
