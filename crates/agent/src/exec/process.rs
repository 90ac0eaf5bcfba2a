//! A session's command beside a task that is a process. The escort is a subreaper, so nothing that the command starts
//! gets away.

use std::{
    env,
    ffi::{CStr, OsStr},
    fs::{self, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::{Command, ExitCode, Stdio},
    sync::Arc,
    thread,
    time::Instant,
};

use muster_keeper::{
    open_files,
    processes::{self, Process},
};
use muster_protocol::exec::{FromCommand, Open, Window};
use muster_user::User;
use rustix::{
    io::Errno,
    process::{self as kernel, Signal, WaitOptions},
    pty::{self, OpenptFlags},
    termios::{self, InputModes, OptionalActions, Winsize},
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};

use super::{
    escort::{Guest, KILL_PATIENCE, PAUSE, Started},
    outlet::Outlet,
};

pub const BECOME_FLAG: &str = "--become";
/// Before the name of each variable that is for the command. So the task's `LD_PRELOAD` is not Muster's.
const PASSED: &[u8] = b"MUSTER_PASS_";

struct Child {
    pid: i32,
    process: Option<Process>,
    terminal: Option<File>,
}

/// A later variable replaces an earlier one of its name.
pub fn start<'a>(
    open: &Open,
    user: Option<&User>,
    folder: &CStr,
    variables: impl Iterator<Item = &'a [u8]>,
    open_files: Option<u64>,
    outlet: &Arc<Outlet>,
) -> io::Result<Started> {
    kernel::set_child_subreaper(Some(kernel::getpid()))?;
    open_files::restore(open_files)?;
    let mut command = processes::this_build("escort");
    command.arg(BECOME_FLAG).arg(serde_json::to_string(&user)?);
    command.arg(OsStr::from_bytes(folder.to_bytes())).args(&open.command);
    for variable in variables {
        let mut parts = variable.splitn(2, |byte| *byte == b'=');
        let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        command.env(OsStr::from_bytes(&[PASSED, name].concat()), OsStr::from_bytes(value));
    }

    let printer = |stream, source: Box<dyn io::Read + Send>| -> Box<dyn FnOnce() + Send> {
        let outlet = outlet.clone();
        Box::new(move || outlet.print_all(stream, source))
    };
    let (terminal, input, printers): (_, Box<dyn Write + Send>, _) = if let Some(terminal) = &open.terminal {
        let (ours, theirs) = open_terminal(terminal.window)?;
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        (Some(ours.try_clone()?), Box::new(ours.try_clone()?), vec![printer(FromCommand::Stdout, Box::new(ours))])
    } else {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        command.stdin(Stdio::from(stdin.0)).stdout(stdout.1).stderr(stderr.1);
        let (stdout, stderr) = (Box::new(stdout.0), Box::new(stderr.0));
        (None, Box::new(stdin.1), vec![printer(FromCommand::Stdout, stdout), printer(FromCommand::Stderr, stderr)])
    };
    let pid = command.spawn()?.id() as i32;
    Ok(Started { guest: Arc::new(Child { pid, process: Process::with_pid(pid), terminal }), input, printers })
}

fn open_terminal(window: Window) -> io::Result<(File, File)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = File::from(pty::openpt(flags)?);
    pty::unlockpt(&ours)?;
    let theirs = File::from(pty::ioctl_tiocgptpeer(&ours, flags)?);
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    set_window(&ours, window)?;
    Ok((ours, theirs))
}

fn set_window(terminal: &File, Window { rows, columns }: Window) -> Result<(), Errno> {
    termios::tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
}

impl Guest for Child {
    fn wait(&self) -> Result<u8, String> {
        loop {
            match kernel::wait(WaitOptions::empty()) {
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.pid => {
                    if let Some(code) = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
                    {
                        return Ok(code as u8);
                    }
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(format!("cannot wait for the command: {errno}")),
            }
        }
    }

    fn resize(&self, window: Window) {
        // It fails only once the terminal is of no more use.
        let _ = self.terminal.as_ref().map(|terminal| set_window(terminal, window));
    }

    fn hang_up(&self) {
        self.process.inspect(|process| process.signal(Signal::HUP));
    }

    fn kill(&self) {
        let began = Instant::now();
        while began.elapsed() < KILL_PATIENCE {
            match kernel::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => {
                    processes::kill_descendants();
                    thread::sleep(PAUSE);
                }
                Err(_) => return,
            }
        }
    }
}

/// `muster escort --become USER FOLDER PROGRAM ARGUMENT...` does what must be done between a fork and an exec. Its
/// complaints and exit codes are those of a shell.
pub fn become_command() -> ExitCode {
    let mut words = env::args_os().skip(3);
    let [user, folder, program] = [(); 3].map(|()| words.next().unwrap_or_default());
    let (code, complaint) = if let Err(error) = stand_apart().and_then(|()| become_user(&user)) {
        (126, format!("cannot start the command: {error}"))
    } else if let Err(error) = env::set_current_dir(&folder) {
        (126, format!("cannot enter the task's folder {folder:?}: {error}"))
    } else {
        let passed = env::vars_os().filter_map(|(name, value)| {
            Some((OsStr::from_bytes(name.as_bytes().strip_prefix(PASSED)?).to_owned(), value))
        });
        match Command::new(&program).args(words).env_clear().envs(passed).exec() {
            error if error.kind() == io::ErrorKind::NotFound => (127, format!("program {program:?} was not found")),
            error => (126, format!("program {program:?} cannot be run: {error}")),
        }
    };
    let _ = writeln!(io::stderr(), "muster: {complaint}");
    ExitCode::from(code)
}

fn become_user(json: &OsStr) -> io::Result<()> {
    let Some(user) = serde_json::from_slice::<Option<User>>(json.as_bytes())? else { return Ok(()) };
    // Or it could not open /dev/stdout, or its terminal.
    user.give(io::stdin()).and(user.give(io::stdout())).and(user.give(io::stderr()))?;
    Ok(user.identity().assume()?)
}

fn stand_apart() -> io::Result<()> {
    kernel::setsid()?;
    if termios::isatty(io::stdin()) {
        kernel::ioctl_tiocsctty(io::stdin())?;
    }
    // A node that runs out of memory then kills this before any task. Some sandboxes lack the file.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    // An exec resets a handler, but would pass on that the agent was started with a signal ignored.
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU]
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, Arc::default()).map(drop))
}
