//! One server under a crowd of light agents, who can do more tasks than it can store.

use std::{
    thread,
    time::{Duration, Instant},
};

use muster_testkit::Cluster;

use crate::{
    api::Api,
    light::Crowd,
    report::Figures,
    rig::{Rig, TRUE, cpu_seconds, peak_mb, time_until},
};

/// So 10,000 agents could do 40,000 tasks a second.
const SLOTS: u64 = 4;
const WARM_UP: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(15);
/// With the default of two minutes, no node could be lost in so short a run. The other timers stay as they are.
const LOST_AFTER: &str = "30s";
const LOOK: Duration = Duration::from_millis(100);

pub fn measure(rig: &Rig) -> Figures {
    let agents = rig.size(10_000);
    let cluster = Cluster::start(&rig.muster, &["--lost-after", LOST_AFTER]);
    let (api, server) = (Api::of(&cluster), cluster.server());
    // Opens our connection, which would otherwise wait among the dials.
    api.get("/status");
    let crowd = Crowd::start(&cluster, agents, SLOTS);
    let joined = time_until("every agent", LOOK, || api.count("nodes", "ready") == agents);

    cluster.submit(&["--array", "1-10000000", "--", TRUE]);
    let (even, even_cost) = watch(rig, &api, server.pid());
    crowd.scatter();
    let (scattered, scattered_cost) = watch(rig, &api, server.pid());
    let peak = peak_mb(server.pid());
    let unreachable = server.log().matches("is unreachable").count();

    server.kill();
    time_until("every link to break", LOOK, || crowd.welcomed() == 0);
    server.start();
    let back = time_until("every agent to return", LOOK, || crowd.welcomed() == agents);

    Figures::default()
        .with("All ready, s", joined)
        .with("Durable results a second, with tasks of 1 s", even)
        .with("The server's processor time for each, µs", even_cost)
        .with("Durable results a second, with tasks of 0.5 to 1.5 s", scattered)
        .with("The server's processor time for each of those, µs", scattered_cost)
        .with("The server's peak, MB", peak.max(peak_mb(server.pid())))
        .with("Nodes judged unreachable before the restart", unreachable as f64)
        .with("All back after a server restart, s", back)
        .with(
            "Nodes judged unreachable after it",
            (server.log().matches("is unreachable").count() - unreachable) as f64,
        )
        .with("Nodes ever judged lost", server.log().matches("is lost").count() as f64)
}

/// The first job's results a second once it is warm, and the microseconds of the server's processor time for each.
pub fn watch(rig: &Rig, api: &Api, server: u32) -> (f64, f64) {
    thread::sleep(rig.span(WARM_UP));
    let (first, began, cpu) = (api.succeeded(), Instant::now(), cpu_seconds(server));
    thread::sleep(rig.span(WINDOW));
    time_until("a result", LOOK, || api.succeeded() > first);
    let results = f64::from(api.succeeded() - first);
    (results / began.elapsed().as_secs_f64(), (cpu_seconds(server) - cpu) / results * 1e6)
}
