//! What stands in for Slurm on the nodes. To the cluster, a batch script's job is an ordinary task or gang.
//!
//! The launcher is each task's program. On rank 0 it runs the script, with links named `srun` and `scontrol` to this
//! binary in its `PATH`. On every rank it starts what `srun` asks for, so all processes stay under their keepers.

mod allocation;
mod channel;
mod claims;
mod file_names;
mod flags;
pub mod launcher;
pub mod preview;
mod pump;
mod roll_call;
mod scontrol;
mod script;
mod srun;
mod steward;

use std::{
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
};

/// Runs `srun` or `scontrol`, if this process was started under such a name.
pub fn by_another_name() -> Option<ExitCode> {
    let program = PathBuf::from(std::env::args_os().next()?);
    let name = program.file_name()?.to_str()?;
    let arguments = std::env::args_os().skip(1);
    let result = match name {
        "srun" => srun::main(arguments.collect()),
        "scontrol" => scontrol::main(arguments.map(|word| word.to_string_lossy().into_owned()).collect()),
        _ => return None,
    };
    Some(exit(name, result))
}

fn exit(program: &str, result: anyhow::Result<u8>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        crate::terminal::note(format!("{program}: {error:#}"));
        1
    }))
}

/// As a shell gives it.
fn code_of(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}
