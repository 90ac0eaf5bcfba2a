//! `muster escort`: the process that runs one session's command, and ends all that it started.
//!
//! Its standard input is the client's connection. Its standard output is a *leash*, on which the agent sends the plan,
//! and which the agent drops when the task ends. Both close if the agent dies.

use std::{
    io::{self, BufReader, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use muster_keeper::{EXEC_VARIABLE, messages::Surroundings};
use muster_protocol::{
    exec::{
        CHUNK_BYTES, FromCommand, MAX_FRAME_BYTES, Open, PING_INTERVAL, SILENCE, TASK_ENDED, ToCommand, WINDOW_BYTES,
        Window,
    },
    wire,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{container, outlet::Outlet, process};

/// A process that outlasts this is stuck in the kernel, or is another user's.
pub(super) const KILL_PATIENCE: Duration = Duration::from_secs(10);
pub(super) const PAUSE: Duration = Duration::from_millis(10);
/// From the SIGHUP that tells of a lost client to SIGKILL. A shell saves its history, and an editor its file.
const HANG_UP_GRACE: Duration = Duration::from_secs(1);
/// How long output that has not ended with its command may be silent.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(5);
/// Not `$SHELL`, which is `nologin` for many a service's user.
const SHELL: [&str; 3] = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec /bin/sh"];

/// Both ends are one build, so it needs no version.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub surroundings: Surroundings,
    /// The value of [`EXEC_VARIABLE`].
    pub mark: String,
    pub open_files: Option<u64>,
}

/// What a session runs.
pub(super) trait Guest: Send + Sync {
    /// Gives its exit code, or why there is none.
    fn wait(&self) -> Result<u8, String>;
    fn resize(&self, window: Window);
    fn hang_up(&self);
    /// With all that it has started.
    fn kill(&self);
}

pub(super) struct Started {
    pub guest: Arc<dyn Guest>,
    /// Dropping it ends the command's input.
    pub input: Box<dyn Write + Send>,
    /// Each passes output on to its end.
    pub printers: Vec<Box<dyn FnOnce() + Send>>,
}

enum News {
    Ended(Result<u8, String>),
    TaskEnded,
    ClientGone,
}

/// Call it before any thread is started.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(2).is_some_and(|flag| flag == process::BECOME_FLAG) {
        return process::become_command();
    }
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "`muster escort` is for the agent to start: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> io::Result<()> {
    let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut leash = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    stream.set_read_timeout(Some(SILENCE)).and(stream.set_write_timeout(Some(SILENCE)))?;
    // A signal that is meant for the agent must leave this one to clear up.
    rustix::process::setsid()?;
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    rustix::thread::set_name(c"muster-escort")?;
    let plan: Plan = wire::decode(&read_frame(&mut leash)?).map_err(io::Error::other)?;
    let outlet = Arc::new(Outlet::new(stream.try_clone()?));
    let pinging = outlet.clone();
    spawn(move || {
        while pinging.send(&FromCommand::Ping).is_ok() {
            thread::sleep(PING_INTERVAL);
        }
    })?;

    let mut stream = BufReader::new(stream);
    let Some(ToCommand::Open(open)) = read(&mut stream) else { return Ok(()) };
    match start(&plan, open, &outlet) {
        Ok(started) => {
            let guest = started.guest.clone();
            attend(started, stream, leash, &outlet).inspect_err(|_| guest.kill())
        }
        Err(cause) => {
            outlet.send(&FromCommand::Cut(cause))?;
            io::copy(&mut stream, &mut io::sink()).map(drop)
        }
    }
}

fn start(plan: &Plan, mut open: Open, outlet: &Arc<Outlet>) -> Result<Started, String> {
    if open.command.is_empty() {
        open.command = SHELL.map(String::from).into();
    }
    let term = open.terminal.iter().map(|terminal| format!("TERM={}", terminal.name));
    let variables: Vec<_> = term.chain([format!("{EXEC_VARIABLE}={}", plan.mark)]).collect();
    let (user, folder, environment) = match &plan.surroundings {
        Surroundings::Process { folder, environment } => (None, folder, environment),
        Surroundings::ProcessOf { user, folder, environment } => (Some(&**user), folder, environment),
        Surroundings::Container(name) => return container::start(&open, name, &variables, &plan.mark, outlet),
    };
    let variables = environment.iter().map(|it| it.as_bytes()).chain(variables.iter().map(|it| it.as_bytes()));
    process::start(&open, user, folder, variables, plan.open_files, outlet)
        .map_err(|error| format!("cannot start the command: {error}"))
}

