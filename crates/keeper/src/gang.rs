//! What a member of a gang is told, and what must hold on its node before it starts.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use muster_model::{
    TaskIndex,
    exit::End,
    gangs::{Seat, TORCH_VARIABLES, VARIABLES},
};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketType, sockopt},
};

use crate::messages::Start;

/// The one variable of a member that its job's `env` may set.
pub const PROCESSES: &str = "PET_NPROC_PER_NODE";

pub fn variables(seat: &Seat, TaskIndex(rank): TaskIndex) -> impl Iterator<Item = (String, String)> {
    let (size, rank, port) = (seat.addresses.len().to_string(), rank.to_string(), seat.port.to_string());
    let leader = seat.addresses.first().cloned().unwrap_or_default();
    let own = [size.clone(), rank.clone(), seat.addresses.join(","), seat.secret.clone()];
    let torch = [leader.clone(), port.clone(), leader, port, size, rank];
    let all = VARIABLES.into_iter().zip(own).chain(TORCH_VARIABLES.into_iter().zip(torch));
    all.map(|(name, value)| (name.to_owned(), value))
}

/// An agent or a caller may itself run in a gang, in which its tasks have no part. Otherwise PyTorch's variables are the
/// user's own.
pub fn is_of_another_gang(name: &str, heir_of_a_member: bool) -> bool {
    VARIABLES.contains(&name) || heir_of_a_member && (TORCH_VARIABLES.contains(&name) || name == PROCESSES)
}

/// A start on another port costs the gang nothing, whereas its program's own error would be charged.
pub fn check_port(start: &Start) -> Result<(), End> {
    let Some(port) = start.seat.as_ref().filter(|_| start.task.index.0 == 0).map(|seat| seat.port) else {
        return Ok(());
    };
    // It never listens, so a member that is early cannot connect to it.
    let bind = |family, address: SocketAddr| {
        let socket = net::socket(family, SocketType::STREAM, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &address)
    };
    let old = bind(AddressFamily::INET, (Ipv4Addr::UNSPECIFIED, port).into());
    let new = bind(AddressFamily::INET6, (Ipv6Addr::UNSPECIFIED, port).into());
    if [old, new].contains(&Err(Errno::ADDRINUSE)) {
        return Err(End::NodeFault(format!("another program is using the gang's MASTER_PORT, {port}")));
    }
    Ok(())
}
