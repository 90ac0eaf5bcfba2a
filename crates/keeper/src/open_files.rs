//! The soft limit on open files. Muster raises its own, and what it runs for a user gets back the one from before, since
//! `select` breaks above 1,024.

use std::{env, io, process::Command, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The local cluster's server and agent are one process, and each raises it.
static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();

/// Tells an agent the limit from before the server that started it raised its own.
pub(crate) const VARIABLE: &str = "MUSTER_OPEN_FILES";

/// Gives the limit from before any process of Muster's raised it.
pub fn raise() -> io::Result<Option<u64>> {
    let limit = getrlimit(Resource::Nofile);
    let original = *ORIGINAL.get_or_init(|| env::var(VARIABLE).ok().and_then(|it| it.parse().ok()).or(limit.current));
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    Ok(original.map(|soft| soft.min(limit.maximum.unwrap_or(soft))))
}

/// For an agent that this process starts. It is no flag, which an agent of an earlier release would refuse.
pub fn hand_down(command: &mut Command) {
    command.envs(ORIGINAL.get().copied().flatten().map(|limit| (VARIABLE, limit.to_string())));
}

/// For a child of the process that called [`raise`].
pub fn restore(original: Option<u64>) -> io::Result<()> {
    if original.is_some() {
        setrlimit(Resource::Nofile, Rlimit { current: original, ..getrlimit(Resource::Nofile) })?;
    }
    Ok(())
}
