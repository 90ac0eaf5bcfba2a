//! Runs the shell of a step or a check.

use std::{
    io::{self, PipeReader, Read},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use muster_keeper::processes::{Process, kill_descendants};
use muster_model::Step;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, ioctl_fionread},
    process::{
        Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, WaitOptions, getpid, kill_process_group, set_child_subreaper,
        wait, waitid, waitpgid,
    },
};

use super::{Errand, Order, Report, transcript::Transcript};

const STEP_OUTPUT_BYTES: usize = 20 << 10;
const CHECK_OUTPUT_BYTES: usize = 2 << 10;
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(10);

struct Shell {
    pid: Pid,
    /// `None` once nothing can write to it any more.
    output: Option<PipeReader>,
    /// Ends when the shell has exited. The shell is reaped only later, so its group's id stays its own.
    exit_signal: PipeReader,
    waiter: JoinHandle<Option<WaitIdStatus>>,
}

#[derive(PartialEq)]
enum End {
    Exited,
    TimedOut,
    Abandoned,
}

pub fn run(order: &Order, step: &Step) {
    let (title, is_check) = (&order.title, matches!(order.errand, Errand::Check(_)));
    let mut shell = match Shell::start(order, step) {
        Ok(shell) => shell,
        Err(error) => return Report::Ended(Err(format!("{title} cannot start: {error}"))).send(),
    };
    let mut transcript = Transcript::new(if is_check { CHECK_OUTPUT_BYTES } else { STEP_OUTPUT_BYTES });
    let end = shell.follow(step.timeout.into(), &mut transcript);
    if is_check || end != End::Exited {
        // It fails if all are another user's.
        let _ = kill_process_group(shell.pid, Signal::KILL);
    }
    shell.read(&mut transcript);
    let (lines, last) = transcript.finish();
    lines.into_iter().for_each(|line| Report::Line(line).send());

    let failure = match end {
        End::Exited => failure(shell.waiter.join().ok().flatten()),
        End::TimedOut => Some(format!("timed out after {}", step.timeout)),
        End::Abandoned => Some("was stopped".to_owned()),
    };
    let last = last.map(|line| format!(": {}", line.trim_start())).unwrap_or_default();
    let report = Report::Ended(failure.map_or(Ok(()), |how| Err(format!("{title} {how}{last}"))));
    if is_check {
        report.send();
        return sweep();
    }
    let unread = shell.output.filter(has_writers).and_then(|output| hand_to_cat(&output).is_err().then_some(output));
    report.send();
    if end == End::Exited {
        let _ = rustix::process::waitpid(Some(shell.pid), WaitOptions::empty());
    } else {
        while matches!(waitpgid(shell.pid, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    }
    if let Some(mut output) = unread {
        let _ = io::copy(&mut output, &mut io::sink());
    }
}

impl Shell {
    fn start(order: &Order, step: &Step) -> io::Result<Self> {
        // Without it, only what stays in the process group can be killed.
        let _ = set_child_subreaper(Some(getpid()));
        let ((output, writer), (exit_signal, alive)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new("/bin/sh");
        command.arg0("sh").arg("-c").arg(&step.run).process_group(0).current_dir("/");
        command.env("MUSTER_NODE", &order.node).env("MUSTER_POOL", &order.pool).env("PWD", "/");
        let pid = Pid::from_child(&command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?);
        Process::with_pid(pid.as_raw_pid()).inspect(|shell| Report::Shell(*shell).send());
        let exit = move || (waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT), alive).0.ok()?;
        let waiter = thread::Builder::new().spawn(exit).inspect_err(|_| _ = kill_process_group(pid, Signal::KILL))?;
        Ok(Self { pid, output: Some(output), exit_signal, waiter })
    }

    fn follow(&mut self, limit: Duration, transcript: &mut Transcript) -> End {
        let (began, agent) = (Instant::now(), io::stdin());
        loop {
            let left = limit.saturating_sub(began.elapsed());
            let mut watched = vec![PollFd::new(&self.exit_signal, PollFlags::IN), PollFd::new(&agent, PollFlags::IN)];
            watched.extend(self.output.as_ref().map(|output| PollFd::new(output, PollFlags::IN)));
            // After an error nothing is ready, and the deadline still holds.
            let _ = poll(&mut watched, Timespec::try_from(left).ok().as_ref());
            match [0, 1, 2].map(|at| watched.get(at).is_some_and(|it| !it.revents().is_empty())) {
                [true, ..] => return End::Exited,
                [_, true, _] => return End::Abandoned,
                _ if left.is_zero() => return End::TimedOut,
                [.., true] if self.read(transcript) == 0 => self.output = None,
                _ => {}
            }
        }
    }

    /// Takes what has been written so far, and never waits for more.
    fn read(&self, transcript: &mut Transcript) -> usize {
        let mut bytes = Vec::new();
        if let Some(output) = &self.output {
            let _ = output.take(ioctl_fionread(output).unwrap_or(0)).read_to_end(&mut bytes);
        }
        transcript.add(&bytes).into_iter().for_each(|line| Report::Line(line).send());
        bytes.len()
    }
}

fn failure(status: Option<WaitIdStatus>) -> Option<String> {
    match status.map(|status| (status.exit_status(), status.terminating_signal())) {
        Some((Some(0), _)) => None,
        Some((Some(code), _)) => Some(format!("failed: exit code {code}")),
        Some((_, Some(signal))) => Some(format!("failed: killed by signal {signal}")),
        _ => Some("failed: its exit code was lost".to_owned()),
    }
}

fn has_writers(output: &PipeReader) -> bool {
    let mut watched = [PollFd::new(output, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())).is_err() || !watched[0].revents().contains(PollFlags::HUP)
}

/// A daemon's output needs a reader for as long as the daemon lives. `cat` is small, holds no old release of Muster in
/// memory, and is not hit by someone who kills all of Muster's processes.
#[allow(clippy::zombie_processes)]
fn hand_to_cat(output: &PipeReader) -> io::Result<()> {
    let mut cat = Command::new("/bin/cat");
    cat.current_dir("/").stdin(output.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

/// Ends all that a check has started, even in other sessions.
fn sweep() {
    let mut pause = Duration::from_millis(1);
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => {
                kill_descendants();
                thread::sleep(pause);
                pause = (pause * 2).min(LONGEST_SWEEP_PAUSE);
            }
            Err(_) => return,
        }
    }
}
