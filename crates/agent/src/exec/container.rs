//! A session's command in a task's container. Docker starts it, and has no call that ends it.

use std::{
    fs,
    io::{self, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use muster_docker::{Engine, Error, ExecState, Frames};
use muster_keeper::{
    EXEC_VARIABLE,
    processes::{self, Process},
};
use muster_protocol::exec::{FromCommand, Open, TASK_ENDED, Window};
use rustix::process::{Signal, geteuid};

use super::{
    escort::{Guest, KILL_PATIENCE, PAUSE, Started},
    outlet::Outlet,
};

const SHELL: &str = "/bin/sh";
const START_DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const KILLED_CODE: i64 = 137;
/// The command shares the task's memory limit, at which it is to be killed before the task.
const YIELD: &str = "{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null";
/// Kills the processes that have the variable `$1`, until it finds none. It needs no program but the shell, whose `read`
/// drops the NUL bytes.
const SWEEP: &str = r#"for round in 1 2 3 4 5 6 7 8; do found=
for file in /proc/[0-9]*/environ; do pid=${file#/proc/}
while IFS= read -r line || [ -n "$line" ]; do
case $line in *"$1"*) kill -9 "${pid%/*}"; found=1; break;; esac; line=
done <"$file"; done; [ -n "$found" ] || break; done 2>/dev/null"#;

struct Exec {
    engine: Engine,
    container: String,
    id: String,
    /// `NAME=VALUE`
    mark: String,
    has_shell: bool,
    /// If this one can see it.
    process: Option<Process>,
    outlet: Arc<Outlet>,
}

struct Input(UnixStream);

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::Refused { status: 404, .. } => TASK_ENDED.to_owned(),
        Error::Refused { message, .. } => format!("Docker refused the command: {message}"),
        Error::Away(cause) => cause,
    }
}

pub fn start(
    open: &Open,
    container: &str,
    variables: &[String],
    mark: &str,
    outlet: &Arc<Outlet>,
) -> Result<Started, String> {
    let engine = Engine::connect().map_err(explain)?;
    let has_shell = engine.has_file(container, SHELL).map_err(explain)?;
    let window = open.terminal.as_ref().map(|terminal| terminal.window);
    let mut argv = open.command.clone();
    if has_shell {
        // Docker takes the window's size only once the command runs, which may have asked for it by then.
        let size =
            window.map(|it| format!("stty rows {} cols {} 2>/dev/null", it.rows, it.columns)).unwrap_or_default();
        argv.splice(..0, [SHELL, "-c", &format!("{YIELD}\n{size}\nexec \"$@\""), "muster"].map(String::from));
    } else if argv[0] == SHELL {
        return Err(format!("the image has no {SHELL}; name one of its programs after `--`"));
    }
    let (id, stream) = engine.exec(container, &argv, variables, window.is_some()).map_err(explain)?;
    let input = Input(stream.get_ref().try_clone().map_err(|error| format!("cannot reach the command: {error}"))?);

    let (container, mark) = (container.to_owned(), format!("{EXEC_VARIABLE}={mark}"));
    let mut exec = Exec { engine, container, id, mark, has_shell, process: None, outlet: outlet.clone() };
    // Until it has started it could not be killed.
    let began = Instant::now();
    let state = exec.poll(|state| state.pid != 0 || state.exit_code.is_some() || began.elapsed() > START_DEADLINE)?;
    // The pid is of the daemon's namespace, which may not be ours.
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", state.pid)).unwrap_or_default();
    exec.process = Process::with_pid(state.pid).filter(|_| cgroups.contains(&state.container));
    if exec.process.is_some() && !has_shell {
        let _ = fs::write(format!("/proc/{}/oom_score_adj", state.pid), "1000");
    }
    window.inspect(|window| exec.resize(*window));

    // If it never started, all the output is Docker's complaint.
    let (outlet, is_complaint) = (outlet.clone(), state.pid == 0 && state.exit_code.is_some());
    let printer = move || {
        if window.is_some() {
            return outlet.print_all(FromCommand::Stdout, stream);
        }
        let mut frames = Frames::new(stream);
        let print = |is_error, bytes: &[u8]| {
            outlet.print(if is_error || is_complaint { FromCommand::Stderr } else { FromCommand::Stdout }, bytes)
        };
        while frames.read(print).unwrap_or(false) {}
    };
    Ok(Started { guest: Arc::new(exec), input: Box::new(input), printers: vec![Box::new(printer)] })
}

impl Exec {
    fn poll(&self, is_it: impl Fn(&ExecState) -> bool) -> Result<ExecState, String> {
        let mut pause = PAUSE;
        loop {
            match self.engine.exec_state(&self.id).map_err(explain)?.ok_or(TASK_ENDED)? {
                state if is_it(&state) => return Ok(state),
                _ => thread::sleep(pause),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// For an agent that may not signal the container's processes, or cannot see them.
    fn sweep_from_inside(&self) -> io::Result<u64> {
        let argv = [SHELL, "-c", SWEEP, "muster", &self.mark].map(String::from);
        let (_, mut output) = self.engine.exec(&self.container, &argv, &[], false).map_err(io::Error::other)?;
        output.get_ref().set_read_timeout(Some(KILL_PATIENCE))?;
        io::copy(&mut output, &mut io::sink())
    }
}

impl Guest for Exec {
    fn wait(&self) -> Result<u8, String> {
        // Docker waits two seconds for the rest of the output to be read, and may not answer meanwhile.
        if let Some(process) = self.process {
            while process.is_alive() {
                thread::sleep(PAUSE * 5);
            }
            self.outlet.make_room_for_the_last();
        }
        let code = self.poll(|state| !state.running && state.exit_code.is_some())?.exit_code.unwrap_or_default();
        if code == KILLED_CODE {
            // So dies all that is in a container which ends. Docker learns of the container's own end a moment later.
            thread::sleep(LONGEST_PAUSE * 4);
            if !self.engine.state(&self.container).map_err(explain)?.is_some_and(|state| state.running) {
                return Err(TASK_ENDED.to_owned());
            }
        }
        u8::try_from(code).map_err(|_| "Docker lost track of the command".to_owned())
    }

    fn resize(&self, Window { rows, columns }: Window) {
        // It is refused once the command has ended.
        let _ = self.engine.resize_exec(&self.id, rows, columns);
    }

    fn hang_up(&self) {
        self.process.inspect(|process| process.signal(Signal::HUP));
    }

    fn kill(&self) {
        let is_root = geteuid().is_root();
        if is_root {
            if let Some(process) = self.process.filter(|process| process.is_alive()) {
                processes::kill_with_helpers(process.pid);
            }
            processes::kill_marked(self.mark.as_bytes(), KILL_PATIENCE);
        }
        if self.has_shell && !(is_root && self.process.is_some()) {
            // What outlasts this ends with the container.
            let _ = self.sweep_from_inside();
        }
    }
}
