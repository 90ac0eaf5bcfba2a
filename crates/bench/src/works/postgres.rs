//! PostgreSQL against SQLite, and how long a standby takes to lead.

use std::time::Duration;

use muster_testkit::{Cluster, Daemon, Launch, Postgres, own_address};

use super::crowd::watch;
use crate::{
    api::Api,
    light::Crowd,
    report::Figures,
    rig::{Rig, TRUE, range, time, time_until},
};

const LOOK: Duration = Duration::from_millis(20);

pub fn measure(rig: &Rig) -> Figures {
    assert!(Postgres::is_installed(), "it needs PostgreSQL, which scripts/tools installs");
    type Rate = fn(&Rig, &[&str]) -> f64;
    let works: [(&str, Rate); 2] = [("Short tasks", short), ("Light agents' results", crowd)];
    let mut figures = Figures::default();
    for (what, work) in works {
        let sqlite = work(rig, &[]);
        // With its own defaults, so every commit is synced.
        let postgres = work(rig, &["--db", &Postgres::start_with(None, "").url()]);
        figures = figures
            .with(&format!("{what} a second on SQLite"), sqlite)
            .with(&format!("{what} a second on PostgreSQL"), postgres)
            .with(&format!("{what}, PostgreSQL over SQLite"), postgres / sqlite);
    }
    figures
        .with("From a kill to the standby's first answer, s", takeover(rig, Daemon::kill))
        .with("From a freeze to the standby's first answer, s", takeover(rig, Daemon::freeze))
}

fn short(rig: &Rig, flags: &[&str]) -> f64 {
    let (cluster, tasks) = (Cluster::start(&rig.muster, flags), rig.size(20_000));
    cluster.agent("bench", &["--cpus", &rig.slots.to_string()]);
    f64::from(tasks) / time(&mut cluster.command(&["run", "--array", &range(tasks), "--", TRUE]))
}

/// No process is started, so the server and its database are the limit.
fn crowd(rig: &Rig, flags: &[&str]) -> f64 {
    let (cluster, agents) = (Cluster::start(&rig.muster, flags), rig.size(1000));
    let api = Api::of(&cluster);
    let _crowd = Crowd::start(&cluster, agents, 100);
    time_until("every agent", LOOK, || api.count("nodes", "ready") == agents);
    cluster.submit(&["--array", "1-10000000", "--", TRUE]);
    watch(rig, &api, cluster.server().pid()).0
}

fn takeover(rig: &Rig, strike: fn(&Daemon)) -> f64 {
    let (postgres, address) = (Postgres::start_with(None, ""), own_address());
    let flags = ["--db", &postgres.url()];
    let cluster = Cluster::start(&rig.muster, &flags);
    cluster.submit(&["--array", "1-1000000", "--", TRUE]);
    let standby = cluster.spawn_server("standby", address, &Launch::flags(&flags));
    time_until("the standby", LOOK, || standby.log().contains("standing by"));
    strike(&cluster.server());
    let mut ask = cluster.command(&["job", "show", "1"]);
    time_until("the takeover", LOOK, || standby.log().contains("listening on"))
        + time(ask.env("MUSTER_SERVER", address.to_string()))
}
