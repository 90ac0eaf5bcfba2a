//! A pool of real local agents, from nothing to 50 nodes and back.

use std::time::Instant;

use muster_protocol::boot;
use muster_testkit::{Cluster, Signal, json, process, wait_for, wait_for_some};

use crate::{report::Figures, rig::Rig};

pub fn measure(rig: &Rig) -> Figures {
    let nodes = rig.size(50) as usize;
    let cluster = Cluster::start(&rig.muster, &[]);
    let resize = |nodes: usize| {
        let pool = json!({"name": "bench", "provider": {"type": "local"}, "node": {"cpus": 1}, "min": nodes});
        cluster.apply_pool(pool).success();
    };
    let ready = || cluster.nodes_in("ready");

    let began = Instant::now();
    resize(nodes);
    let victim = wait_for_some("the first node", || ready().pop());
    kill_machine(&cluster, &victim);
    wait_for("a full pool", || ready().iter().filter(|node| **node != victim).count() == nodes);
    let up = began.elapsed();

    let began = Instant::now();
    resize(0);
    wait_for("no node", || cluster.json(&["node", "list"]) == json!([]));
    wait_for("no process but the server", || cluster.processes() == [cluster.server().pid()]);
    Figures::default()
        .with("From 0 to full, while one is killed, s", up.as_secs_f64())
        .with("Back to 0, with no process left, s", began.elapsed().as_secs_f64())
}

/// Its supervisor too, which would only start the agent again.
fn kill_machine(cluster: &Cluster, name: &str) {
    let pids = cluster.processes_with(boot::NAME, name);
    assert!(pids.len() >= 2, "a ready node has an agent and its supervisor");
    for pid in pids {
        process::signal(pid, Signal::KILL);
    }
}
