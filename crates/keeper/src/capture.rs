//! An attempt's standard output and standard error, from the pipes to memory or the spool.

use std::{
    io, mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use muster_model::{
    AssignmentId, Size,
    exit::{Output, StreamSizes},
    limits::INLINE_OUTPUT,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    pipe::{PipeFlags, pipe_with},
};

use crate::{layout::Layout, spool::Spool};

/// Small output waits this long for the task to end, so that it can travel with the result.
const INLINE_WAIT: Duration = Duration::from_millis(500);
/// Enough to empty the largest pipe. It bounds the drain if a process outside the tree has been handed the pipe.
const DRAIN_READS: usize = 64;

pub struct Pipe {
    reader: OwnedFd,
    /// Held to the end, so that the task's exit wakes the keeper once, and not for a hang-up as well.
    writer: OwnedFd,
    nonblocking: bool,
}

impl Pipe {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        Ok(Self { reader, writer, nonblocking: false })
    }

    pub fn writer(&self) -> BorrowedFd<'_> {
        self.writer.as_fd()
    }

    fn read(&mut self, buffer: &mut [u8]) -> usize {
        // A task can open its own pipe through /proc and empty it first. Silent tasks are spared the call.
        self.nonblocking = self.nonblocking || rustix::io::ioctl_fionbio(&self.reader, true).is_ok();
        rustix::io::read(&self.reader, buffer).unwrap_or(0)
    }
}

pub struct Capture {
    id: AssignmentId,
    limit: Size,
    pipes: [Pipe; 2],
    inline: [Vec<u8>; 2],
    spill_at: Option<Instant>,
    spool: Option<Spool>,
    /// After a failed write the task runs on, and its output is thrown away.
    failure: Option<io::Error>,
}

impl Capture {
    pub fn new(id: AssignmentId, limit: Size, pipes: [Pipe; 2]) -> Self {
        Self { id, limit, pipes, inline: Default::default(), spill_at: None, spool: None, failure: None }
    }

    pub fn readers(&self) -> [BorrowedFd<'_>; 2] {
        self.pipes.each_ref().map(|pipe| pipe.reader.as_fd())
    }

    /// Reads once, so that a flood cannot keep the keeper from its other duties.
    pub fn read(&mut self, layout: &Layout, stream: usize, buffer: &mut [u8]) {
        let count = self.pipes[stream].read(buffer);
        self.take(layout, stream, &buffer[..count]);
    }

    /// Adds a line of Muster's own to standard error.
    pub fn remark(&mut self, layout: &Layout, remark: &str) {
        self.take(layout, 1, format!("[muster: {remark}]\n").as_bytes());
    }

    fn take(&mut self, layout: &Layout, stream: usize, bytes: &[u8]) {
        let total = self.inline[0].len() + self.inline[1].len() + bytes.len();
        if self.spool.is_none() && total as u64 <= INLINE_OUTPUT.min(self.limit).0 {
            self.inline[stream].extend(bytes);
            self.spill_at.get_or_insert_with(|| Instant::now() + INLINE_WAIT);
        } else {
            self.spill(layout);
            self.with_spool(|spool| spool.write(stream, bytes));
        }
    }

    fn with_spool(&mut self, write: impl FnOnce(&mut Spool) -> io::Result<()>) {
        if let (Some(spool), None) = (&mut self.spool, &self.failure) {
            self.failure = write(spool).err();
        }
    }

    pub fn spill_at(&self) -> Option<Instant> {
        self.spill_at
    }

    pub fn spill(&mut self, layout: &Layout) {
        if self.spool.is_none() {
            self.spill_at = None;
            self.spool = Some(Spool::new(layout, self.id, self.limit));
            let [stdout, stderr] = mem::take(&mut self.inline);
            self.with_spool(|spool| spool.write(0, &stdout).and_then(|()| spool.write(1, &stderr)));
        }
    }

    pub fn spooled(&self) -> StreamSizes {
        self.spool.as_ref().map(Spool::sizes).unwrap_or_default()
    }

    /// Reads what the tree left in the pipes.
    pub fn drain(&mut self, layout: &Layout, buffer: &mut [u8]) {
        for _ in 0..DRAIN_READS {
            let mut watched = self.readers().map(|reader| PollFd::from_borrowed_fd(reader, PollFlags::IN));
            if poll(&mut watched, Some(&Timespec::default())) == Ok(0) {
                return;
            }
            let ready = watched.map(|pipe| !pipe.revents().is_empty());
            (0..2).filter(|&stream| ready[stream]).for_each(|stream| self.read(layout, stream, buffer));
        }
    }

    /// `outputs` is the size of the attempt's archive, if it has one, and `metrics` that of its spooled metrics.
    pub fn finish(&mut self, layout: &Layout, outputs: u64, metrics: u64) -> (Output, Option<io::Error>) {
        if self.spool.is_none() && outputs == 0 && metrics == 0 {
            let [stdout, stderr] = mem::take(&mut self.inline);
            return (Output::Inline { stdout, stderr }, None);
        }
        self.spill(layout);
        self.with_spool(Spool::finish);
        (Output::Spooled(StreamSizes { outputs, metrics, ..self.spooled() }), self.failure.take())
    }
}
