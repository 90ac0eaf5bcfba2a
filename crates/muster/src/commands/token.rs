//! `muster token`.

use clap::Subcommand;
use comfy_table::Cell;
use muster_model::Role;
use muster_protocol::api::Token;

use crate::{
    cli::{Access, Form, name_of, one_of},
    cluster::Patience,
    failure::{Exit, Failure, Result},
    terminal::{self, Listing, Row, cell, optional, text},
};

#[derive(Subcommand)]
pub enum Command {
    /// Make a token and print it, this once
    #[command(after_help = "\
Examples:
  muster token create vision --role user > vision.token
  muster token create nightly --role user --share 3")]
    Create {
        /// Shown as the owner of its jobs
        #[arg(value_parser = name_of("token"))]
        name: String,
        /// A viewer reads, a user also runs jobs, an admin does everything; join is for agents
        #[arg(long, value_parser = one_of::<Role>(Role::WORDS))]
        role: Role,
        /// The weight of its jobs against other users' of the same priority [default: 1]
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        share: Option<u32>,
        #[command(flatten)]
        form: Form,
    },
    /// List the tokens' names, roles and shares
    #[command(after_help = "Example:\n  muster token list")]
    List(Form),
    /// Refuse a token from now on
    #[command(after_help = "Example:\n  muster token revoke vision")]
    Revoke {
        /// The token's name
        #[arg(value_parser = name_of("token"))]
        name: String,
    },
}

pub async fn execute(command: Command, access: &Access) -> Result {
    let cluster = access.connect(Patience::OneTry).await?;
    match command {
        Command::Create { name, role, share, form } => {
            let created = cluster.ask(async |client| client.create_token(&name, role, share).await).await?;
            match &created.token {
                _ if form.json => terminal::print_json(&created)?,
                Some(token) => terminal::print_line(token)?,
                None => return Err(Failure::no_server("the server's answer holds no token")),
            }
        }
        Command::List(form) => {
            return Listing::print(form, &cluster.ask(async |client| client.tokens().await).await?, "no tokens");
        }
        Command::Revoke { name } => {
            cluster.ask(async |client| client.revoke_token(&name).await).await?;
            terminal::print_line(format!("token {name} is revoked"))?;
        }
    }
    Ok(Exit::Success)
}

impl Row for Token {
    const HEADER: &'static [&'static str] = &["TOKEN", "ROLE", "SHARE", "CREATED"];

    fn cells(&self) -> Vec<Cell> {
        vec![cell(&self.name), cell(self.role), optional(self.share), cell(text::time(self.created))]
    }
}
