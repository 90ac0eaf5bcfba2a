//! Copies a container's output to the minder's own, which are the keeper's pipes.

use std::{
    io,
    net::Shutdown,
    os::{fd::BorrowedFd, unix::net::UnixStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use muster_docker::Frames;
use rustix::{io::Errno, stdio};

/// Docker ends the stream with the container, unless it was attached to as it ended.
const SILENT_SECONDS: u32 = 10;
const KEPT_BYTES: usize = 8 << 10;

pub struct Relay {
    thread: JoinHandle<Vec<u8>>,
    is_over: Arc<AtomicBool>,
    socket: UnixStream,
}

impl Relay {
    pub fn start(mut frames: Frames) -> io::Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let (seen, socket) = (is_over.clone(), frames.socket()?);
        let thread = thread::Builder::new().spawn(move || {
            let (mut beginning, mut silence) = (Vec::new(), 0);
            while silence < SILENT_SECONDS {
                let outcome = frames.read(|is_error, bytes| {
                    write_all(if is_error { stdio::stderr() } else { stdio::stdout() }, bytes);
                    beginning.extend(&bytes[..bytes.len().min(KEPT_BYTES - beginning.len())]);
                });
                match outcome.map_err(|error| error.kind()) {
                    Ok(true) | Err(io::ErrorKind::Interrupted) => silence = 0,
                    Err(io::ErrorKind::WouldBlock) => silence += u32::from(seen.load(Ordering::Relaxed)),
                    Ok(false) | Err(_) => break,
                }
            }
            beginning
        })?;
        Ok(Self { thread, is_over, socket })
    }

    /// Passes on only what has arrived, as the container may print on.
    pub fn cut(self) {
        let _ = self.socket.shutdown(Shutdown::Read);
        self.finish();
    }

    /// Waits for the last byte, and gives the first ones.
    pub fn finish(self) -> Vec<u8> {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.join().unwrap_or_default()
    }
}

/// Not through `io::stdout`, which holds back an unfinished line. It fails only once the keeper is gone.
fn write_all(pipe: BorrowedFd, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match rustix::io::write(pipe, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

/// Adds a line of Muster's own to the task's standard error.
pub fn remark(remark: &str) {
    write_all(stdio::stderr(), format!("[muster: {remark}]\n").as_bytes());
}

/// Docker's init is what starts the program. If it cannot, its complaint is all the output that there is.
pub fn start_failure(output: &[u8], program: &str) -> Option<String> {
    let (_, complaint) = str::from_utf8(output).ok()?.strip_prefix("[FATAL tini (")?.split_once(")] exec ")?;
    let cause = complaint.strip_prefix(program)?.strip_prefix(" failed: ")?.trim_end();
    Some(match cause {
        "No such file or directory" => format!("program {program:?}, or its interpreter, was not found in the image"),
        "Permission denied" => format!("program {program:?} is not executable: permission denied"),
        _ => format!("program {program:?} cannot be run in the image: {cause}"),
    })
}
