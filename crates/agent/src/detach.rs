//! `muster agent --detach`: an agent in the background, under a supervisor, on a machine that offers no service manager.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use muster_keeper::processes::Process;

/// The flag that the supervisor gets in the place of [`DETACH`].
pub const SUPERVISE: &str = "--supervise";
/// In the data folder.
pub(crate) const LOG: &str = "agent.log";
const DETACH: &str = "--detach";
/// A mistake in the agent's set-up shows within this time.
const WATCHED_FOR: Duration = Duration::from_secs(1);
const START_DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// Says what it has done. It starts nothing if the data folder has such an agent already.
pub fn start(data_dir: &Path) -> Result<String> {
    let cannot_use = || format!("cannot use the data folder {}", data_dir.display());
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir).with_context(cannot_use)?;
    let open = |path: &Path| File::options().create(true).read(true).append(true).mode(0o600).open(path);
    let (lock, log_path) = (open(&data_dir.join("detached.lock")).with_context(cannot_use)?, data_dir.join(LOG));
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            return Ok(format!("the agent runs already; its log is {}", log_path.display()));
        }
        Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_use),
    }
    // There is none at the first start.
    let _ = fs::rename(&log_path, log_path.with_extension("old"));
    let log = open(&log_path).with_context(cannot_use)?;

    let arguments = env::args_os().skip(1).map(|word| if word == DETACH { SUPERVISE.into() } else { word });
    let mut command = Command::new(env::current_exe().context("cannot find this program")?);
    // As standard input, the lock is held for as long as the supervisor or its agent lives.
    command.args(arguments).stdin(lock).stdout(log.try_clone()?).stderr(log);
    let mut supervisor = command.spawn().context("cannot start the agent")?;

    let (pid, began) = (supervisor.id().cast_signed(), Instant::now());
    // Until it has its own session, it would die with whatever ran this command.
    while began.elapsed() < if Process::leads_a_session(pid) { WATCHED_FOR } else { START_DEADLINE } {
        if let Some(status) = supervisor.try_wait()? {
            let log = fs::read_to_string(&log_path).unwrap_or_default();
            bail!("the agent ended with {status}: {}", log.lines().next_back().unwrap_or("it logged nothing"));
        }
        thread::sleep(POLL);
    }
    Ok(format!("the agent runs under process {}; its log is {}", supervisor.id(), log_path.display()))
}
