//! Standard output and standard error, shared between task output, notes and the progress line.

pub mod bar;
pub mod explanation;
pub mod gpus;
mod json;
pub mod prompt;
mod reader;
mod table;
pub mod text;
pub mod usage;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub use json::{JsonArray, print_json, print_json_line};
use muster_model::Stream;
pub use reader::while_read;
pub use table::{Listing, Row, Table, cell, optional, print_fields, state};

use crate::failure::{Failure, Result};

const ERASE_LINE: &str = "\r\x1b[K";

pub static STDOUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
pub static STDERR_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stderr().is_terminal());
static PROGRESS_SHOWN: AtomicBool = AtomicBool::new(false);
/// What was last written where notes go did not end its line.
static MID_LINE: AtomicBool = AtomicBool::new(false);

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    write(Stream::Stdout, bytes.as_ref())
}

pub fn print_line(line: impl Display) -> Result<()> {
    print(text::clean(&line.to_string()) + "\n")
}

/// Unchanged, and at once.
pub fn write(stream: Stream, bytes: &[u8]) -> Result<()> {
    let Some(last) = bytes.last() else { return Ok(()) };
    if stream == Stream::Stderr || *STDOUT_IS_TERMINAL && *STDERR_IS_TERMINAL {
        MID_LINE.store(*last != b'\n', Relaxed);
    }
    erase_progress();
    match stream {
        Stream::Stderr => write_whole(io::stderr().lock(), bytes),
        _ => write_whole(io::stdout().lock(), bytes),
    }
    .map_err(Failure::writing)
}

/// A neighbour on the same pipe or terminal may have made it non-blocking.
fn write_whole(output: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    use rustix::{
        event::{PollFd, PollFlags, poll},
        io::Errno,
    };
    while !bytes.is_empty() {
        match rustix::io::write(&output, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&output, PollFlags::OUT)], None)),
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

pub fn note(message: impl Display) {
    say(format!("muster: {message}"));
}

/// A line of its own on standard error.
pub fn say(line: impl Display) {
    let start = if MID_LINE.load(Relaxed) { "\n" } else { "" };
    // If standard error is gone, there is nobody to tell.
    let _ = write(Stream::Stderr, format!("{start}{}\n", text::clean(&line.to_string())).as_bytes());
}

/// Whether a line that is drawn again and again belongs on this stream now.
pub fn can_redraw(output: impl IsTerminal) -> bool {
    output.is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
        && !muster_keeper::processes::is_in_background()
}

/// Never over a line that a task has begun.
fn draw_progress(line: &str) {
    if !MID_LINE.load(Relaxed) {
        PROGRESS_SHOWN.store(true, Relaxed);
        let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
    }
}

fn erase_progress() {
    if PROGRESS_SHOWN.swap(false, Relaxed) {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
    }
}

/// `None` for a pipe or a file, and for a terminal that does not know.
fn columns(output: impl AsFd) -> Option<u16> {
    rustix::termios::tcgetwinsize(output).ok().map(|size| size.ws_col).filter(|columns| *columns > 0)
}
