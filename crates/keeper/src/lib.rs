//! The parent process of one task at a time. It outlives the agent, and owns the task's tree, output, time limit and
//! exit record.
//!
//! The public modules are what the agent needs to start a keeper, to speak to it, and to clear up after it.

mod attempt;
mod bench;
mod capture;
pub mod cgroups;
pub mod checkpoints;
mod container;
mod emptiness;
mod environment;
mod gang;
mod gauge;
mod inputs;
pub mod journal;
pub mod layout;
pub mod lent;
mod line;
mod memory;
pub mod messages;
mod metrics;
mod mounts;
pub mod open_files;
mod outputs;
pub mod processes;
mod program;
pub mod remains;
mod serve;
mod spool;
mod sys;
mod tree;
mod workdir;

use std::{
    io::{self, Write},
    process::ExitCode,
};

pub use container::leftovers;
pub use environment::{EXEC_VARIABLE, MACHINE_VARIABLE, holds_token};
pub use workdir::{ABANDONED, remove_tree};

/// `muster keeper SLOT`, with the slot's listening socket as standard input. Call it before any thread is started.
pub fn main() -> ExitCode {
    if let Some(code) = std::env::args_os().nth(2).and_then(|argument| container::helper(argument.to_str()?)) {
        return code;
    }
    let slot = std::env::args_os().nth(2).and_then(|path| layout::Slot::at(path.into()));
    let (cause, code) = match slot.map(serve::run) {
        Some(Ok(cause)) => (cause.to_string(), ExitCode::SUCCESS),
        Some(Err(error)) => (error.to_string(), ExitCode::FAILURE),
        None => ("`muster keeper` is for the agent to start; run `muster agent`".to_owned(), ExitCode::from(2)),
    };
    // Standard error is the slot's log, which the agent quotes. On a full disk there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{cause}");
    code
}
