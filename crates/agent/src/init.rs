//! The agent as pid 1 of a container. Everything dies with that process, so it does as little as it can: it reaps,
//! passes signals on, and starts the real agent again. A detached agent has the same supervisor.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitCode, ExitStatus},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use muster_model::Platform;
use muster_protocol::boot;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, setsid, wait};
use signal_hook::{
    consts::{SIGCHLD, SIGINT, SIGTERM, SIGUSR1},
    iterator::Signals,
};

use crate::{detach, logging};

const RESTART_INTERVAL: Duration = Duration::from_secs(1);
/// An agent that is starting, or is started again, would miss a notice that came only once.
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
/// An agent that exits with an error this soon has met a mistake in its set-up, which a restart would not mend.
const FALSE_START: Duration = Duration::from_secs(5);

pub fn is_pid_1() -> bool {
    getpid().is_init()
}

/// There SIGTERM is the platform's notice. The server cuts the grace period short once the tasks have ended.
fn is_launched_pod() -> bool {
    is_pid_1() && std::env::var(boot::PLATFORM).is_ok_and(|word| word == Platform::Kubernetes.word())
}

/// For pid 1, and for the process that [`crate::detach`] starts.
pub fn main() -> ExitCode {
    // It fails for a process that leads a group, which has nothing to get away from.
    let _ = (!is_pid_1()).then(setsid);
    // So that whoever deletes the machine finds even the orphans that have cleared their environment.
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
    let _log = logging::init();
    supervise().unwrap_or_else(|error| {
        tracing::error!("exiting: cannot supervise the agent: {error}");
        ExitCode::FAILURE
    })
}

fn supervise() -> io::Result<ExitCode> {
    let mut caught = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGUSR1])?;
    let (sender, signals) = mpsc::sync_channel(16);
    thread::Builder::new().spawn(move || caught.forever().try_for_each(|signal| sender.send(signal)))?;

    let (mut agent, mut started, mut restarted) = (Some(spawn()?), Instant::now(), false);
    let mut exit_by: Option<Instant> = None;
    let mut notice_at: Option<Instant> = None;
    loop {
        let wake_at = exit_by.or(agent.is_none().then_some(started + RESTART_INTERVAL)).or(notice_at);
        let mut signal = signals.recv_timeout(wake_at.map_or(Duration::MAX, |at| at - Instant::now())).ok();
        if signal.take_if(|signal| *signal == SIGTERM && is_launched_pod()).is_some() {
            tracing::info!("the pod is being deleted; its tasks have until the end of its grace period");
            notice_at = Some(Instant::now().max(started + NOTICE_INTERVAL));
        }
        if notice_at.is_some_and(|at| at <= Instant::now()) {
            let _ = agent.map(|agent| kill_process(agent, Signal::USR1));
            notice_at = Some(Instant::now() + NOTICE_INTERVAL);
        }
        if let Some(signal) = signal.filter(|&signal| signal != SIGCHLD).and_then(Signal::from_named_raw) {
            // It may have died a moment ago.
            let _ = agent.map(|agent| kill_process(agent, signal));
            if signal != Signal::USR1 {
                exit_by.get_or_insert_with(|| Instant::now() + EXIT_PATIENCE);
            }
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if agent.take_if(|agent| *agent == pid).is_none() || exit_by.is_some() {
                continue;
            }
            let status = ExitStatus::from_raw(status.as_raw());
            if let (Some(code @ 1..), false, true) = (status.code(), restarted, started.elapsed() < FALSE_START) {
                return Ok(ExitCode::from(code as u8));
            }
            tracing::warn!("the agent ended with {status}; its tasks run on, and it is started again");
        }
        match exit_by {
            Some(deadline) if agent.is_none() || deadline <= Instant::now() => {
                if is_pid_1() {
                    tracing::info!("exiting: pid 1 was told to stop, which ends every task in this container");
                } else {
                    tracing::info!("exiting: the supervisor was told to stop; running tasks go on");
                }
                return Ok(ExitCode::SUCCESS);
            }
            None if agent.is_none() && started.elapsed() >= RESTART_INTERVAL => {
                (started, restarted) = (Instant::now(), true);
                agent = spawn().inspect_err(|error| tracing::warn!("cannot start the agent: {error}")).ok();
            }
            _ => {}
        }
    }
}

fn spawn() -> io::Result<Pid> {
    let mut arguments = std::env::args_os().filter(|word| word != detach::SUPERVISE);
    let child = Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).spawn()?;
    Ok(Pid::from_child(&child))
}
