//! `muster secret`.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use comfy_table::Cell;
use muster_model::secrets::{self, LONGEST_VALUE, Value};
use muster_protocol::api::Secret;

use crate::{
    cli::{Access, Form},
    cluster::Patience,
    failure::{Exit, Failure, Result},
    input::STDIN,
    terminal::{self, Listing, Row, cell, prompt, text},
};

#[derive(Subcommand)]
pub enum Command {
    /// Store a value, which a job that names it gets as a variable
    #[command(after_help = "\
The value comes from standard input or --file. One line loses its line break; several lines are kept as they are.

Examples:
  muster secret set HF_TOKEN
  muster secret set DEPLOY_KEY --file id_ed25519")]
    Set {
        /// Also the name of its variable
        name: String,
        /// Read the value from this file
        #[arg(short, long, value_name = "FILE")]
        file: Option<PathBuf>,
        // Taken only to be refused, as the parser's own complaint would quote it.
        #[arg(hide = true)]
        value: Vec<OsString>,
        #[command(flatten)]
        form: Form,
    },
    /// List the secrets' names, and who set each
    #[command(after_help = "Example:\n  muster secret list")]
    List(Form),
    /// Delete a secret, and hold the unfinished jobs that name it
    #[command(after_help = "Example:\n  muster secret delete HF_TOKEN")]
    Delete {
        /// The secret's name
        name: String,
    },
}

pub async fn execute(command: Command, access: &Access) -> Result {
    let connect = || access.connect(Patience::OneTry);
    match command {
        Command::Set { value, .. } if !value.is_empty() => {
            return Err(Failure::usage(
                "a value is no argument, as other users can read those; give it on standard input, or with --file",
            ));
        }
        Command::Set { name, file, form, .. } => {
            secrets::check_name(&name).map_err(Failure::usage)?;
            let value = read_value(&name, file.as_deref().filter(|path| *path != Path::new(STDIN)))?;
            let secret = connect().await?.ask(async |client| client.set_secret(&name, &value).await).await?;
            if form.json {
                terminal::print_json(&secret)
            } else {
                terminal::print_line(format!("secret {name} is set"))
            }?;
        }
        Command::List(form) => {
            let secrets = connect().await?.ask(async |client| client.secrets().await).await?;
            return Listing::print(form, &secrets, "no secrets");
        }
        Command::Delete { name } => {
            secrets::check_name(&name).map_err(Failure::usage)?;
            connect().await?.ask(async |client| client.delete_secret(&name).await).await?;
            terminal::print_line(format!("secret {name} is deleted; any unfinished job that names it is held"))?;
        }
    }
    Ok(Exit::Success)
}

fn read_value(name: &str, file: Option<&Path>) -> Result<Value> {
    let mut bytes = match file {
        Some(path) => File::open(path)
            .and_then(read_bounded)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?,
        None => match prompt::hidden_line(&format!("Value of {name} (not shown): "))? {
            Some(line) => line,
            None => read_bounded(io::stdin())
                .map_err(|error| Failure::usage(format!("cannot read standard input: {error}")))?,
        },
    };
    let line = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).filter(|line| !line.contains(&b'\n'));
    bytes.truncate(line.map_or(bytes.len(), <[u8]>::len));
    Value::new(bytes).map_err(Failure::usage)
}

/// Enough to tell that it is too long, also without its line break.
fn read_bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LONGEST_VALUE.0 + 3).read_to_end(&mut bytes).map(|_| bytes)
}

impl Row for Secret {
    const HEADER: &'static [&'static str] = &["SECRET", "SET BY", "UPDATED"];

    fn cells(&self) -> Vec<Cell> {
        vec![cell(&self.name), cell(&self.author), cell(text::time(self.updated))]
    }
}
