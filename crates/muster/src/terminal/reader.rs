//! A command that follows something may have nothing to print for hours, and so never learn that its pipe has closed.

use std::{io, thread};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, fstat},
    io::retry_on_intr,
};
use tokio::sync::oneshot;

use crate::failure::{Failure, Result};

/// Gives up on the work once standard output is a pipe without a reader.
pub async fn while_read(work: impl Future<Output = Result>) -> Result {
    let (closed, closing) = oneshot::channel();
    if fstat(io::stdout()).is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == FileType::Fifo) {
        // Without this thread, the next write finds out.
        let _ = thread::Builder::new().spawn(move || {
            // An error is reported unasked.
            if retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None)).is_ok() {
                let _ = closed.send(());
            }
        });
    }
    tokio::select! {
        biased;
        ended = work => ended,
        Ok(()) = closing => Err(Failure::ClosedPipe),
    }
}
