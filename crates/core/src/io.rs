//! What goes into the core, and what comes out.

use std::sync::Arc;

use muster_model::{
    AssignmentId, JobId, JobSpec, PoolSpec, Size, Span, Uptime, WallTime,
    checkpoints::Proposal,
    early_stopping::Reading,
    records::{Digest, StoredJob},
    scaling::{CallError, ClusterTag, Machine, ProviderSpec, Sighting},
};
use muster_protocol::link::{ToAgent, ToServer};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub lost_after: Span,
    pub output_limit: Size,
    pub tag: ClusterTag,
    /// It is the local cluster, which `muster agent` does not find.
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub uptime: Uptime,
    /// Only labels records.
    pub wall: WallTime,
}

/// One connection of an agent. The shell numbers them in rising order *before* it lets the agent speak, so a hello
/// that was delayed on an old connection always carries a lower number than the agent's present one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// Pairs a reply with its request. The shell numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub enum Input {
    /// Due every [`crate::Core::tick_interval`]. It must take the same way to the core as the agents' messages, so
    /// that whatever stalls those stalls the clock of silence too.
    Tick,
    /// The batch from [`crate::Core::poll_commit`] is durable.
    Committed,
    LinkOpened {
        link: LinkId,
        /// The hash of the agent's credential.
        credential: Digest,
        invitation: Invitation,
    },
    Message(LinkId, ToServer),
    LinkClosed(LinkId, String),
    /// The one answer to an [`Effect::Call`]. A launch or a terminate lists nothing.
    Called(CallId, Result<Vec<Sighting>, CallError>),
    /// A machine's start-up script, which showed that machine's token, could not start the agent.
    BootFailed {
        machine: String,
        cause: String,
    },
    Request {
        id: RequestId,
        /// The name of the caller's token. The shell has checked its role.
        by: String,
        request: Request,
    },
}

/// The token that an agent showed besides its credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invitation {
    None,
    /// One with a role that may join.
    Open,
    /// That of the machine whose name the hello gives. The core lets it join once.
    Machine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// The core bounds how many are under way.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub pool: String,
    pub provider: Arc<ProviderSpec>,
    pub verb: Verb,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Launch(Machine),
    /// With the machines that the server knows in the pool.
    List(Vec<Machine>),
    Terminate(Machine),
}

#[derive(Clone, Debug)]
pub enum Request {
    Submit {
        spec: Arc<JobSpec>,
        request_key: Option<Digest>,
    },
    Cancel(JobId),
    Hold(JobId),
    Resume(JobId),
    /// The job with its failed and canceled tasks, read from the store in one transaction.
    Retry(Box<StoredJob>),
    Delete(JobId),
    /// The shell has checked that the caller is the assignment's node, and that the archive is durable.
    Checkpoint(AssignmentId, Proposal),
    /// Why the attempt's checkpoint is not being saved.
    CheckpointTrouble(AssignmentId, String),
    /// Has the node of a running task dial for a session of `muster exec`, with this key.
    Exec {
        job: JobId,
        task: Option<muster_model::TaskIndex>,
        key: String,
    },
    /// What a trial has reported, in order. It may repeat earlier readings.
    Judge(AssignmentId, Vec<Reading>),
    DrainNode(String),
    ResumeNode(String),
    RemoveNode(String),
    /// Removes it without waiting for its tasks to stop.
    ExpelNode(String),
    /// The secret of this name is about to be deleted.
    HoldForSecret(String),
    ApplyPool(PoolSpec),
    DeletePool(String),
}

impl Request {
    /// Its events then have the caller as their author. The others are made for a node.
    pub(crate) fn is_a_persons(&self) -> bool {
        !matches!(self, Self::Checkpoint(..) | Self::CheckpointTrouble(..) | Self::Judge(..))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Send(LinkId, ToAgent),
    /// After sending what came before.
    Close(LinkId),
    Reply(RequestId, Result<Reply, Rejection>),
    /// Ends in [`Input::Called`] within the provider's timeout, whatever the provider does.
    Call(CallId, Call),
    /// A line for the server's log, about something that is no event.
    Log(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Submitted(JobId),
    /// The request key had been used for this job.
    AlreadySubmitted(JobId),
}

/// Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// Read the job again, and repeat the request.
    #[error("the job changed while it was being read")]
    Stale,
}

/// Whose output a node is shipping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shipment {
    /// Store it with this job.
    Wanted(JobId, AssignmentId),
    /// The assignment is closed, is another node's, or its job was deleted.
    Unwanted,
    UnknownCredential,
}
