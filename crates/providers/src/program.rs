//! Runs another program to its exit or to a deadline.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Seek, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use muster_keeper::{holds_token, processes::kill_with_helpers};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{MemfdFlags, memfd_create},
    io::ioctl_fionread,
    process::{Pid, Signal, kill_process_group},
};

use crate::quote;

const MOST_OUTPUT_MIB: usize = 16;
const KEPT_ERROR_BYTES: usize = 64 << 10;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const KILL_PATIENCE: Duration = Duration::from_millis(100);

pub struct Ran {
    pub end: End,
    pub stdout: Vec<u8>,
    /// Its end.
    pub stderr: Vec<u8>,
}

pub enum End {
    Exited(ExitStatus),
    TimedOut,
    Flooded,
}

impl Ran {
    pub fn code(&self) -> Option<i32> {
        if let End::Exited(status) = self.end { status.code() } else { None }
    }

    /// To follow the program's name.
    pub fn failure(&self) -> String {
        let how = match self.end {
            End::Exited(status) => match status.code() {
                Some(code) => format!("failed with exit code {code}"),
                None => format!("was killed by signal {}", status.signal().unwrap_or_default()),
            },
            End::TimedOut => "did not end within the provider's `timeout`".to_owned(),
            End::Flooded => format!("printed more than {MOST_OUTPUT_MIB} MiB"),
        };
        quote::with_last_lines(&how, &self.stderr)
    }
}

/// Unlike a pipe, it is whole even if the server dies while the program reads.
pub fn input(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("muster-input", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind().map(|()| file)
}

/// An error means that it did not start. What it leaves in the background when it exits lives on.
pub fn run(mut command: Command, input: File, deadline: Instant) -> io::Result<Ran> {
    for (name, _) in std::env::vars_os().filter(|(name, value)| holds_token(name, value)) {
        command.env_remove(name);
    }
    let ((stdout, out), (stderr, errors)) = (io::pipe()?, io::pipe()?);
    let mut child = command.process_group(0).stdin(input).stdout(out).stderr(errors).spawn()?;
    drop(command);

    let mut streams = [stdout, stderr].map(|pipe| Stream { pipe: Some(pipe), bytes: Vec::new() });
    let began = Instant::now();
    let end = loop {
        let status = child.try_wait().ok().flatten();
        streams.iter_mut().for_each(Stream::read);
        let [stdout, stderr] = &mut streams;
        stderr.bytes.drain(..stderr.bytes.len().saturating_sub(KEPT_ERROR_BYTES));
        match status {
            Some(status) => break End::Exited(status),
            None if stdout.bytes.len() > MOST_OUTPUT_MIB << 20 => break End::Flooded,
            None if deadline <= Instant::now() => break End::TimedOut,
            None => wait_for_any(&streams, (began.elapsed() / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE)),
        }
    };
    if !matches!(end, End::Exited(_)) {
        kill(child);
    }
    let [stdout, stderr] = streams.map(Stream::finish);
    Ok(Ran { end, stdout, stderr })
}

/// What has gone into a session of its own is spared, as it may be a machine with tasks on it.
fn kill(mut child: Child) {
    kill_with_helpers(child.id() as i32);
    // It is not reaped yet, so the group is still its own.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let give_up_at = Instant::now() + KILL_PATIENCE;
    while matches!(child.try_wait(), Ok(None)) {
        if give_up_at < Instant::now() {
            return reap_later(child);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn reap_later(mut child: Child) {
    // Without the thread there is one zombie more.
    let _ = thread::Builder::new().name("reaper".into()).stack_size(64 << 10).spawn(move || child.wait());
}

struct Stream {
    /// `None` once nothing can write to it any more.
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
}

impl Stream {
    /// Takes what has been written so far, and never waits for more.
    fn read(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let mut watched = [PollFd::new(pipe, PollFlags::IN)];
        let polled = poll(&mut watched, Some(&Timespec::default()));
        let is_over = polled.is_ok() && watched[0].revents().contains(PollFlags::HUP);
        let _ = pipe.take(ioctl_fionread(pipe).unwrap_or(0)).read_to_end(&mut self.bytes);
        if is_over {
            self.pipe = None;
        }
    }

    /// An agent in the background needs a reader for its output that outlives the server.
    fn finish(mut self) -> Vec<u8> {
        self.read();
        if let Some(pipe) = self.pipe {
            let mut cat = Command::new("/bin/cat");
            cat.process_group(0).current_dir("/").stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null());
            let _ = cat.spawn().map(reap_later);
        }
        self.bytes
    }
}

fn wait_for_any(streams: &[Stream], limit: Duration) {
    let pipes = streams.iter().filter_map(|stream| stream.pipe.as_ref());
    let mut watched: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    // After an error nothing is ready, and the deadline still holds.
    let _ = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
}
