//! `muster login`.

use std::io;

use clap::Args;
use muster_client::{
    Client, Home,
    target::{self, Target},
};
use muster_trust::Token;

use crate::{
    cli::Access,
    failure::{Exit, Failure, Result},
    terminal,
};

#[derive(Args)]
pub struct Flags {
    /// Forget the saved login, and go back to the local cluster
    #[arg(long)]
    forget: bool,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let path = Home::find()?.login_file();
    if flags.forget {
        terminal::print_line(match std::fs::remove_file(&path) {
            Ok(()) => "the login is forgotten; commands use the local cluster",
            Err(error) if error.kind() == io::ErrorKind::NotFound => "no login was saved",
            Err(error) => return Err(Failure::usage(format!("cannot remove {}: {error}", path.display()))),
        })?;
        return Ok(Exit::Success);
    }
    let given = access.given()?;
    let servers = given.servers.ok_or_else(|| Failure::usage("login needs a server; give --server URL"))?;
    let target = Target { servers, token: given.token.map_or_else(ask_for_token, Ok)? };
    let me = Client::new(target.clone())?.whoami().await?;
    target.save(&path)?;
    terminal::print_line(format!("logged in to {} as {} ({})", target.servers.join(","), me.name, me.role))?;
    Ok(Exit::Success)
}

fn ask_for_token() -> Result<Token> {
    const ORIGIN: &str = "standard input";
    Ok(match terminal::prompt::hidden_line("Token (not shown): ")? {
        Some(line) => target::read_token(ORIGIN, Ok(&line[..]))?,
        None => target::read_token(ORIGIN, Ok(io::stdin()))?,
    })
}
