//! The cluster as it stands. Gathered afresh for each scrape, so a pool that is gone leaves no series.

use muster_model::{JobState, NodeState, TaskState};
use muster_protocol::api;
use prometheus::{GaugeVec, Opts, Registry};

use super::add;

/// Whoever can join a node can name a pool.
const POOLS_NAMED: usize = 50;
/// No pool can have this name.
const OTHER_POOLS: &str = "(other)";

pub fn of(status: &api::Status, pools: &[api::Pool]) -> Registry {
    let registry = Registry::new();
    let gauges = |name, help, labels: &[&str]| add(&registry, GaugeVec::new(Opts::new(name, help), labels));
    let count = |count: Option<&u64>| count.map_or(0.0, |count| *count as f64);

    let jobs = gauges("muster_jobs", "Jobs that have not been deleted.", &["state"]);
    JobState::ALL.iter().for_each(|state| jobs.with_label_values(&[state.word()]).set(count(status.jobs.get(state))));
    let tasks = gauges("muster_tasks", "Tasks that have not ended.", &["state"]);
    for state in [TaskState::Pending, TaskState::Running] {
        tasks.with_label_values(&[state.word()]).set(count(status.tasks.get(&state)));
    }
    let nodes = gauges("muster_nodes", "Nodes, and machines that have yet to join.", &["state"]);
    for state in NodeState::ALL {
        nodes.with_label_values(&[state.word()]).set(count(status.nodes.get(state)));
    }
    for (name, help, value) in [
        ("muster_cpus", "CPUs of the ready nodes.", status.cpus),
        ("muster_cpus_in_use", "CPUs of the ready nodes that tasks have been given.", status.cpus_in_use),
        ("muster_gpus", "GPUs of the ready nodes, without the withdrawn.", status.gpus),
        ("muster_gpus_in_use", "GPUs of the ready nodes that tasks have been given.", status.gpus_in_use),
        ("muster_gpus_withdrawn", "GPUs that are out of use for a hardware error.", status.gpus_withdrawn as f64),
    ] {
        gauges(name, help, &[]).with_label_values::<&str>(&[]).set(value);
    }

    let nodes = gauges("muster_pool_nodes", "The nodes of a pool.", &["pool", "state"]);
    let wanted = gauges("muster_pool_machines_wanted", "The machines that a pool's provider should give.", &["pool"]);
    let machines = gauges("muster_pool_machines", "The machines of a pool's provider.", &["pool", "phase"]);
    let cost = gauges("muster_pool_cost", "What a pool's machines have cost so far, by their price.", &["pool"]);
    // Those that cost money keep their names first.
    let (elastic, fixed): (Vec<_>, Vec<_>) = pools.iter().partition(|pool| pool.scaling.is_some());
    for (place, pool) in elastic.into_iter().chain(fixed).enumerate() {
        let name = if place < POOLS_NAMED { pool.name.as_str() } else { OTHER_POOLS };
        for state in NodeState::ALL {
            nodes.with_label_values(&[name, state.word()]).add(count(pool.nodes.get(state)));
        }
        if let Some(it) = &pool.scaling {
            wanted.with_label_values(&[name]).add(it.wanted.into());
            for (phase, count) in [("starting", it.starting), ("joined", it.joined), ("leaving", it.leaving)] {
                machines.with_label_values(&[name, phase]).add(count.into());
            }
        }
        if let Some(spent) = pool.cost {
            cost.with_label_values(&[name]).add(spent);
        }
    }
    registry
}
