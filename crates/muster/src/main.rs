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
    // A keeper has no use for a parser or a runtime, and there is one for every running task.
    if std::env::args_os().nth(1).is_some_and(|word| word == "keeper") {
        return muster_keeper::main();
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "errand") {
        // A daemon that a step starts must not hold what was left open to the agent.
        local::descriptors::close_inherited();
        return muster_agent::errand::main();
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "escort") {
        // Nor must the command of a session.
        local::descriptors::close_inherited();
        return muster_agent::escort::main();
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "gpu-watcher") {
        // One that hangs in the driver would hold them for ever.
        local::descriptors::close_inherited();
        return muster_agent::gpu_watcher::main();
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "warden") {
        // Or the agent that it starts would keep the connection open.
        local::descriptors::close_inherited();
        return muster_providers::warden::main();
    }
    usage::parse().and_then(dispatch).unwrap_or_else(|failure| failure.report().into())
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
