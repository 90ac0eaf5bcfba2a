use muster_core::Request;
use muster_model::{Outcome, TaskCounts};
use muster_sim::{Fault, Sim, tasks};

use crate::{minutes, outcomes, seconds};

#[test]
fn honest_failure() {
    let mut cluster = Sim::with_nodes(2);
    let once = cluster.submit(tasks(1).failing(1.0));
    let thrice = cluster.submit(tasks(1).failing(1.0).with(|spec| spec.retries = 2));
    cluster.run_until_idle();

    assert_eq!(outcomes(&cluster, once), [Outcome::Failed]);
    let nodes: Vec<_> = cluster.attempts(thrice).iter().map(|attempt| attempt.node).collect();
    assert!(nodes.len() == 3 && nodes[0] != nodes[1] && nodes[1] != nodes[2], "{nodes:?}");
}

#[test]
fn a_canceled_job_can_be_retried() {
    let mut cluster = Sim::with_nodes(1);
    let job = cluster.submit(tasks(10).lasting(minutes(1)));
    cluster.run_for(seconds(90));
    cluster.cancel(job);
    cluster.run_until_idle();
    assert_eq!(cluster.counts(job), TaskCounts { succeeded: 2, canceled: 8, ..TaskCounts::default() });

    cluster.retry(job);
    cluster.run_for(seconds(1));
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1, 1, 2, 2, 1, 1, 1, 1, 1, 1]);
    assert_eq!(cluster.counts(job).succeeded, 10);
}

#[test]
fn a_held_job_starts_nothing_not_even_from_a_nodes_queue() {
    let mut cluster = Sim::with_nodes(2);
    let job = cluster.submit(tasks(100));
    cluster.run_for(muster_model::Span::millis(3500));
    cluster.request(Request::Hold(job));
    cluster.run_for(minutes(5));
    assert_eq!(cluster.starts(job).iter().sum::<usize>(), 16);

    cluster.request(Request::Resume(job));
    cluster.run_until_idle();
    assert_eq!(cluster.starts(job), [1; 100]);
}

#[test]
fn a_failure_cancels_the_whole_chain_after_it() {
    let mut cluster = Sim::with_nodes(1);
    let mut chain = vec![cluster.submit(tasks(1).lasting(minutes(5)).failing(1.0))];
    for link in 0..200 {
        chain.push(cluster.submit(tasks(1).with(|spec| spec.after = vec![chain[link]])));
    }
    cluster.inject(Fault::KillServer(seconds(1)));
    cluster.run_until_idle();
    assert!(chain[1..].iter().all(|job| cluster.counts(*job).canceled == 1 && cluster.starts(*job) == [0]));
}
