//! Reads a process's pipe, which something that it left behind may hold open for ever.

use std::{
    io::Read,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub const CHUNK_BYTES: usize = 64 << 10;
/// For a `tee` that is a little behind its script.
const LINGER: Duration = Duration::from_secs(1);

/// Waits a tenth of a second at most.
pub fn is_readable(source: &impl AsFd) -> bool {
    let limit = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&limit)).is_ok_and(|ready| ready > 0)
}

/// Until the pipe's end, or until `is_over` has held for a moment and what was written by then is read.
pub fn run(mut pipe: impl Read + AsFd, is_over: impl Fn() -> bool, mut deliver: impl FnMut(&[u8])) {
    let (mut chunk, mut over_since) = (vec![0; CHUNK_BYTES], None::<Instant>);
    while over_since.is_none_or(|since| since.elapsed() < LINGER) {
        if is_readable(&pipe) {
            match pipe.read(&mut chunk) {
                Ok(0) | Err(_) => return,
                Ok(count) => deliver(&chunk[..count]),
            }
        }
        over_since = is_over().then(|| over_since.unwrap_or_else(Instant::now));
    }
    let mut rest = vec![0; rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize];
    if pipe.read_exact(&mut rest).is_ok() {
        deliver(&rest);
    }
}
