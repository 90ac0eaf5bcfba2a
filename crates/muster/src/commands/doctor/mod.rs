//! `muster doctor`. It changes nothing, and every check has a deadline.

mod finding;
mod folder;
mod machine;
mod server;

use std::{io, path::PathBuf, process::ExitCode};

use clap::Args;
use muster_model::Span;
use serde::Serialize;
use tokio::time::timeout;

use self::finding::{Finding, Status};
use crate::{
    cli::{Access, Form, above_zero},
    failure::{Exit, Failure, Result},
    terminal::{self, text},
};

#[derive(Args)]
pub struct Flags {
    /// The data folder of the server or agent to check [default: $MUSTER_HOME]
    #[arg(long, env = muster_protocol::boot::DATA_DIR, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How long each check may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = above_zero::<Span>)]
    timeout: Span,
    #[command(flatten)]
    form: Form,
    #[arg(long, hide = true)]
    look_at: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    /// No check has failed.
    healthy: bool,
    machine: Vec<Finding>,
    /// Whether a server and a token were found.
    login: Finding,
    servers: Vec<server::Examined>,
}

pub async fn execute(flags: Flags, access: &Access) -> Result<ExitCode> {
    if let Some(path) = flags.look_at {
        return terminal::print_json(&folder::look_at(&path)).and(Ok(ExitCode::SUCCESS));
    }
    let (mut machine, others, (login, servers)) = tokio::join!(
        folder::check(flags.data_dir, flags.timeout),
        machine::check(flags.timeout),
        server::check(access, flags.timeout),
    );
    machine.extend(others);
    let is_cut_off = servers.iter().flat_map(|server| &server.checks).chain([&login]).any(Finding::has_failed);
    let is_unfit = machine.iter().any(Finding::has_failed);
    let report = Report { healthy: !is_cut_off && !is_unfit, machine, login, servers };
    match if flags.form.json { terminal::print_json(&report) } else { print(&report) } {
        // The verdict stands, however much of it was read.
        Ok(()) | Err(Failure::ClosedPipe) => {}
        Err(failure) => return Err(failure),
    }
    Ok(match (is_cut_off, is_unfit) {
        (true, _) => Exit::NoServer.into(),
        (false, true) => ExitCode::FAILURE,
        (false, false) => ExitCode::SUCCESS,
    })
}

fn print(report: &Report) -> Result<()> {
    let own: Vec<_> = report.machine.iter().chain([&report.login]).collect();
    let servers = report.servers.iter().map(|server| (server.address.as_str(), server.checks.iter().collect()));
    let sections: Vec<_> = [("this machine", own)].into_iter().chain(servers).collect();
    for (title, findings) in &sections {
        terminal::print_line(title)?;
        for Finding { check, status, found, advice } in findings {
            terminal::print_line(format!("  {:8} {check:12} {found}", status.word()))?;
            advice.iter().try_for_each(|advice| terminal::print_line(format!("{:24}to mend: {advice}", "")))?;
        }
    }
    let all = || sections.iter().flat_map(|(_, findings)| findings);
    let counts = Status::ALL.map(|status| (status.word(), all().filter(|it| it.status == status).count() as u64));
    terminal::print_line(format!("checks: {}", text::tally(counts)))
}

async fn within<T>(deadline: Span, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {deadline}"));
    timeout(deadline.into(), work).await.unwrap_or_else(|_| Err(late()))
}

/// For a call that blocks. Its thread is left behind at the deadline.
async fn aside<T: Send + 'static>(deadline: Span, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    within(deadline, async { tokio::task::spawn_blocking(work).await.map_err(io::Error::other) }).await
}
