//! A real PostgreSQL of a test's own.

use std::{
    env,
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, PoisonError},
    thread,
};

use tempfile::TempDir;

use crate::{Signal, installed, is_root, process, wait_for};

const PORT: u16 = 5432;
/// The file system of the tests outlives every crash that they cause.
const LIGHT: &str = "fsync = off\nshared_buffers = 16MB";

/// It has the superuser `postgres`, and the database `muster`, which the user `muster` owns. Dropping it stops it.
pub struct Postgres {
    folder: TempDir,
    port: u16,
    server: Mutex<Option<Child>>,
}

impl Postgres {
    pub const PASSWORD: &str = "pg-hunter2";

    pub fn is_installed() -> bool {
        installed("postgres/bin/postgres").is_some()
    }

    /// Whether `TESTKIT_DB=postgres` asks that the tests use it in the place of SQLite.
    pub fn is_asked_for() -> bool {
        env::var("TESTKIT_DB").is_ok_and(|name| name == "postgres")
    }

    /// On a socket in its own folder, which every network namespace reaches.
    pub fn start() -> Self {
        Self::start_with(None, LIGHT)
    }

    /// Also at an address, where it asks for [`Self::PASSWORD`].
    pub fn listening_on(address: SocketAddr, settings: &str) -> Self {
        Self::start_with(Some(address), &format!("{LIGHT}\n{settings}"))
    }

    /// With PostgreSQL's own defaults, but for these lines of `postgresql.conf`.
    pub fn start_with(address: Option<SocketAddr>, settings: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("muster-pg-").tempdir().expect("a temporary folder can be made");
        let postgres = Self { folder, port: address.map_or(PORT, |it| it.port()), server: Mutex::default() };
        let data = postgres.path().join("data");
        let flags = ["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C", "--auth=trust"];
        let made = program("initdb").args(flags).arg(&data).output().expect("initdb starts");
        assert!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        let (socket, port, host) = (postgres.path().display(), postgres.port, address.map(|it| it.ip().to_string()));
        let place = format!("unix_socket_directories = '{socket}'\nlisten_addresses = '{}'", host.unwrap_or_default());
        fs::write(data.join("postgresql.conf"), format!("{place}\nport = {port}\n{settings}\n"))
            .expect("it is written");
        fs::write(data.join("pg_hba.conf"), "local all all trust\nhost all all all scram-sha-256\n")
            .expect("so is this");
        postgres.start_again();
        let user = format!("CREATE USER muster PASSWORD '{}'", Self::PASSWORD);
        let made = postgres.psql("postgres", &[&user, "CREATE DATABASE muster OWNER muster"]);
        made.expect("the database can be made");
        postgres
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("postgres://muster@/muster?host={}&port={}", self.path().display(), self.port)
    }

    fn psql(&self, database: &str, statements: &[&str]) -> Result<String, String> {
        let mut psql = program("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-U", "postgres", "-d", database, "-p", &self.port.to_string()]);
        psql.arg("-h").arg(self.path()).args(statements.iter().flat_map(|statement| ["-c", statement]));
        let output = psql.output().expect("psql starts");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// As the superuser, in the database `muster`. Gives a line for each row, with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.psql("muster", &[statement]).unwrap_or_else(|error| panic!("{statement}: {error}"))
    }

    /// With no checkpoint and no goodbye, as in a crash.
    pub fn stop(&self) {
        if let Some(mut server) = self.server.lock().unwrap_or_else(PoisonError::into_inner).take() {
            process::signal(server.id(), Signal::QUIT);
            let _ = server.wait();
        }
    }

    /// Waits until it answers.
    pub fn start_again(&self) {
        let log = File::options().create(true).append(true).open(self.path().join("log")).expect("the log opens");
        let server =
            program("postgres").arg("-D").arg(self.path().join("data")).stdout(Stdio::null()).stderr(log).spawn();
        let mut slot = self.server.lock().unwrap_or_else(PoisonError::into_inner);
        let server = slot.insert(server.expect("PostgreSQL starts"));
        wait_for("PostgreSQL to answer", || {
            assert!(matches!(server.try_wait(), Ok(None)), "PostgreSQL has exited: {}", self.log());
            self.psql("postgres", &["SELECT 1"]).is_ok()
        });
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path().join("log")).unwrap_or_default()).into_owned()
    }
}

/// PostgreSQL refuses to run as root. In a user namespace it is nobody, and still reaches root's folders.
fn program(name: &str) -> Command {
    let path: PathBuf = installed(&format!("postgres/bin/{name}")).expect("scripts/tools has installed PostgreSQL");
    let mut command = Command::new(if is_root() { Path::new("unshare") } else { &path });
    if is_root() {
        command.args(["--map-user=65534", "--map-group=65534"]).arg(&path);
    }
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
    command
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- PostgreSQL\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
