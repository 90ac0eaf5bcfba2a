//! A task in a container. The keeper starts a *minder* in the place of the task's program: a process that makes the
//! blocking calls to Docker, and writes the container's output to the keeper's pipes. So a daemon or a volume that hangs
//! never holds up the keeper, and a container's output takes the same way as any other.

mod folders;
mod gpus;
pub mod leftovers;
mod minder;
mod plan;
mod relay;
mod remounts;
mod watch;

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode},
    time::Duration,
};

use muster_model::exit::{End, Exit};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use self::plan::Plan;
use crate::{capture::Pipe, layout::Slot, messages, processes};

const MINDER_FLAG: &str = "--container";
const GRAFT_FLAG: &str = "--remount";
const HANDOVER_DEADLINE: Duration = Duration::from_secs(60);

/// Both ends are one build, so these need no version.
#[derive(Serialize, Deserialize)]
enum ToMinder {
    Run(Box<Plan>),
    Stop,
}

#[derive(Serialize, Deserialize)]
enum FromMinder {
    Started,
    /// The container has been removed, unless its slot is still marked in [`leftovers`].
    Ended(Box<Exit>),
}

/// Runs the helper that this argument of `muster keeper` names, if it names one.
pub(crate) fn helper(argument: &str) -> Option<ExitCode> {
    let outcome = match argument {
        MINDER_FLAG => minder::main(),
        GRAFT_FLAG => remounts::graft_main(),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn helper_command(flag: &str) -> Command {
    let mut command = processes::this_build("keeper");
    command.arg(flag);
    command
}

/// The keeper's end of the line to a minder.
pub(crate) struct Container {
    slot: Slot,
    socket: Option<UnixStream>,
    received: Vec<u8>,
    has_started: bool,
    result: Option<Exit>,
}

impl Container {
    /// Gives the minder's pid, for the keeper to reap.
    pub fn start(plan: Plan, slot: &Slot, mark: (&str, &str), pipes: &[Pipe; 2]) -> io::Result<(Self, Pid)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(HANDOVER_DEADLINE))?;
        let [stdout, stderr] = pipes.each_ref().map(|pipe| pipe.writer().try_clone_to_owned());
        let minder = (helper_command(MINDER_FLAG).env(mark.0, mark.1).process_group(0))
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout?)
            .stderr(stderr?)
            .spawn()?;
        let mut container =
            Self { slot: slot.clone(), socket: Some(socket), received: Vec::new(), has_started: false, result: None };
        container.send(&ToMinder::Run(Box::new(plan)));
        container.socket = container.socket.filter(|socket| socket.set_nonblocking(true).is_ok());
        Ok((container, Pid::from_child(&minder)))
    }

    /// A minder that has lost its line removes its container and ends.
    fn send(&mut self, order: &ToMinder) {
        let mut bytes = Vec::new();
        messages::encode(order, &mut bytes);
        self.socket.take_if(|socket| socket.write_all(&bytes).is_err_and(|it| it.kind() != io::ErrorKind::BrokenPipe));
    }

    pub fn stop(&mut self) {
        self.send(&ToMinder::Stop);
    }

    pub fn line(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    pub fn listen(&mut self) {
        let is_over = |outcome: io::Result<usize>| !outcome.is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        self.socket.take_if(|socket| is_over(socket.read_to_end(&mut self.received)));
        for report in messages::decode(&mut self.received) {
            match report {
                FromMinder::Started => self.has_started = true,
                FromMinder::Ended(exit) => self.result = Some(*exit),
            }
        }
    }

    pub fn take_start(&mut self) -> bool {
        std::mem::take(&mut self.has_started)
    }

    pub fn has_ended(&self) -> bool {
        self.result.is_some()
    }

    /// For when the minder is gone. One that was killed costs what a killed keeper does.
    pub fn finish(&mut self) -> Exit {
        self.listen();
        self.result.take().unwrap_or_else(|| {
            // If this fails the slot stays marked, and the agent sees to it.
            let _ = leftovers::clear(&self.slot);
            End::KeeperDied.into()
        })
    }

    pub fn may_survive(&self) -> bool {
        leftovers::is_marked(&self.slot)
    }
}
