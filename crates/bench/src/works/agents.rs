//! Real agents that all start at once, and then have nothing to do.

use std::{
    thread,
    time::{Duration, Instant},
};

use muster_testkit::{Cluster, Launch, process, wait_for};

use crate::{
    api::Api,
    report::Figures,
    rig::{Rig, cpu_seconds, resident_mb, time_until},
};

const IDLE: Duration = Duration::from_secs(10);

pub fn measure(rig: &Rig) -> Figures {
    let count = rig.size(500);
    let cluster = Cluster::start(&rig.muster, &[]);
    let (api, server) = (Api::of(&cluster), cluster.server().pid());

    let began = Instant::now();
    let agents: Vec<_> =
        (0..count).map(|number| cluster.spawn_agent(&format!("n{number}"), Launch::default())).collect();
    time_until("every agent", Duration::from_millis(50), || api.count("nodes", "ready") == count);
    let ready = began.elapsed();

    wait_for("the connections that carried the first logs to close", || {
        process::descriptors(server) < count as usize + 50
    });
    let before = cpu_seconds(server);
    thread::sleep(rig.span(IDLE));
    let used = cpu_seconds(server) - before;
    assert_eq!(api.count("nodes", "ready"), count);
    let largest_mb = |bytes: fn(u32) -> Option<u64>| {
        agents.iter().map(|agent| bytes(agent.pid()).expect("the agent runs")).max().unwrap_or(0) as f64 / 1e6
    };
    Figures::default()
        .with("All ready, s", ready.as_secs_f64())
        .with("The largest idle agent, MB", largest_mb(process::resident_bytes))
        .with("The same without the shared pages of its program, MB", largest_mb(process::own_resident_bytes))
        .with("The idle server, % of a core", used / rig.span(IDLE).as_secs_f64() * 100.0)
        .with("The idle server, MB", resident_mb(server))
}
