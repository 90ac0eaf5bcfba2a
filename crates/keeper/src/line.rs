//! The keeper's connection to an agent. It never blocks, so a frozen agent delays no task and no time limit.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
};

use rustix::event::{PollFd, PollFlags};

use crate::messages::{self, FromKeeper, ToKeeper};

pub struct Line {
    socket: UnixStream,
    received: Vec<u8>,
    /// Bounded by the orders: each causes two messages at most, and progress is sent only while this is empty.
    unsent: Vec<u8>,
}

impl Line {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, received: Vec::new(), unsent: Vec::new() })
    }

    pub fn watch(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, if self.is_clear() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT })
    }

    pub fn is_clear(&self) -> bool {
        self.unsent.is_empty()
    }

    /// `None` once the agent is gone.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Option<Vec<ToKeeper>> {
        match self.socket.read(buffer) {
            Ok(count @ 1..) => self.received.extend(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return None,
        }
        Some(messages::decode(&mut self.received))
    }

    pub fn send(&mut self, message: &FromKeeper) {
        messages::encode(message, &mut self.unsent);
        self.flush();
    }

    pub fn flush(&mut self) {
        if self.is_clear() {
            return;
        }
        match self.socket.write(&self.unsent) {
            Ok(count) => drop(self.unsent.drain(..count)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The agent must not miss a message and go on listening. After this it turns to the journal.
            Err(_) => {
                self.unsent.clear();
                let _ = self.socket.shutdown(std::net::Shutdown::Both);
            }
        }
    }
}