fn attend(
    started: Started,
    stream: BufReader<UnixStream>,
    mut leash: UnixStream,
    outlet: &Arc<Outlet>,
) -> io::Result<()> {
    let Started { guest, input, printers } = started;
    let printers = printers.into_iter().map(spawn).collect::<io::Result<Vec<_>>>()?;
    let (post, inbox) = mpsc::sync_channel(3);
    let report = |work: Box<dyn FnOnce() -> News + Send>| {
        let post = post.clone();
        spawn(move || drop(post.send(work())))
    };
    let (waited, steered, answered) = (guest.clone(), guest.clone(), outlet.clone());
    let waiter = report(Box::new(move || News::Ended(waited.wait())))?;
    let listener = report(Box::new(move || {
        let _ = listen(stream, input, &*steered, &answered);
        News::ClientGone
    }))?;
    report(Box::new(move || {
        let _ = io::copy(&mut leash, &mut io::sink());
        News::TaskEnded
    }))?;

    let last = match inbox.recv() {
        Ok(News::Ended(Ok(code))) => FromCommand::Exited(code),
        Ok(News::Ended(Err(cause))) => FromCommand::Cut(cause),
        // A command may end the task as its last act, and then keeps its own exit code.
        Ok(News::TaskEnded) => match inbox.recv_timeout(HANG_UP_GRACE / 10) {
            Ok(News::Ended(Ok(code))) => FromCommand::Exited(code),
            _ => FromCommand::Cut(TASK_ENDED.to_owned()),
        },
        Ok(News::ClientGone) | Err(_) => {
            hang_up(&*guest, &waiter);
            return Ok(());
        }
    };
    outlet.make_room_for_the_last();
    guest.kill();
    let killed = Instant::now();
    while !printers.iter().all(JoinHandle::is_finished) && outlet.quiet_for().min(killed.elapsed()) < OUTPUT_PATIENCE {
        thread::sleep(PAUSE);
    }
    // The client hangs up first, so that nothing on the way is lost.
    if outlet.send(&last).is_ok() {
        let _ = listener.join();
    }
    Ok(())
}

fn hang_up(guest: &dyn Guest, waiter: &JoinHandle<()>) {
    guest.hang_up();
    let warned = Instant::now();
    while !waiter.is_finished() && warned.elapsed() < HANG_UP_GRACE {
        thread::sleep(PAUSE);
    }
    guest.kill();
}

/// Until the client is gone, or oversteps its window.
fn listen(
    mut stream: impl Read,
    mut input: Box<dyn Write + Send>,
    guest: &dyn Guest,
    outlet: &Arc<Outlet>,
) -> io::Result<()> {
    let (queue, queued) = mpsc::channel::<Vec<u8>>();
    let untaken = Arc::new(AtomicUsize::new(0));
    let (taken, answered) = (untaken.clone(), outlet.clone());
    // A command that has closed its input is sent no more than one window of it.
    spawn(move || {
        let _ = queued.iter().try_for_each(|bytes| {
            input.write_all(&bytes)?;
            taken.fetch_sub(bytes.len(), SeqCst);
            answered.send(&FromCommand::Taken(bytes.len()))
        });
    })?;
    let mut queue = Some(queue);
    while let Some(message) = read(&mut stream) {
        match message {
            ToCommand::Input(bytes) if untaken.fetch_add(bytes.len(), SeqCst) > WINDOW_BYTES + CHUNK_BYTES => break,
            ToCommand::Input(bytes) => {
                drop(queue.as_ref().filter(|_| !bytes.is_empty()).map(|queue| queue.send(bytes)))
            }
            ToCommand::EndOfInput => queue = None,
            ToCommand::Resize(window) => guest.resize(window),
            ToCommand::Taken(bytes) => outlet.taken(bytes),
            ToCommand::Open(_) | ToCommand::Ping => {}
        }
    }
    // Input that was cut short must not look complete.
    std::mem::forget(queue);
    Ok(())
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().spawn(work)
}

/// Skips a message that it cannot read, which is from a newer release.
fn read<T: DeserializeOwned>(stream: &mut impl Read) -> Option<T> {
    std::iter::from_fn(|| read_frame(stream).ok()).find_map(|frame| wire::decode(&frame).ok())
}

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length) as usize).filter(|length| *length <= MAX_FRAME_BYTES);
    let mut frame = vec![0; length.ok_or_else(|| io::Error::other("a message is too large"))?];
    stream.read_exact(&mut frame).map(|()| frame)
}
