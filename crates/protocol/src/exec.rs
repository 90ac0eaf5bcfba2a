//! A session of `muster exec`. The client and the agent each dial the server, which joins the two connections and reads
//! nothing of what they carry. Frames are those of [`crate::wire`].
//!
//! Neither end sends more bytes than the other has room for. So both always read, and a window's new size or the loss of
//! the other end never waits behind bytes that nobody takes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// In the header `Upgrade`.
pub const PROTOCOL: &str = "muster-exec/1";
pub const MAX_FRAME_BYTES: usize = 4 << 20;
pub const CHUNK_BYTES: usize = 32 << 10;
/// An end sends no further chunk while this many of its bytes have not been taken.
pub const WINDOW_BYTES: usize = 1 << 20;
/// How far past the window the output may go once the command has ended. Docker drops what is not read by then.
pub const LAST_BYTES: usize = 8 << 20;
pub const PING_INTERVAL: Duration = Duration::from_secs(5);
/// This much silence ends a session.
pub const SILENCE: Duration = Duration::from_secs(60);

/// The agent's half: `POST`, with `Upgrade:` [`PROTOCOL`].
pub fn agent_path(key: &str) -> String {
    format!("/agent/v1/exec/{key}")
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToCommand {
    /// The first message.
    Open(Open),
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    EndOfInput,
    Resize(Window),
    /// This many more bytes of output have been written.
    Taken(usize),
    Ping,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Open {
    /// Empty for a shell.
    pub command: Vec<String>,
    pub terminal: Option<Terminal>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// For `TERM`.
    pub name: String,
    pub window: Window,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromCommand {
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    /// This many more bytes of input have been passed on.
    Taken(usize),
    Ping,
    /// The last message, after which the client hangs up. A signal counts as 128 plus its number.
    Exited(u8),
    /// The last message of a session that has no exit code to give, with the cause.
    Cut(String),
}

pub const TASK_ENDED: &str = "the task has ended, and the session with it";
