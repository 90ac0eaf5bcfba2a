//! `muster slurm-script`, the program of each task of a batch script's job.

use std::{net::TcpListener, process::ExitCode, sync::Arc, thread, time::Instant};

use anyhow::{Context, Result};
use signal_hook::consts::SIGTERM;

pub use super::flags::Flags;
use super::{
    allocation::{self, Allocation, Node},
    channel,
    roll_call::{Present, RollCall},
    script,
    steward::Steward,
    variable,
};

const LOOPBACK: &str = "127.0.0.1";

pub fn main(flags: Flags) -> ExitCode {
    super::exit("batch script", launch(&flags.restored()))
}

fn launch(flags: &Flags) -> Result<u8> {
    let started = Instant::now();
    let addresses = variable::<String>("MUSTER_NODE_ADDRS").unwrap_or_else(|| LOOPBACK.to_owned());
    let addresses = Vec::from_iter(addresses.split(',').map(str::to_owned));
    let secret = variable("MUSTER_GANG_SECRET").filter(|secret: &String| !secret.is_empty());
    let secret = secret.unwrap_or_else(muster_trust::random_secret);
    let (rank, name) = (variable("MUSTER_NODE_RANK").unwrap_or(0), variable("MUSTER_NODE").unwrap_or_default());
    // Rank 0's only caller is on its own node.
    let own = if rank == 0 { LOOPBACK } else { addresses.get(rank).context("the rank is not of this gang")? };
    let listener = channel::listen(own, 0).context("cannot listen for srun")?;
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let present = Present { rank, name, machine: machine.clone(), port: listener.local_addr()?.port() };
    let roll_call = RollCall { addresses: &addresses, port: variable("MASTER_PORT").unwrap_or(0), secret: &secret };
    let others = match rank {
        0 if addresses.len() == 1 => Vec::new(),
        0 => roll_call.hold()?,
        _ => roll_call.answer(&present).map(|()| Vec::new())?,
    };

    let is_stopping = Arc::default();
    signal_hook::flag::register(SIGTERM, Arc::clone(&is_stopping))?;
    let folder = allocation::make_folder().context("cannot make a temporary folder; set TMPDIR")?;
    let steward = Arc::new(Steward { folder: folder.path().to_owned(), is_stopping, running: 0.into() });
    if rank > 0 {
        return serve(&steward, &secret, rank, listener).map(|()| 128 + SIGTERM as u8);
    }

    let hosts = if others.is_empty() { vec![machine] } else { allocation::hosts(&addresses) };
    let node = |(Present { rank, name, machine, port }, host)| Node {
        host,
        name,
        machine,
        port,
        address: if rank == 0 { LOOPBACK } else { &addresses[rank] }.to_owned(),
    };
    let allocation = Allocation {
        nodes: [present].into_iter().chain(others).zip(hosts).map(node).collect(),
        secret: secret.clone(),
        cpus: variable("SLURM_CPUS_ON_NODE").unwrap_or(1),
        gpus: allocation::gpus().len() as u32,
        workdir: std::env::current_dir()?,
    };
    allocation.save(folder.path())?;
    let serving = steward.clone();
    thread::spawn(move || super::exit("srun", serve(&serving, &secret, 0, listener).map(|()| 0)));
    script::run(flags, &allocation, &steward, started)
}

fn serve(steward: &Arc<Steward>, secret: &str, rank: usize, listener: TcpListener) -> Result<()> {
    let serving = steward.clone();
    Ok(allocation::door(secret, rank).admit(listener, || !steward.is_done(), move |channel| serving.serve(channel))?)
}
