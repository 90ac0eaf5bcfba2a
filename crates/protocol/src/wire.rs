//! How an agent reaches the server: the routes under `/agent/`, and the framing of the link.
//!
//! Every request carries `Authorization: Bearer CREDENTIAL`, where the credential is a secret that the agent made.
//! The link has a connection of its own, so heartbeats never wait behind output or files.

use muster_model::{AssignmentId, FileId, Stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// `GET`, with `Upgrade:` [`LINK_PROTOCOL`] and the agent's token in [`JOIN_TOKEN_HEADER`]. After the `101`, both
/// sides send frames: a big-endian `u32` length, then one message as MessagePack with named fields.
pub const LINK_PATH: &str = "/agent/v1/link";
/// Carries the protocol's version. Within a version, fields and messages are only added.
pub const LINK_PROTOCOL: &str = "muster-link/1";
pub const JOIN_TOKEN_HEADER: &str = "muster-join-token";
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Far deeper than any message. The library's own limit lets a field that is skipped overflow the stack.
const DEEPEST: usize = 32;

/// Those of a request for [`LINK_PATH`], beside the credential.
pub fn link_headers(token: &str) -> [(&'static str, &str); 3] {
    [("connection", "upgrade"), ("upgrade", LINK_PROTOCOL), (JOIN_TOKEN_HEADER, token)]
}

/// `POST` whole lines of the agent's own log.
pub const AGENT_LOG_PATH: &str = "/agent/v1/log";

/// `POST` at most [`MAX_CHUNK_BYTES`] of a stream, from `offset`. The server keeps what continues its copy, makes it
/// durable, and answers with [`Stored`], so an empty body asks where to go on. `410` says that it wants no more.
pub fn output_path(assignment: AssignmentId, stream: Stream, offset: u64) -> String {
    format!("/agent/v1/output/{assignment}/{stream}?offset={offset}")
}

pub const MAX_CHUNK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub length: u64,
}

/// `GET` a job's `upload`.
pub fn upload_path(upload: &FileId) -> String {
    format!("/agent/v1/uploads/{upload}")
}

/// Appends one frame.
pub fn encode<T: Serialize>(message: &T, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    rmp_serde::encode::write_named(buffer, message).expect("a message can always be written to memory");
    let length = u32::try_from(buffer.len() - start - 4).expect("messages are far smaller than 4 GiB");
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Reads the body of one frame. The receiver logs and skips a message that it cannot read: it is from a newer release.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(body);
    reader.set_max_depth(DEEPEST);
    T::deserialize(&mut reader)
}
