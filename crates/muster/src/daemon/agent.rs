//! `muster agent`.

use std::{net::IpAddr, path::PathBuf, process::ExitCode};

use clap::Args;
use muster_agent::{Watcher, detach, init};
use muster_client::Home;
use muster_model::{Cpus, Platform, Size, limits, names};
use muster_protocol::boot;

use super::Role;
use crate::{
    cli::{Access, above_zero, name_of},
    failure::{Failure, Result},
    local::descriptors,
    terminal,
};

pub const DEFAULT_POOL: &str = "default";

#[derive(Args)]
pub struct Flags {
    /// Where the agent keeps its identity and its tasks [default: $MUSTER_HOME/agents/HOST/NAME]
    #[arg(long, env = boot::DATA_DIR, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The node's name [default: the host's]
    #[arg(long, env = boot::NAME, value_parser = name_of("node"))]
    name: Option<String>,
    /// The pool to join, which need not exist yet
    #[arg(long, env = boot::POOL, value_name = "NAME", default_value = DEFAULT_POOL, value_parser = name_of("pool"))]
    pool: String,
    /// How many CPUs to offer [default: all]
    #[arg(long, env = boot::CPUS, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<Cpus>,
    /// How much memory to offer [default: all]
    #[arg(long, env = boot::MEMORY, value_name = "SIZE", value_parser = above_zero::<Size>)]
    memory: Option<Size>,
    /// How many GPUs to offer [default: all that CUDA_VISIBLE_DEVICES leaves]
    #[arg(long, env = boot::GPUS, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(limits::GPUS_IN_A_NODE)))]
    gpus: Option<u32>,
    /// A label that jobs can ask for; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = names::label)]
    label: Vec<(String, String)>,
    /// The address by which other machines reach this one
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Run in the background, start again after a crash, and log to agent.log in the data folder
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    log: super::LogFlags,
    #[arg(long, hide = true)]
    supervise: bool,
    #[arg(long, env = boot::PLATFORM, hide = true)]
    platform: Option<Platform>,
    #[arg(long, env = boot::METADATA_URL, hide = true)]
    metadata_url: Option<String>,
    #[command(flatten)]
    retention: super::agent_retention::AgentFlags,
}

pub fn main(flags: Flags, access: &Access) -> Result<ExitCode> {
    // Checked first, or a container's init would start a hopeless agent again and again.
    let target = access.target()?.ok_or_else(|| {
        Failure::usage("an agent needs a server; give --server and --token-file, or set MUSTER_SERVER and MUSTER_TOKEN")
    })?;
    let data_dir = flags.data_dir.map_or_else(|| Home::find().map(|home| home.agent(flags.name.as_deref())), Ok)?;
    flags.log.apply();
    if flags.detach {
        let outcome = detach::start(&data_dir).map_err(|error| Failure::usage(format!("{error:#}")))?;
        return terminal::print_line(outcome).and(Ok(ExitCode::SUCCESS));
    }
    if flags.supervise {
        // Whoever ran `--detach` may be waiting for the end of a pipe that it left open.
        descriptors::close_inherited();
    }
    if flags.supervise || init::is_pid_1() {
        return Ok(init::main());
    }
    let metadata = flags.platform.map(|platform| Watcher::Metadata(platform, flags.metadata_url));
    let config = muster_agent::Config {
        data_dir,
        servers: target.servers,
        token: target.token,
        token_file: access.token_file.clone(),
        name: flags.name,
        pool: flags.pool,
        cpus: flags.cpus,
        memory: flags.memory,
        gpus: flags.gpus,
        labels: flags.label.into_iter().collect(),
        address: flags.address,
        watchers: [Watcher::Sigusr1].into_iter().chain(metadata).collect(),
        retention: flags.retention.into(),
    };
    Ok(super::run(Role::Agent, async {
        // A task of its own, so that it still ships the log while the process leaves.
        tokio::spawn(muster_agent::run(config)).await??;
        anyhow::bail!("the agent stopped")
    }))
}
