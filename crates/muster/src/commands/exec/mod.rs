//! `muster exec`.

mod console;
mod session;

use std::process::ExitCode;

use clap::Args;
use muster_protocol::exec::Open;

use self::console::Console;
use crate::{
    cli::{Access, TaskArgs},
    cluster::Patience,
    failure::{Exit, Failure, Result},
};

#[derive(Args)]
#[command(mut_arg("task", |task| task.help("Beside this task [default: the only one that runs]")))]
pub struct Flags {
    #[command(flatten)]
    of: TaskArgs,
    /// A program and its arguments [default: a shell]
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn execute(Flags { of, command }: Flags, access: &Access) -> Result<ExitCode> {
    let cluster = access.connect(Patience::OneTry).await?;
    let connection = cluster.ask(async |client| client.exec(of.job.id, of.task).await).await?;
    let unfit = |error| Failure::usage(format!("cannot set up the terminal: {error}"));
    let ended = match Console::take().map_err(unfit)? {
        None => session::run(connection, Open { command, terminal: None }, None).await,
        Some((mut console, resizes)) => {
            let open = Open { command, terminal: Some(console::terminal()) };
            tokio::select! {
                ended = session::run(connection, open, Some(resizes)) => ended,
                signal = console.fatal_signal() => Ok(128 + signal),
            }
        }
    };
    match ended {
        Err(Failure::ClosedPipe) => Ok(Exit::Unheard.into()),
        ended => ended.map(ExitCode::from),
    }
}
