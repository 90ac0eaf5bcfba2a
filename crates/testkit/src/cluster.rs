//! A folder, an address, and the processes that belong to them.

use std::{
    env,
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU16, Ordering},
    },
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::{Daemon, Gate, Launch, Ledger, Postgres, cleanup, process, wait_for};

/// Every process of a cluster inherits this variable, which is how they are found.
const MARKER: &str = "TESTKIT_CLUSTER";
const LOG_LINES_SHOWN: usize = 60;

/// Dropping it ends every process that it caused and removes its folder. In a panic it first prints their logs.
pub struct Cluster {
    binary: PathBuf,
    root: TempDir,
    address: SocketAddr,
    second_address: Option<SocketAddr>,
    server: Mutex<Option<Daemon>>,
    agents: Mutex<Vec<Daemon>>,
    standbys: Mutex<Vec<Daemon>>,
    /// Only with `TESTKIT_DB=postgres`.
    postgres: OnceLock<Postgres>,
}

/// A loopback address made of this process's id, and a port below the ephemeral ones. So nothing takes it while the
/// server is down.
pub fn own_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, high + 1, middle, low);
    // Binding a port as a test could leave it open in a child that another thread is starting.
    let is_free = |address: &SocketAddr| TcpStream::connect_timeout(address, Duration::from_secs(1)).is_err();
    let mut candidates = (0..100).map(|_| SocketAddr::from((ip, NEXT_PORT.fetch_add(1, Ordering::Relaxed))));
    candidates.find(is_free).expect("a loopback port is free")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    /// Starts nothing. Until it has a server, its commands use a local cluster of their own.
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let root = tempfile::Builder::new().prefix("muster-test-").tempdir().expect("a temporary folder can be made");
        // Agents and tasks may run as another user.
        for (folder, mode) in [("", 0o755), ("home", 0o700), ("logs", 0o755), ("work", 0o777), ("agents", 0o777)] {
            let path = root.path().join(folder);
            fs::create_dir_all(&path).expect("a folder can be made");
            fs::set_permissions(&path, Permissions::from_mode(mode)).expect("a folder's mode can be set");
        }
        let binary = std::path::absolute(binary).expect("the binary has a path");
        let (server, agents, standbys, postgres) = Default::default();
        Self { binary, root, address: own_address(), second_address: None, server, agents, standbys, postgres }
    }

    /// With a server that is ready, and no agent.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, server_flags: &[&str]) -> Self {
        let cluster = Self::new(binary);
        cluster.start_server(Launch::flags(server_flags));
        cluster
    }

    /// For a server that must be reached from a network namespace.
    pub fn listening_on(mut self, address: SocketAddr) -> Self {
        self.address = address;
        self
    }

    /// Agents and commands get this address too, after the server's own.
    pub fn also_at(mut self, address: SocketAddr) -> Self {
        self.second_address = Some(address);
        self
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// `MUSTER_HOME`.
    pub fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    /// The folder in which commands run.
    pub fn work(&self) -> PathBuf {
        self.root().join("work")
    }

    /// Writes a file under [`Self::work`], and gives its whole path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.work().join(name);
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("a folder can be made");
        fs::write(&path, contents).expect("a file can be written");
        path.to_string_lossy().into_owned()
    }

    /// As [`Self::write`], for a program. Another process writes it: a child that another test is starting would keep our
    /// descriptor open for a moment, and the file too busy to run.
    #[track_caller]
    pub fn executable(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let (draft, path) = (self.write(&format!("{name}.draft"), contents), self.work().join(name));
        self.spawn(self.program("install").args(["-m", "755", &draft]).arg(&path)).finish().success();
        path.to_string_lossy().into_owned()
    }

    /// `muster` where every user can run it. The build's folder may be closed to them.
    #[track_caller]
    pub fn public_binary(&self) -> PathBuf {
        let path = self.root().join("muster");
        if fs::hard_link(&self.binary, &path).is_err() {
            self.spawn(self.program("install").arg(&self.binary).arg(&path)).finish().success();
        }
        path
    }

    pub fn ledger(&self, name: &str) -> Ledger {
        Ledger::create(self.root().join(format!("{name}.ledger")))
    }

    pub fn gate(&self, name: &str) -> Gate {
        Gate::create(self.root().join(format!("{name}.gate")))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// `admin` or `join`.
    #[track_caller]
    pub fn token(&self, name: &str) -> String {
        let path = self.server().data_dir().join(format!("{name}.token"));
        fs::read_to_string(path).expect("the server has written its tokens").trim().to_owned()
    }

    /// Any program, with the cluster's clean environment. It ends with the cluster.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env(MARKER, self.root()).env("HOME", self.home()).env("MUSTER_HOME", self.home());
        command.current_dir(self.work()).stdin(Stdio::null());
        command
    }

    pub(crate) fn prepare(&self, args: &[&str], launch: &Launch, token: Option<&str>) -> Command {
        let binary = launch.binary.as_ref().unwrap_or(&self.binary);
        let mut command = self.program(launch.wrapper.first().map_or(binary.as_path(), Path::new));
        if let [_, wrapper_args @ ..] = &launch.wrapper[..] {
            command.args(wrapper_args).arg(binary);
        }
        if let Some(token) = token {
            let second = self.second_address.map(|address| format!(",https://{address}")).unwrap_or_default();
            command.env("MUSTER_SERVER", self.url() + &second).env("MUSTER_TOKEN", self.token(token));
        }
        command.args(args).args(&launch.flags).envs(launch.env.iter().cloned());
        command
    }

    fn daemon(&self, name: &str, args: &[&str], launch: &Launch, token: Option<&str>, folder: &str) -> Daemon {
        let data_dir = launch.data_dir.clone().unwrap_or_else(|| self.root().join(folder));
        let command = self.prepare(&[args, &["--data-dir", &data_dir.to_string_lossy()]].concat(), launch, token);
        let logs = self.root().join("logs");
        let log = (1..).map(|number| logs.join(format!("{name}.{number}.log"))).find(|log| !log.exists());
        let binary = launch.binary.as_ref().unwrap_or(&self.binary);
        Daemon::spawn(name, command, binary, data_dir, log.expect("some name is free"))
    }

    /// Waits until it is ready. After the last one has ended, this starts another on the same folder and address.
    #[track_caller]
    pub fn start_server(&self, mut launch: Launch) -> Daemon {
        if Postgres::is_asked_for() && !launch.flags.iter().any(|flag| flag == "--db") {
            launch.flags.extend(["--db".to_owned(), self.postgres.get_or_init(Postgres::start).url()]);
        }
        let server = self.daemon("server", &["server", "--listen", &self.address.to_string()], &launch, None, "server");
        *locked(&self.server) = Some(server.clone());
        self.wait_for_server();
        server
    }

    /// Another server, with a folder of its own. It waits for nothing.
    #[track_caller]
    pub fn spawn_server(&self, name: &str, address: SocketAddr, launch: &Launch) -> Daemon {
        let server = self.daemon(name, &["server", "--listen", &address.to_string()], launch, None, name);
        locked(&self.standbys).push(server.clone());
        server
    }

    pub(crate) fn has_server(&self) -> bool {
        locked(&self.server).is_some()
    }

    #[track_caller]
    pub fn server(&self) -> Daemon {
        locked(&self.server).clone().expect("the cluster has a server")
    }

    #[track_caller]
    pub fn wait_for_server(&self) {
        let server = self.server();
        wait_for("the server to accept connections", || {
            assert!(server.is_running(), "the server has exited: {:?}", server.exit_status());
            ["admin.token", "join.token"].iter().all(|file| server.data_dir().join(file).exists())
                && TcpStream::connect_timeout(&self.address, Duration::from_secs(1)).is_ok()
        });
    }

    /// Kills the server if it runs, starts it again, and waits until it is ready.
    #[track_caller]
    pub fn restart_server(&self) {
        self.server().restart();
        self.wait_for_server();
    }

    /// Starts an agent, and waits until its node is ready.
    #[track_caller]
    pub fn agent(&self, name: &str, flags: &[&str]) -> Daemon {
        self.agent_with(name, Launch::flags(flags))
    }

    #[track_caller]
    pub fn agent_with(&self, name: &str, launch: Launch) -> Daemon {
        let agent = self.spawn_agent(name, launch);
        wait_for(&format!("node {name} to be ready"), || {
            assert!(agent.is_running(), "agent {name} has exited: {:?}", agent.exit_status());
            self.node(name).is_some_and(|node| node["state"] == "ready")
        });
        agent
    }

    /// Starts an agent, and waits for nothing.
    #[track_caller]
    pub fn spawn_agent(&self, name: &str, launch: Launch) -> Daemon {
        let agent = self.daemon(name, &["agent", "--name", name], &launch, Some("join"), &format!("agents/{name}"));
        locked(&self.agents).push(agent.clone());
        agent
    }

    pub fn agents(&self) -> Vec<Daemon> {
        locked(&self.agents).clone()
    }

    /// The folder of the local cluster, once a command has started one.
    pub fn local_folder(&self) -> Option<PathBuf> {
        Some(fs::read_dir(self.home().join("local")).ok()?.next()?.ok()?.path())
    }

    /// The local cluster's process, while it lives. [`process::signal`] kills, freezes and thaws it.
    pub fn local_pid(&self) -> Option<u32> {
        let pid = fs::read_to_string(self.local_folder()?.join("pid")).ok()?.trim().parse().ok()?;
        self.processes().contains(&pid).then_some(pid)
    }

    fn marker(&self) -> String {
        format!("{MARKER}={}", self.root().display())
    }

    /// Every living process that this cluster has caused: server, agents, commands, keepers and tasks.
    pub fn processes(&self) -> Vec<u32> {
        cleanup::marked(&self.marker())
    }

    /// Those whose first argument is this word.
    pub fn processes_of(&self, verb: &str) -> Vec<u32> {
        let is_one = |pid: &u32| process::arguments(*pid).get(1).is_some_and(|first| first == verb);
        self.processes().into_iter().filter(is_one).collect()
    }

    pub fn keepers(&self) -> Vec<u32> {
        self.processes_of("keeper")
    }

    /// Those that have this value of the variable, by which a test tells its machines apart.
    pub fn processes_with(&self, variable: &str, value: &str) -> Vec<u32> {
        let mark = format!("{variable}={value}");
        self.processes().into_iter().filter(|pid| process::environment(*pid).contains(&mark)).collect()
    }

    /// Waits until they are gone, with all that they start meanwhile.
    #[track_caller]
    pub fn kill_all_with(&self, variable: &str, value: &str) {
        assert!(cleanup::kill_all(|| self.processes_with(variable, value)), "{value} has outlived SIGKILL");
    }

    fn print_logs(&self) {
        let folders = [self.root().join("logs")].into_iter().chain(self.local_folder());
        let files = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        for file in files.filter(|file| file.to_string_lossy().ends_with("log")) {
            let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
            let lines: Vec<_> = text.lines().collect();
            eprintln!("---- {}\n{}", file.display(), lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        }
    }

    /// What dropping it does, for a cluster that other threads still hold.
    pub fn end(&self) {
        if thread::panicking() {
            self.print_logs();
        }
        let survivors = cleanup::end_all(&self.marker(), self.root());
        for daemon in
            locked(&self.server).iter().chain(locked(&self.agents).iter()).chain(locked(&self.standbys).iter())
        {
            daemon.exit_status();
        }
        assert!(survivors.is_empty() || thread::panicking(), "these processes outlived SIGKILL: {survivors:?}");
        let _ = fs::remove_dir_all(self.root());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.end();
    }
}
