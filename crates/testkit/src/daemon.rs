//! A server or an agent that a test can kill, freeze and start again.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{Signal, process, wait_for, wait_for_some};

/// How a `muster` process is started, beyond what its cluster decides.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub(crate) flags: Vec<String>,
    pub(crate) wrapper: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) binary: Option<PathBuf>,
    pub(crate) data_dir: Option<PathBuf>,
}

impl Launch {
    pub fn flags(flags: &[&str]) -> Self {
        Self::default().with_flags(flags)
    }

    pub fn with_flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| (*flag).to_owned()));
        self
    }

    /// Runs it through a command such as `ip netns exec NAME`, `faketime +1d` or `setpriv --reuid 65534`.
    pub fn wrapper(mut self, command: &[&str]) -> Self {
        self.wrapper.extend(command.iter().map(|word| (*word).to_owned()));
        self
    }

    /// Wins over the cluster's own variables, such as `MUSTER_SERVER` and `MUSTER_TOKEN`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// As pid 1 of a namespace, so that all which it starts dies with it, and each start is a new boot. It needs root.
    pub fn in_pid_namespace(self) -> Self {
        self.wrapper(&["unshare", "--pid", "--fork", "--mount-proc"])
    }

    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: Some(path.into()), ..self }
    }

    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }
}

/// Clones refer to the same process, also after a restart.
#[derive(Clone)]
pub struct Daemon(Arc<Shared>);

struct Shared {
    name: String,
    binary: PathBuf,
    data_dir: PathBuf,
    log: PathBuf,
    state: Mutex<State>,
}

struct State {
    command: Command,
    child: Option<Child>,
}

impl Daemon {
    pub(crate) fn spawn(name: &str, command: Command, binary: &Path, data_dir: PathBuf, log: PathBuf) -> Self {
        let state = Mutex::new(State { command, child: None });
        let daemon = Self(Arc::new(Shared { name: name.to_owned(), binary: binary.to_owned(), data_dir, log, state }));
        daemon.start();
        daemon
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open_log(&self, note: &str) -> File {
        let mut log = File::options().create(true).append(true).open(&self.0.log).expect("the log can be opened");
        let _ = log.write_all(format!("[test: {note}]\n").as_bytes());
        log
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn data_dir(&self) -> &Path {
        &self.0.data_dir
    }

    /// All that it has written, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.0.log).unwrap_or_default()).into_owned()
    }

    pub fn log_since_start(&self) -> String {
        self.log().rsplit("[test: start]").next().unwrap_or_default().to_owned()
    }

    /// Since its last start.
    #[track_caller]
    pub fn wait_to_log(&self, words: &str) {
        wait_for(&format!("{} to log {words:?}", self.name()), || self.log_since_start().contains(words));
    }

    /// Starts it as it was first started, and does not wait until it is ready.
    #[track_caller]
    pub fn start(&self) {
        let started = self.state().child.is_some();
        assert!(!started || !self.is_running(), "{} is already running", self.name());
        let log = self.open_log("start");
        let mut state = self.state();
        state.command.stdout(log.try_clone().expect("the log can be shared")).stderr(log);
        let child = state.command.spawn().unwrap_or_else(|error| panic!("cannot start {}: {error}", self.name()));
        state.child = Some(child);
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.state().child.as_mut()?.try_wait().expect("a child can be waited for")
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Of `muster` itself, also under a wrapper that forks.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        wait_for_some(&format!("the process of {}", self.name()), || {
            assert!(self.is_running(), "{} has exited: {:?}", self.name(), self.exit_status());
            self.muster_from(self.state().child.as_ref()?.id())
        })
    }

    fn muster_from(&self, pid: u32) -> Option<u32> {
        if process::arguments(pid).first().is_some_and(|program| Path::new(program) == self.0.binary) {
            return Some(pid);
        }
        process::children(pid).into_iter().find_map(|child| self.muster_from(child))
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.open_log(&format!("{signal:?}"));
        assert!(process::signal(self.pid(), signal), "cannot signal {}", self.name());
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        wait_for_some(&format!("{} to exit", self.name()), || self.exit_status())
    }

    /// SIGKILL, to this one process. It is a failure if it had exited by itself.
    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// Kills it if it runs, and starts it again.
    #[track_caller]
    pub fn restart(&self) {
        if self.is_running() {
            self.kill();
        }
        self.start();
    }

    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_for(&format!("{} to freeze", self.name()), || process::is_frozen(self.pid()));
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }
}
