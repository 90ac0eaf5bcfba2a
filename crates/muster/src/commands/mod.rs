//! The client's commands. They know the cluster only through its HTTP API.

pub mod backup;
pub mod doctor;
pub mod events;
pub mod exec;
pub mod fetch;
pub mod import;
mod interrupt;
pub mod job;
pub mod login;
pub mod logs;
pub mod node;
pub mod pool;
mod results;
mod run;
pub mod secret;
pub mod status;
pub mod submit;
pub mod token;
pub mod ui;
pub mod wait;
pub mod why;

use crate::{
    cli::{Access, ClientCommand},
    failure::Result,
};

pub async fn execute(command: ClientCommand, access: &Access) -> Result<std::process::ExitCode> {
    let exit = match command {
        ClientCommand::Exec(flags) => return exec::execute(flags, access).await,
        ClientCommand::Doctor(flags) => return doctor::execute(flags, access).await,
        ClientCommand::Run(flags) => run::execute(flags, access).await,
        ClientCommand::Submit(flags) => submit::execute(flags, access).await,
        ClientCommand::Wait(flags) => wait::execute(flags, access).await,
        ClientCommand::Logs(flags) => logs::execute(flags, access).await,
        ClientCommand::Fetch(flags) => fetch::execute(flags, access).await,
        ClientCommand::Status(flags) => status::execute(flags, access).await,
        ClientCommand::Why(flags) => why::execute(flags, access).await,
        ClientCommand::Events(flags) => events::execute(flags, access).await,
        ClientCommand::Job(command) => job::execute(command, access).await,
        ClientCommand::Node(command) => node::execute(command, access).await,
        ClientCommand::Pool(command) => pool::execute(command, access).await,
        ClientCommand::Token(command) => token::execute(command, access).await,
        ClientCommand::Backup(flags) => backup::back_up(flags, access).await,
        ClientCommand::Restore(flags) => backup::restore(flags).await,
        ClientCommand::Import(flags) => import::execute(flags),
        ClientCommand::Secret(command) => secret::execute(command, access).await,
        ClientCommand::Ui(flags) => ui::execute(flags, access).await,
        ClientCommand::Login(flags) => login::execute(flags, access).await,
    };
    exit.map(Into::into)
}
