//! A client's hold on the local cluster.

use std::{
    fmt::Display,
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use muster_client::{Home, private_folder, target::Target};
use muster_model::Span;

use super::{ALIVE_LOCK, CLIENTS_LOCK, Folder, START_LOCK};
use crate::{
    daemon::EXIT_PREFIX,
    failure::{Failure, Result},
};

const DEFAULT_IDLE: Span = Span::minutes(5);
const START_LIMIT: Span = Span::seconds(60);
const POLL: Duration = Duration::from_millis(3);

/// While it exists, the cluster does not leave for idleness.
pub struct Lease {
    folder: Folder,
    idle: Span,
    _shared: File,
}

impl Lease {
    pub async fn take(home: &Home) -> Result<Self> {
        let idle = match std::env::var("MUSTER_LOCAL_IDLE") {
            Ok(text) if !text.is_empty() => {
                text.parse().map_err(|error| Failure::usage(format!("MUSTER_LOCAL_IDLE: {error}")))?
            }
            _ => DEFAULT_IDLE,
        };
        let folder = Folder(home.local_cluster());
        let shared = async {
            private_folder(&folder.0)?;
            until(|| folder.try_lock(CLIENTS_LOCK, File::try_lock_shared)).await
        };
        let shared = shared.await.map_err(|error| {
            let path = folder.0.display();
            Failure::no_server(format!("cannot use {path}: {error}; set MUSTER_HOME to a folder that you can write"))
        })?;
        Ok(Self { folder, idle, _shared: shared })
    }

    /// Starts the cluster if it does not run.
    pub async fn target(&self) -> Result<Target> {
        let mut start = None;
        let address = until(|| self.advance(&mut start)).await;
        if let Some(Start { mut child, .. }) = start {
            // If it dies while this client lives, it must not linger as a zombie.
            std::thread::spawn(move || child.wait());
        }
        let address = address.map_err(|error| self.failure(format!("cannot start the local cluster: {error}")))?;
        self.folder.target(address).map_err(|error| self.failure(error))
    }

    pub fn failure(&self, cause: impl Display) -> Failure {
        Failure::no_server(format!("{cause}; see {}", self.folder.log().display()))
    }

    /// One step towards the address of a live cluster.
    fn advance(&self, start: &mut Option<Start>) -> io::Result<Option<String>> {
        // A start removes the old address first, so one that is read after the lock was seen is not stale.
        if self.is_alive()? {
            return Ok(fs::read_to_string(self.folder.address()).ok());
        }
        match start {
            Some(start) => match start.child.try_wait()? {
                Some(status) => Err(io::Error::other(self.last_words(start).unwrap_or_else(|| status.to_string()))),
                None => Ok(None),
            },
            None => {
                if let Some(lock) = self.folder.try_lock(START_LOCK, File::try_lock)?
                    && !self.is_alive()?
                {
                    *start = Some(self.spawn(lock)?);
                }
                Ok(None)
            }
        }
    }

    fn is_alive(&self) -> io::Result<bool> {
        Ok(self.folder.try_lock(ALIVE_LOCK, File::try_lock_shared)?.is_none())
    }

    fn spawn(&self, lock: File) -> io::Result<Start> {
        self.folder.forget_address();
        let log = self.folder.open("log")?;
        let log_offset = log.metadata()?.len();
        // An upgrade may have replaced the file that this process was started from.
        let program = std::env::current_exe().ok().filter(|path| path.exists());
        let child = Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()))
            .arg0("muster")
            .arg("local-cluster")
            .arg(&self.folder.0)
            .arg(self.idle.to_string())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()?;
        Ok(Start { child, log_offset, _lock: lock })
    }

    fn last_words(&self, start: &Start) -> Option<String> {
        let log = fs::read(self.folder.log()).ok()?;
        let log = String::from_utf8_lossy(log.get(start.log_offset as usize..)?);
        let cause = log.lines().rev().find_map(|line| Some(line.split_once(EXIT_PREFIX)?.1));
        cause.or(log.lines().last()).map(str::to_owned)
    }
}

struct Start {
    child: Child,
    log_offset: u64,
    _lock: File,
}

async fn until<T>(mut step: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match step()? {
            Some(found) => return Ok(found),
            None if began.elapsed() > Duration::from(START_LIMIT) => {
                return Err(io::Error::other(format!("it is not ready after {START_LIMIT}")));
            }
            None => tokio::time::sleep(POLL.max(began.elapsed() / 20)).await,
        }
    }
}
