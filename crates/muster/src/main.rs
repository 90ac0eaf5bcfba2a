//! The one binary: client, server, agent and keeper.

mod bridge;
mod cli;
mod cluster;
mod commands;
mod daemon;
mod failure;
mod follow;
#[cfg(test)]
mod help;
mod input;
mod local;
mod manual;
mod slurm;
mod submission;
mod terminal;
mod usage;

use std::process::ExitCode;

use cli::{Cli, Command};
use failure::{Exit, Result};

fn main() -> ExitCode {
    if let Some(code) = slurm::by_another_name() {
        return code;
    }
    // These have no use for a parser or a runtime, and there is a keeper for every running task.
    let part: fn() -> ExitCode = match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some("keeper") => return muster_keeper::main(),
        Some("errand") => muster_agent::errand::main,
        Some("escort") => muster_agent::escort::main,
        Some("gpu-watcher") => muster_agent::gpu_watcher::main,
        Some("warden") => muster_providers::warden::main,
        _ => return usage::parse().and_then(dispatch).unwrap_or_else(|failure| failure.report().into()),
    };
    // Each may hang, or start what outlives it, and would then hold a pipe or a connection of its caller's for ever.
    local::descriptors::close_inherited();
    part()
}

fn dispatch(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        Command::Client(command) => cluster::block_on(commands::execute(*command, &cli.access)),
        Command::Server(flags) => daemon::server::main(flags),
        Command::Agent(flags) => daemon::agent::main(flags, &cli.access),
        Command::Completions { shell } => usage::completions(shell).map(Exit::into),
        Command::ManPages { folder } => manual::write(&folder).map(Exit::into),
        Command::Bridge(flags) => cluster::block_on(bridge::execute(flags, &cli.access)).map(Exit::into),
        Command::SlurmScript(flags) => Ok(slurm::launcher::main(flags)),
        Command::LocalCluster { folder, idle } => Ok(local::serve::main(folder, idle)),
    }
}
