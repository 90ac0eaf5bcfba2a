//! Two servers of one database. Agents and commands are given both addresses.

use std::net::SocketAddr;

use muster_testkit::{Cluster, Daemon, Launch, wait_for_some};

use crate::wait_for_line;

const LEADS: &str = "this server leads";
pub const STEPS_DOWN: &str = "no longer leads";

/// Starts a standby beside the cluster's server.
pub fn add_standby(cluster: &Cluster, address: SocketAddr, launch: &Launch) -> Daemon {
    let standby = cluster.spawn_server("standby", address, launch);
    wait_for_line(&standby, "standing by", 1);
    standby
}

/// A stall of the machine may have changed the lead, so a test asks before it strikes.
#[track_caller]
pub fn leader_first(servers: [&Daemon; 2]) -> [Daemon; 2] {
    let leads = |server: &Daemon| {
        let log = server.log_since_start();
        server.is_running() && log.rfind(LEADS) > log.rfind(STEPS_DOWN)
    };
    wait_for_some("one server to lead", || match servers.map(leads) {
        [true, false] => Some(servers.map(Daemon::clone)),
        [false, true] => Some([servers[1].clone(), servers[0].clone()]),
        _ => None,
    })
}

#[track_caller]
pub fn wait_for_lead(server: &Daemon, strike: impl FnOnce()) {
    let before = server.log().matches(LEADS).count();
    strike();
    wait_for_line(server, LEADS, before + 1);
}
