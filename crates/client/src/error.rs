//! Why a request failed, sorted by what the caller does next.

use muster_protocol::api::{Problem, ProblemKind};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was not sent. `is_silent` if nothing refused the connection either: the server may only be busy.
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: String, is_silent: bool },
    /// The request was not carried out, and a takeover may be under way.
    #[error("{server} is a standby, and no server that leads was reached")]
    Standby { server: String },
    /// The request may have been carried out.
    #[error("lost the connection to {server}: {cause}")]
    Broken { server: String, cause: String },
    /// The token was not sent.
    #[error("cannot trust {server}: {cause}")]
    Untrusted { server: String, cause: String },
    #[error("{}", .0.message)]
    Refused(Problem),
    #[error("cannot read the answer of {server}: {cause}")]
    Garbled { server: String, cause: String },
    #[error("cannot write a temporary file: {0}")]
    Spool(std::io::Error),
}

impl Error {
    /// Whether the same request may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Standby { .. } | Self::Broken { .. })
            || self.refusal() == Some(ProblemKind::Unavailable)
    }

    pub fn refusal(&self) -> Option<ProblemKind> {
        match self {
            Self::Refused(problem) => Some(problem.error),
            _ => None,
        }
    }
}
