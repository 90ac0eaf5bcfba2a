//! Exit codes, and the one line that a failed command prints.

use std::{fmt::Display, io, process::ExitCode};

use muster_client::{Error, HomeError, pack::PackError, target::TargetError, unpack::UnpackError};
use muster_model::{JobState, each::EachError, job_file::JobFileError, names::BadName};
use muster_protocol::api::ProblemKind;

use crate::terminal;

pub type Result<T = Exit> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    JobFailed = 1,
    Usage = 2,
    Held = 3,
    NoServer = 4,
    TimedOut = 124,
    /// A session of `exec` ended without an exit code of its command.
    Cut = 125,
    Interrupted = 130,
    /// `run` or `exec` lost its reader before the result was known.
    Unheard = 141,
}

impl Exit {
    /// `None` while the job is worth waiting for.
    pub fn of(state: JobState) -> Option<Self> {
        match state {
            JobState::Succeeded => Some(Self::Success),
            JobState::Failed | JobState::Canceled => Some(Self::JobFailed),
            JobState::Held => Some(Self::Held),
            JobState::Pending | JobState::Running | JobState::Paused => None,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
pub enum Failure {
    Said(Exit, String),
    /// The reader has seen enough.
    ClosedPipe,
}

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self::Said(Exit::Usage, message.to_string())
    }

    pub fn no_server(message: impl Display) -> Self {
        Self::Said(Exit::NoServer, message.to_string())
    }

    pub fn writing(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::usage(format!("cannot write the output: {error}")),
        }
    }

    pub fn report(self) -> Exit {
        match self {
            Self::Said(exit, message) => {
                terminal::note(message);
                exit
            }
            Self::ClosedPipe => Exit::Success,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ProblemKind::{Conflict, Invalid, NotFound, TooLarge};
        let advised = |advice| Self::no_server(format!("{error}; {advice}"));
        match &error {
            Error::Unreachable { .. } => advised("check the address, and that `muster server` runs there"),
            Error::Standby { .. } => advised("give every server's address, with commas, and check their database"),
            Error::Broken { .. } => advised("try again"),
            Error::Untrusted { .. } => advised("check the address and the token"),
            Error::Garbled { .. } => advised("check that the server and this command are of the same release"),
            Error::Spool(_) => Self::usage(format!("{error}; set TMPDIR to a folder with room")),
            Error::Refused(problem) => match problem.error {
                Invalid | NotFound | Conflict | TooLarge => Self::usage(error),
                _ => Self::no_server(error),
            },
        }
    }
}

impl From<TargetError> for Failure {
    fn from(error: TargetError) -> Self {
        match error {
            // A script should not have to care whether we or the server saw that the token is wrong.
            TargetError::Token { .. } => Self::no_server(error),
            _ => Self::usage(error),
        }
    }
}

macro_rules! bad_input {
    ($($error:ty),+) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::usage(error)
            }
        }
    )+};
}

bad_input!(BadName, EachError, HomeError, JobFileError, PackError, UnpackError);
