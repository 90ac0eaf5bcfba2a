//! `muster server`.

use std::{net::Ipv6Addr, path::PathBuf, process::ExitCode};

use clap::Args;
use muster_client::{Home, address};
use muster_model::{Size, Span, limits};
use muster_server::{Config, Limit, Retention, Server};

use super::{
    Role,
    keeping::{Places, limit},
};
use crate::{
    cli::above_zero,
    failure::{Failure, Result},
    terminal::text::shell_word,
};

pub const ADMIN_NAME: &str = "admin";
const SHORTEST_LOST_AFTER: Span = Span::millis(500);

#[derive(Args)]
pub struct Flags {
    /// Where the server keeps its state and tokens [default: $MUSTER_HOME/server]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, value_name = "ADDR:PORT", default_value = muster_server::DEFAULT_LISTEN, value_parser = listen)]
    listen: String,
    /// The address by which others reach this server, or several with commas
    #[arg(long, value_name = "URL")]
    advertise: Vec<String>,
    #[command(flatten)]
    places: Places,
    /// How long an ended job is kept, or `unlimited` [default: as last given, and at first 90d]
    #[arg(long, value_name = "DURATION", value_parser = limit::<Span>)]
    keep_jobs_for: Option<Limit<Span>>,
    /// How much all ended jobs may hold before the oldest are deleted, or `unlimited` [default: as last given, and at
    /// first 20GiB]
    #[arg(long, value_name = "SIZE", value_parser = limit::<Size>)]
    keep_jobs_size: Option<Limit<Size>>,
    /// How long a node may be silent before its tasks run elsewhere
    #[arg(long, value_name = "DURATION", default_value_t = muster_server::DEFAULT_LOST_AFTER, value_parser = lost_after)]
    lost_after: Span,
    /// The most output that is kept of one attempt
    #[arg(long, value_name = "SIZE", default_value_t = limits::DEFAULT_OUTPUT, value_parser = above_zero::<Size>)]
    output_limit: Size,
    /// The largest upload of one job
    #[arg(long, value_name = "SIZE", default_value_t = limits::DEFAULT_UPLOAD, value_parser = above_zero::<Size>)]
    upload_limit: Size,
    /// A webhook to call when a node is quarantined, or Muster holds a job
    // As text, since clap would repeat a bad one.
    #[arg(long, env = muster_protocol::boot::NOTIFY, hide_env_values = true, value_name = "URL")]
    notify: Option<String>,
    #[command(flatten)]
    log: super::LogFlags,
    /// The largest checkpoint of one task that the server keeps
    #[arg(long, value_name = "SIZE", default_value_t = limits::DEFAULT_CHECKPOINT, value_parser = above_zero::<Size>)]
    checkpoint_limit: Size,
    #[command(flatten)]
    exposure: super::exposure::Flags,
}

pub fn main(flags: Flags) -> Result<ExitCode> {
    let advertise = flags.advertise.iter().map(|text| address::parse_list(text));
    let advertise = advertise.collect::<std::result::Result<Vec<_>, _>>();
    let notify = flags.notify.filter(|url| !url.is_empty()).map(|url| url.parse()).transpose();
    let config = Config {
        data_dir: flags.data_dir.map_or_else(|| Home::find().map(|home| home.server()), Ok)?,
        listen: flags.listen,
        advertise: advertise.map_err(|error| Failure::usage(format!("--advertise: {error}")))?.concat(),
        db: flags.places.db(),
        storage: flags.places.storage,
        retention: Retention { age: flags.keep_jobs_for, size: flags.keep_jobs_size },
        lost_after: flags.lost_after,
        output_limit: flags.output_limit,
        upload_limit: flags.upload_limit,
        checkpoint_limit: flags.checkpoint_limit,
        admin_name: ADMIN_NAME.to_owned(),
        notify: notify.map_err(|cause| Failure::usage(format!("--notify: {cause}")))?,
        is_local: false,
        exposure: flags.exposure.read()?,
    };
    flags.log.apply();
    Ok(super::run(Role::Server, serve(config)))
}

async fn serve(config: Config) -> anyhow::Result<String> {
    let data_dir = std::path::absolute(&config.data_dir)?;
    let server = Server::start(config).await?;
    let (bound, address) = (server.address(), server.urls());
    let access = |file| {
        format!("--server {} --token-file {}", shell_word(&address), shell_word(&data_dir.join(file).to_string_lossy()))
    };
    tracing::info!("to add a node: muster agent {}", access("join.token"));
    tracing::info!("to log in: muster login {}", access("admin.token"));
    if bound.ip().is_loopback() {
        tracing::info!("only this machine can connect; --listen 0.0.0.0:{} lets others in", bound.port());
    }
    Err(server.serve().await)
}

fn listen(text: &str) -> std::result::Result<String, &'static str> {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && !host.contains([':', '/', ' ']),
    };
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        _ => Err("it needs an address and a port; write it like 0.0.0.0:7420"),
    }
}

fn lost_after(text: &str) -> std::result::Result<Span, String> {
    match text.parse::<Span>() {
        Ok(span) if span < SHORTEST_LOST_AFTER => Err(format!("it must be at least {SHORTEST_LOST_AFTER}")),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
