//! Gangs, with real processes, and with the real PyTorch and Ray.

#[path = "../scaling/cloud.rs"]
#[expect(dead_code, reason = "the scaling stories use the rest")]
mod cloud;
mod faults;
mod frameworks;
mod members;
mod output;
mod scaling;
mod seating;

use std::sync::{Mutex, MutexGuard, PoisonError};

use muster_testkit::{Cluster, Daemon, Value, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// For a test that keeps the machine busy by itself. Ray has limits of 30 s on its own start that no setting lifts.
fn turn_to_be_heavy() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// With agents of one CPU each, which have joined in this order.
fn cluster_of(names: &[&str]) -> (Cluster, Vec<Daemon>) {
    let cluster = Cluster::start(MUSTER, &[]);
    let agents = names.iter().map(|name| cluster.agent(name, &["--cpus", "1"])).collect();
    (cluster, agents)
}

/// Of each member, its attempt with this number.
fn attempts(cluster: &Cluster, job: &str, number: usize) -> Vec<Value> {
    cluster.tasks(job).iter().map(|member| member["attempts"][number - 1].clone()).collect()
}

/// Until the server holds a checkpoint of rank 0.
#[track_caller]
fn wait_for_checkpoint(cluster: &Cluster, job: &str) {
    wait_for("a checkpoint", || !cluster.tasks(job)[0]["checkpoint"].is_null());
}

/// Restarts each, and waits until the server has welcomed it.
#[track_caller]
fn restart(agents: &[Daemon]) {
    agents.iter().for_each(Daemon::restart);
    agents.iter().for_each(|agent| agent.wait_to_log("attempts held: 1"));
}
