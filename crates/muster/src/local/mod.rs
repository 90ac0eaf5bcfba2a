//! The local cluster: one background process with a server and an agent, which the first client starts.
//!
//! Locks say what is true, because they end with their holder; the other files may be stale.

pub mod descriptors;
mod lease;
pub mod serve;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

pub use lease::Lease;
use muster_client::target::{Target, TargetError, read_token};
use muster_trust::Token;

/// Shared by every client for as long as it runs. The cluster takes it alone before it leaves for idleness.
const CLIENTS_LOCK: &str = "clients.lock";
/// Held by the one client that starts the cluster.
const START_LOCK: &str = "start.lock";
/// Held by the cluster.
const ALIVE_LOCK: &str = "alive.lock";

struct Folder(PathBuf);

impl Folder {
    /// Written once the cluster can run a task.
    fn address(&self) -> PathBuf {
        self.0.join("address")
    }

    /// Outlasts the process.
    fn last_listen(&self) -> PathBuf {
        self.0.join("listen")
    }

    fn pid(&self) -> PathBuf {
        self.0.join("pid")
    }

    fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    fn server(&self) -> PathBuf {
        self.0.join("server")
    }

    fn forget_address(&self) {
        // Neither need exist.
        let _ = (fs::remove_file(self.address()), fs::remove_file(self.pid()));
    }

    fn target(&self, address: String) -> Result<Target, TargetError> {
        Ok(Target { servers: vec![address.trim().to_owned()], token: self.token("admin.token")? })
    }

    fn token(&self, name: &str) -> Result<Token, TargetError> {
        let path = self.server().join(name);
        read_token(&path.display().to_string(), File::open(&path))
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::options().create(true).read(true).append(true).mode(0o600).open(self.0.join(name))
    }

    /// `None` if another process is in the way. The lock lasts as long as the file is open.
    fn try_lock(&self, name: &str, how: fn(&File) -> Result<(), TryLockError>) -> io::Result<Option<File>> {
        let file = self.open(name)?;
        match how(&file) {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
