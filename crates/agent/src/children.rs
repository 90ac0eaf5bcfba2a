//! How the agent starts a keeper, an errand, an escort or the GPU watcher.

use std::{env, process::Command};

use muster_keeper::{holds_token, processes};
use muster_protocol::boot;

/// `muster ROLE`, without the agent's token and the variables of its launch.
pub fn command(role: &str) -> Command {
    let mut command = processes::this_build(role);
    let tokens = env::vars_os().filter(|(name, value)| holds_token(name, value)).map(|(name, _)| name);
    for name in tokens.chain(boot::VARIABLES.map(Into::into)) {
        command.env_remove(name);
    }
    command
}
