//! What goes into the agent's core, and what comes out.

use std::sync::Arc;

use muster_model::{
    AssignmentId, Gpu, GpuReading, Place, PoolFile, Resources, Revision, RunSpec, Setup, Size, Step, Uptime,
    checkpoints::Leftover,
    data::Parcel,
    exit::{Exit, StreamSizes},
    records::Offer,
};
use muster_protocol::link::{Inventory, Order, ToAgent, ToServer};

use crate::Progress;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub offer: Offer,
    pub place: Place,
    /// Random for each start. It also seeds the jitter.
    pub session: u64,
    /// What [`Effect::Remember`] last stored, if that was in this boot.
    pub prepared: Option<Revision>,
}

/// One try to reach the server, and the link that it becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DialId(pub u64);

#[derive(Clone, Debug)]
pub enum Input {
    /// Due at [`crate::AgentCore::wake_at`].
    Tick,
    /// The shell has passed in an `Adopted` for all that it found so far. The agent dials only after the first of
    /// these. One that says `Partial` is followed by another once everything has answered.
    Surveyed(Inventory),
    /// An attempt that an earlier agent started. If it has ended, its `Exited` follows at once.
    Adopted {
        id: AssignmentId,
        resources: Resources,
        gpus: Vec<String>,
        ok_codes: Vec<u8>,
        /// [`RunSpec::host_paths`]
        paths: Vec<String>,
    },
    Connected(DialId),
    /// The dial failed, or the link broke.
    Disconnected(DialId, String),
    Message(DialId, ToAgent),
    /// The keeper has recorded the start. It may be left out for a task that has already ended.
    Started(AssignmentId),
    /// The start waits for something outside, such as a registry that is down.
    Delayed(AssignmentId, String),
    /// It is certain that the task was not spawned, and will not be.
    NeverStarted(AssignmentId),
    Exited(AssignmentId, Exit),
    /// Follows [`Effect::Stage`].
    Parcel(AssignmentId, Progress),
    /// Answers [`Effect::Save`]: the checkpoint is stored, or never will be.
    Saved(AssignmentId),
    /// Answers [`Effect::Ship`]: the server has all of the output, or wants none.
    Shipped(AssignmentId),
    /// The machine is about to be taken away. The text says how that is known.
    Notice(String),
    /// All that the node has, at each change.
    Gpus(Vec<Gpu>),
    /// A hardware error has spoiled what runs on the GPU with this id, which itself works on.
    GpuSpoiled(String, String),
    GpuReadings(Vec<GpuReading>),
    /// Answers [`Effect::ShipLog`].
    LogShipped,
    /// The error says in one line what failed and how, such as `check "data" failed: exit code 1: no such file`.
    ChoreDone(ChoreId, Result<(), String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChoreId(pub u64);

pub const MISSING: &str = ", so it is missing or mistyped";

/// One piece of a preparation, or one check. Several may be under way at once.
#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    Copy(PoolFile),
    Step(Step),
    /// One try at the image's registry, and one at each mirror.
    Pull {
        image: String,
        mirrors: Vec<String>,
    },
    Check(Step),
    /// The work disk is writable, and has space.
    Disk,
    /// Tasks can be run as the user of this name.
    User(String),
    /// The Docker daemon answers.
    Docker,
    /// Passes in what the GPUs have reported until now. Its result says nothing.
    Gpus,
    /// Each exists and responds. For one that does not exist, the error ends in [`MISSING`].
    Paths(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Several dials may be under way at once. Each ends in `Connected` or `Disconnected`, unless it is hung up.
    Dial(DialId),
    HangUp(DialId),
    Send(DialId, ToServer),
    /// The server has stored this agent's hello, so damaged records may be thrown away.
    Welcomed,
    /// Ends in `Exited` or `NeverStarted`.
    Start(Launch),
    Stop(AssignmentId),
    /// Store an ended attempt's last checkpoint. Its next attempt cannot start before.
    Save(AssignmentId, Leftover),
    /// Send the rest of an ended attempt's output, however long that takes.
    Ship(AssignmentId, StreamSizes),
    /// Bring the outputs as near to their place as can be done invisibly, and see what they would replace.
    Stage(AssignmentId, Parcel),
    /// Write them, each only in the place of what was seen. Begin no write at this time or later.
    Publish(AssignmentId, Uptime),
    /// Write no more, and remove what is still staged.
    Unstage(AssignmentId),
    /// Drop the attempt's record and files.
    Forget(AssignmentId),
    /// Ends in `ChoreDone` within a deadline, even if what it runs cannot be killed.
    Do(ChoreId, Chore),
    /// End it, if it can be ended. Its result no longer matters.
    Abandon(ChoreId),
    /// Store which preparation is complete in this boot, for the next agent. Nothing is stored of a failure.
    Remember(Option<Revision>),
    /// Forget the errors for which GPUs were withdrawn, and pass in the GPUs again.
    TrustGpus,
    /// Dial for a session of `muster exec` with this key, beside this attempt.
    Exec(AssignmentId, String),
    Log(Severity, String),
    /// Send what is left of the log at once.
    ShipLog,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub order: Order,
    pub run: Arc<RunSpec>,
    pub setup: Arc<Setup>,
    pub output_limit: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warning,
}
