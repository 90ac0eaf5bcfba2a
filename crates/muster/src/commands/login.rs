//! `muster login`.

use std::io::{self, Write};

use clap::Args;
use muster_client::{
    Client, Home,
    target::{self, Target},
};
use muster_trust::Token;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};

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
    const CTRL_C: u8 = 3;
    let Ok(usual) = termios::tcgetattr(io::stdin()) else {
        return Ok(target::read_token(ORIGIN, Ok(io::stdin()))?);
    };
    // Ctrl-C ends the line instead of the process, which would leave the terminal without echo.
    let mut hidden = usual.clone();
    hidden.local_modes.remove(LocalModes::ECHO | LocalModes::ISIG);
    hidden.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
    let mut typed = [0; 1024];
    let read = (|| {
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
        io::stderr().write_all(b"Token (not shown): ")?;
        io::Result::Ok(rustix::io::read(io::stdin(), &mut typed)?)
    })();
    let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &usual);
    terminal::say("");
    match read.map(|length| &typed[..length]) {
        Ok([.., CTRL_C]) => Err(Failure::Said(Exit::Interrupted, "nothing was saved".to_owned())),
        line => Ok(target::read_token(ORIGIN, line)?),
    }
}
