//! What a keeper saw of one attempt. The server judges it.

use serde::{Deserialize, Serialize};

use crate::{Size, Stream, checkpoints::Leftover, data::Parcel};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub end: End,
    pub usage: Usage,
    pub output: Output,
    /// What the agent's checks found after a failure. A keeper fills it only for a container's volume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    /// The success counts only once the agent has stored this. It does not reach the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parcel: Option<Box<Parcel>>,
    /// The result waits until the agent has seen to this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Leftover>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// A check of the node failed.
    Check(String),
    /// One of the job's own paths is missing, which may be a typo.
    Path(String),
    /// One of them is on a file system that has died or hangs, which is no job's mistake.
    Mount(String),
    /// One of the task's GPUs reported a hardware error.
    Gpu(String),
}

impl From<End> for Exit {
    fn from(end: End) -> Self {
        Self { end, usage: Usage::default(), output: Output::default(), finding: None, parcel: None, checkpoint: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// The task ended by itself.
    Finished(Status),
    TimedOut(Status),
    OutOfMemory(Status),
    /// The agent asked for the stop while the task's first process still ran.
    Stopped(Status),
    /// The job's own mistake, such as a missing program or `workdir`.
    CannotStart(String),
    /// No registry has the job's image.
    NoImage(String),
    /// The task succeeded, but its outputs were refused.
    NotStored(String),
    /// The node's trouble, such as a full disk.
    NodeFault(String),
    /// The keeper was killed, and the task's tree has been ended.
    KeeperDied,
}

impl End {
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Finished(status) | Self::TimedOut(status) | Self::OutOfMemory(status) | Self::Stopped(status) => {
                Some(*status)
            }
            Self::CannotStart(_) | Self::NoImage(_) | Self::NotStored(_) | Self::NodeFault(_) | Self::KeeperDied => {
                None
            }
        }
    }
}

/// How the task's first process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Code(u8),
    Signal(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub elapsed_us: u64,
    pub cpu_us: u64,
    pub peak_memory: Size,
}

impl Usage {
    /// False for a container that ended before the first look at it. Then only its wall time is known.
    pub fn is_whole(&self) -> bool {
        self.peak_memory.0 > 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    /// All of it, within [`crate::limits::INLINE_OUTPUT`].
    Inline {
        #[serde(with = "serde_bytes")]
        stdout: Vec<u8>,
        #[serde(with = "serde_bytes")]
        stderr: Vec<u8>,
    },
    /// In files on the node, which reach the server before the result does.
    Spooled(StreamSizes),
}

impl Default for Output {
    fn default() -> Self {
        Self::Inline { stdout: Vec::new(), stderr: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamSizes {
    pub stdout: u64,
    pub stderr: u64,
    pub outputs: u64,
    #[serde(default)]
    pub metrics: u64,
}

impl StreamSizes {
    pub fn of(&self, stream: Stream) -> u64 {
        match stream {
            Stream::Stdout => self.stdout,
            Stream::Stderr => self.stderr,
            Stream::Outputs => self.outputs,
            Stream::Metrics => self.metrics,
        }
    }

    pub fn total(&self) -> u64 {
        self.stdout + self.stderr + self.outputs + self.metrics
    }
}
