//! The soft limit on open files. Muster raises its own, and what it runs for a user gets back the one from before, since
//! `select` breaks above 1,024.

use std::{io, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The local cluster's server and agent are one process, and each raises it.
static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();

/// Gives the limit that this process began with.
pub fn raise() -> io::Result<Option<u64>> {
    let limit = getrlimit(Resource::Nofile);
    let original = *ORIGINAL.get_or_init(|| limit.current);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    Ok(original)
}

/// For a child of the process that called [`raise`].
pub fn restore(original: Option<u64>) -> io::Result<()> {
    if original.is_some() {
        setrlimit(Resource::Nofile, Rlimit { current: original, ..getrlimit(Resource::Nofile) })?;
    }
    Ok(())
}
