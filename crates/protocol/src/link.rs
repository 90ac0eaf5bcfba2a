//! The messages on an agent's link: one ordered stream, which may break at any point.
//!
//! Nothing is sent again on a link. After a break the next [`Hello`] says what the agent holds, and the server
//! derives the rest. Receiving a message twice does no harm.

use std::sync::Arc;

use muster_model::{
    AssignmentId, Gpu, GpuReading, JobId, Params, Place, Resources, RunSpec, Setup, Size, Span, TaskId,
    exit::Exit,
    gangs::Seat,
    records::{Health, Offer},
    secrets,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToServer {
    /// The first message.
    Hello(Box<Hello>),
    /// Left out while results flow and the server is heard.
    Heartbeat,
    /// Answers [`ToAgent::Ping`].
    Pong(Place),
    /// A task that ends quickly is reported by `Finished` alone.
    Started(AssignmentId),
    /// It has failed. The result follows once the checks have run and its output is shipped.
    Failing(AssignmentId),
    /// Its output is on the server. Sent again on every new link until it is acknowledged.
    Finished(AssignmentId, Exit),
    /// It has not started, and never will.
    Released(AssignmentId),
    /// Why it cannot start yet.
    Delayed(AssignmentId, String),
    /// Repeated for as long as an attempt has outputs to store.
    Claim(Claim),
    /// Sent at each change, and after the hello if the agent knows. Until then the node gets no work on this link.
    Health(Health),
    /// The machine is about to be taken away, and the agent stops its tasks. Sent again after each hello.
    Notice,
    /// Replaces those of the hello's offer.
    Gpus(Vec<Gpu>),
    GpuReadings(Vec<GpuReading>),
    /// Answers [`ToAgent::Farewell`].
    LogShipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub name: String,
    pub offer: Offer,
    pub place: Place,
    /// Random for each start of the agent.
    pub session: u64,
    /// Every assignment that may have started, and whose result has not been acknowledged.
    pub held: Vec<Held>,
    pub inventory: Inventory,
    /// The agent has a setup, and can work by it until its turn for a newer one.
    pub has_setup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub id: AssignmentId,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// On its way to a keeper.
    Starting,
    Running,
    /// The result follows. `success` is false where the agent cannot tell that it is one.
    Ended {
        success: bool,
    },
}

/// What it means that an assignment is missing from [`Hello::held`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inventory {
    /// It never started in this place.
    Complete,
    /// Some records could not be read: it may have started, but it does not run.
    Damaged,
    /// Nothing: a keeper or the disk has not answered. The agent dials again once it knows.
    Partial,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    Welcome(Welcome),
    /// The last message of its link.
    Refused(Refusal),
    /// Answers [`ToServer::Heartbeat`], also before the welcome.
    Heartbeat,
    /// An agent in this other place claims the node's name. The answer proves that both are alive at once.
    Ping(Place),
    /// Comes before the job's first order on this link.
    Job(JobId, Arc<RunSpec>),
    /// No more orders of this job come without a new [`ToAgent::Job`].
    JobOver(JobId),
    /// Ids rise along a link.
    Assign(Order),
    /// Release it, unless it has started.
    Recall(AssignmentId),
    /// Release it, or stop it if it has started.
    Stop(AssignmentId),
    /// Answers a [`Claim`] whose turn it is.
    Granted(Grant),
    /// Answers a [`Claim`] that will never be granted: store nothing more, and report the attempt as stopped.
    Denied(AssignmentId),
    /// The result is durable, and the node may forget it.
    Acknowledged(AssignmentId),
    /// The pool's setup, which is empty for a pool that has no file.
    Setup(Arc<Setup>),
    /// Run the preparation and the checks again, for this reason.
    Repair(String),
    /// An operator says that the withdrawn GPUs work again.
    TrustGpus,
    /// A client waits to run a command beside this attempt: dial [`crate::exec::agent_path`] with this key.
    Exec {
        id: AssignmentId,
        key: String,
    },
    /// The machine is about to be deleted, for this reason: ship the log.
    Farewell(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub id: AssignmentId,
    /// `None` asks only whether the outputs are still wanted.
    pub ask: Option<Ask>,
    /// Why the store has not taken them yet.
    pub hindrance: Option<String>,
}

/// Means something only to the agent, which gets it back with the grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub round: u32,
    pub at_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: AssignmentId,
    pub ask: Ask,
    /// For how long after the ask a write may begin.
    pub lease: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub heartbeat: Span,
    /// After this much silence the agent hangs up and dials again.
    pub deadline: Span,
    pub output_limit: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: AssignmentId,
    pub task: TaskId,
    pub attempt: u32,
    pub resources: Resources,
    /// The ids of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<Box<Seat>>,
    /// It has a checkpoint to start from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumes: bool,
    /// The job's, by name. The core leaves them empty, and the server's shell fills them in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<(String, secrets::Value)>,
    /// For `each`, the core leaves these empty, and the server's shell looks them up.
    /// An error fails the attempt with its text.
    pub params: Result<Params, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error(
        "the server does not know this node, and the token is not a valid join token: use the server's join.token, \
         or one from `muster token create NAME --role join`"
    )]
    NotInvited,
    #[error("another agent is running as node {0:?}, and answers; stop that one, or give this one another --name")]
    NameTaken(String),
    #[error("node {0:?} was removed from the cluster; to join as a new node, start the agent with an empty --data-dir")]
    Removed(String),
    #[error("{0}")]
    Other(String),
}
