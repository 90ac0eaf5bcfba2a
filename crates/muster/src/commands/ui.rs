//! `muster ui`.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use clap::Args;
use muster_model::JobId;

use crate::{
    cli::{Access, job_id},
    cluster::Patience,
    failure::{Exit, Result},
    terminal,
};

/// An opener that finds no browser fails within this time. One that is the browser itself never returns.
const OPENER_WAIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Flags {
    /// Open this job's page
    #[arg(value_parser = job_id)]
    job: Option<JobId>,
    /// Print the address, and open no browser
    #[arg(long)]
    print: bool,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let cluster = access.connect(Patience::OneTry).await?;
    let (server, ticket) = cluster.ask(async |client| client.ticket().await).await?;
    let server = if ticket.plain_http { server.replacen("https://", "http://", 1) } else { server };
    let page = format!("{server}/ui/{}", flags.job.map(|job| format!("jobs/{job}")).unwrap_or_default());
    // A browser sends no server what follows the `#`.
    let address = format!("{page}#{}", ticket.ticket);
    if !flags.print && open(&address).await {
        terminal::print_line(format!("opened {page}"))?;
    } else {
        terminal::note("open this address within 2 minutes; it logs one browser in");
        terminal::print_line(address)?;
    }
    if !ticket.plain_http {
        terminal::note("if a browser warns of the certificate, have it trust ca.pem, from the server's data folder");
    }
    Ok(Exit::Success)
}

async fn open(address: &str) -> bool {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let desktop = set("DISPLAY").or_else(|| set("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    let Some(opener) = set("BROWSER").or(desktop) else { return false };
    let mut command = Command::new(opener);
    command.arg(address).env_remove("MUSTER_TOKEN").process_group(0);
    let Ok(mut child) = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() else {
        return false;
    };
    let began = Instant::now();
    while began.elapsed() < OPENER_WAIT {
        if let Ok(Some(status)) = child.try_wait() {
            return status.success();
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    true
}
