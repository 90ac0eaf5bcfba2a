//! What an escort sends to its client, no faster than the client takes it.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use muster_protocol::exec::{CHUNK_BYTES, FromCommand, LAST_BYTES, WINDOW_BYTES};

pub struct Outlet {
    /// With the time of the last output.
    stream: Mutex<(UnixStream, Instant)>,
    room: Mutex<Room>,
    grown: Condvar,
}

struct Room {
    untaken: usize,
    /// The command has ended. No more room is made, so what outlives it cannot print on.
    is_last: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outlet {
    pub fn new(stream: UnixStream) -> Self {
        let room = Mutex::new(Room { untaken: 0, is_last: false });
        Self { stream: Mutex::new((stream, Instant::now())), room, grown: Condvar::new() }
    }

    pub fn send(&self, message: &FromCommand) -> io::Result<()> {
        let mut stream = lock(&self.stream);
        // After half a frame nothing else can follow, and this tells the reading thread.
        stream
            .0
            .write_all(&super::frame(message))
            .inspect_err(|_| drop(stream.0.shutdown(std::net::Shutdown::Both)))?;
        if matches!(message, FromCommand::Stdout(_) | FromCommand::Stderr(_)) {
            stream.1 = Instant::now();
        }
        Ok(())
    }

    /// Waits for room. If the client has gone, the bytes go nowhere.
    pub fn print(&self, stream: fn(Vec<u8>) -> FromCommand, bytes: &[u8]) {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let is_full = |room: &mut Room| room.untaken >= WINDOW_BYTES + if room.is_last { LAST_BYTES } else { 0 };
            self.grown.wait_while(lock(&self.room), is_full).unwrap_or_else(PoisonError::into_inner).untaken +=
                chunk.len();
            let _ = self.send(&stream(chunk.to_vec()));
        }
    }

    /// A terminal ends with an error, once nobody has it open.
    pub fn print_all(&self, stream: fn(Vec<u8>) -> FromCommand, mut source: impl Read) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match source.read(&mut buffer) {
                Ok(count @ 1..) => self.print(stream, &buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    }

    pub fn taken(&self, bytes: usize) {
        let mut room = lock(&self.room);
        if !room.is_last {
            room.untaken = room.untaken.saturating_sub(bytes);
            self.grown.notify_all();
        }
    }

    pub fn make_room_for_the_last(&self) {
        lock(&self.room).is_last = true;
        self.grown.notify_all();
    }

    /// A write that is under way is waited for.
    pub fn quiet_for(&self) -> Duration {
        lock(&self.stream).1.elapsed()
    }
}
