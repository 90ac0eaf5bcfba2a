//! Where tasks' bytes go.

use std::cell::{Cell, RefCell};

use muster_model::{Stream, TaskIndex};
use muster_protocol::api::Base64;
use serde::Serialize;

use crate::{
    failure::Result,
    terminal::{self, JsonArray},
};

const BUFFER_BYTES: usize = 64 << 10;

pub enum Output {
    /// Unchanged, each stream to its own.
    Bytes(Buffer),
    JsonArray(RefCell<JsonArray>),
    JsonLines,
}

/// Holds one stream at a time, so that the two keep their order.
pub struct Buffer {
    stream: Cell<Stream>,
    bytes: RefCell<Vec<u8>>,
    /// The last byte so far.
    last: Cell<Option<u8>>,
}

#[derive(Serialize)]
struct Piece<'a> {
    index: TaskIndex,
    attempt: u32,
    stream: Stream,
    #[serde(flatten)]
    content: Content<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content<'a> {
    Text(&'a str),
    Base64(Base64),
}

impl Output {
    pub fn bytes() -> Self {
        Self::Bytes(Buffer { stream: Cell::new(Stream::Stdout), bytes: RefCell::default(), last: Cell::new(None) })
    }

    pub fn write(&self, index: TaskIndex, attempt: u32, stream: Stream, bytes: &[u8]) -> Result<()> {
        let piece = || {
            let content = str::from_utf8(bytes).map_or_else(|_| Content::Base64(Base64(bytes.to_vec())), Content::Text);
            Piece { index, attempt, stream, content }
        };
        match self {
            _ if bytes.is_empty() => Ok(()),
            Self::Bytes(buffer) => buffer.push(stream, bytes),
            Self::JsonArray(array) => array.borrow_mut().extend(&[piece()]),
            Self::JsonLines => terminal::print_json_line(&piece()),
        }
    }

    /// Between two tasks. On a terminal, and only there, the next one starts on a new line.
    pub fn separate(&self) -> Result<()> {
        let Self::Bytes(buffer) = self else { return Ok(()) };
        let is_terminal = match buffer.stream.get() {
            Stream::Stderr => *terminal::STDERR_IS_TERMINAL,
            _ => *terminal::STDOUT_IS_TERMINAL,
        };
        if is_terminal && buffer.last.get().is_some_and(|last| last != b'\n') {
            buffer.push(buffer.stream.get(), b"\n")?;
        }
        Ok(())
    }

    pub fn has_begun(&self) -> bool {
        matches!(self, Self::Bytes(buffer) if buffer.last.get().is_some())
    }

    pub fn flush(&self) -> Result<()> {
        if let Self::Bytes(buffer) = self { buffer.flush() } else { Ok(()) }
    }

    pub fn finish(self) -> Result<()> {
        if let Self::JsonArray(array) = self { array.into_inner().finish() } else { self.flush() }
    }
}

impl Buffer {
    fn push(&self, stream: Stream, bytes: &[u8]) -> Result<()> {
        if stream != self.stream.get() || self.bytes.borrow().len() >= BUFFER_BYTES {
            self.flush()?;
        }
        self.stream.set(stream);
        self.last.set(bytes.last().copied());
        self.bytes.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        terminal::write(self.stream.get(), &self.bytes.take())
    }
}
