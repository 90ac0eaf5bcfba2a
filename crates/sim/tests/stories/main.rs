//! The stories that a core decides, in virtual time and with the default timers.

mod blame;
mod data;
mod gangs;
mod gpus;
mod jobs;
mod liveness;
mod placement;
mod pools;
mod scaling;
mod sharing;
mod sweeps;

use muster_model::{JobId, Outcome, Span};
use muster_sim::{Sim, scenario};

fn seconds(count: u64) -> Span {
    Span::seconds(count)
}

fn minutes(count: u64) -> Span {
    Span::minutes(count)
}

/// By task, then by attempt.
fn outcomes(cluster: &Sim, job: JobId) -> Vec<Outcome> {
    cluster.attempts(job).iter().map(|attempt| attempt.outcome).collect()
}

fn count(cluster: &Sim, job: JobId, outcome: Outcome) -> usize {
    outcomes(cluster, job).into_iter().filter(|found| *found == outcome).count()
}

#[test]
fn one_seed_gives_the_same_trace_twice() {
    for seed in 0..8 {
        let trace = scenario::run(seed, true).trace;
        assert!(trace.iter().any(|line| line.contains("starts #")), "seed {seed} started no task");
        assert_eq!(trace, scenario::run(seed, true).trace);
        assert_ne!(trace, scenario::run(seed + 100, true).trace);
    }
}
