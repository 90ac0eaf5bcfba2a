//! What an agent and a keeper say to each other, in the same frames as on the link.
//!
//! An agent gives work only to keepers that it started. So across releases only `Stop`, `Forget`, `Describe` and the
//! keeper's messages must stay readable: within a version they are only added to, and an unknown message is skipped.

use std::{ffi::CString, sync::Arc};

use muster_docker::Image;
use muster_model::{
    AssignmentId, Params, Resources, RunSpec, Size, TaskId,
    exit::{Exit, StreamSizes},
    gangs::Seat,
    secrets,
};
use muster_protocol::wire;
pub use muster_protocol::wire::encode;
use muster_user::User;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::journal::Attempt;

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToKeeper {
    /// Holds for every `Start` until the next `Job`.
    Job(Arc<RunSpec>),
    Start(Start),
    Stop(AssignmentId),
    /// A line of Muster's own for the task's standard error.
    Remark(AssignmentId, String),
    Forget(Vec<AssignmentId>),
    /// Answered only while the attempt runs.
    Describe(AssignmentId),
}

/// It repeats the link's `Order`, so that a change to one protocol is none to the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub id: AssignmentId,
    pub task: TaskId,
    pub attempt: u32,
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<Box<Seat>>,
    /// The agent has put its checkpoint in the spool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumes: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<(String, secrets::Value)>,
    pub params: Result<Params, String>,
    pub output_limit: Size,
    /// The job's, as the agent found it on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromKeeper {
    /// The first message. Nothing that was sent on an earlier connection takes effect after it.
    Greeting {
        version: u32,
        attempts: Vec<Attempt>,
    },
    /// Left out for a task that ends at once.
    Started(AssignmentId),
    /// This much of a running attempt's output is in the spool.
    Spooled(AssignmentId, StreamSizes),
    Exited(AssignmentId, Exit),
    /// This order was not acted on, and left no record.
    Refused(AssignmentId, String),
    Described(AssignmentId, Surroundings),
}

/// What it takes to run a command beside a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Surroundings {
    /// Each variable is `NAME=VALUE`, and replaces an earlier one of its name.
    Process { folder: CString, environment: Vec<CString> },
    /// The same under a pool's `user`. An older agent skips it, and so runs nothing as root.
    ProcessOf { user: Arc<User>, folder: CString, environment: Vec<CString> },
    /// By its name.
    Container(String),
}

/// Takes the whole frames off the front of `buffer`.
pub fn decode<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> Vec<T> {
    let mut messages = Vec::new();
    let mut rest = &buffer[..];
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((body, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        messages.extend(wire::decode(body).ok());
        rest = after;
    }
    let used = buffer.len() - rest.len();
    buffer.drain(..used);
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_any_split_and_a_message_from_a_newer_release() {
        let sent = [ToKeeper::Stop(AssignmentId(7)), ToKeeper::Forget(vec![AssignmentId(5)])];
        let mut bytes = Vec::new();
        encode(&sent[0], &mut bytes);
        encode(&"checkpoint", &mut bytes);
        encode(&sent[1], &mut bytes);

        let mut buffer = Vec::new();
        let mut received: Vec<ToKeeper> = Vec::new();
        for byte in bytes {
            buffer.push(byte);
            received.extend(decode(&mut buffer));
        }
        assert_eq!(received, sent);
        assert!(buffer.is_empty());
    }
}
