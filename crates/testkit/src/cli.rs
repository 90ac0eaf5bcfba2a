//! Running the command line against a cluster.

use std::{
    fmt,
    fs::{self, File},
    io::Write,
    process::{Child, Command},
    time::Duration,
};

use tempfile::NamedTempFile;

use crate::{Cluster, Launch, PATIENCE, Signal, Value, process, wait::poll};

/// A command that has been started. Its output goes to files, so it never blocks on a reader.
pub struct Running {
    description: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child can be waited for").is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, deadline: Duration) -> Finished {
        let status = poll(deadline, || self.child.try_wait().expect("a child can be waited for"));
        let finished = Finished {
            description: self.description.clone(),
            code: status.and_then(|status| status.code()),
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
        };
        assert!(status.is_some(), "still running after {deadline:?}: {finished:?}");
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn contents(file: &NamedTempFile) -> Vec<u8> {
    fs::read(file.path()).expect("a command's output can be read")
}

pub struct Finished {
    description: String,
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Finished {
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code} of {self:?}");
        self
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits_with(0)
    }

    /// Standard output.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Standard error.
    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}

/// A refusal is one line on standard error, and nothing else.
#[track_caller]
pub fn assert_refused(finished: Finished, code: i32, cause: &str) {
    let finished = finished.exits_with(code);
    let errors = finished.errors();
    let is_one_line = errors.starts_with("muster: ") && errors.lines().count() == 1;
    assert!(is_one_line && errors.contains(cause) && finished.stdout.is_empty(), "expected {cause:?} of {finished:?}");
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

impl fmt::Debug for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |bytes: &[u8]| String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(2000)..]).into_owned();
        let (stdout, stderr) = (end(&self.stdout), end(&self.stderr));
        write!(f, "{}\nexit code: {:?}\nstdout: {stdout}\nstderr: {stderr}", self.description, self.code)
    }
}

impl Cluster {
    /// `muster ARGS` with the admin's token, if the cluster has a server, for the caller to adjust and [`Self::spawn`].
    pub fn command(&self, args: &[&str]) -> Command {
        self.command_with(&Launch::flags(args))
    }

    pub fn command_with(&self, launch: &Launch) -> Command {
        self.prepare(&[], launch, self.has_server().then_some("admin"))
    }

    #[track_caller]
    pub fn spawn(&self, command: &mut Command) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(self.root()).expect("a file can be made"));
        let share = |file: &NamedTempFile| file.as_file().try_clone().expect("a file can be shared");
        let description = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let spawned = command.stdout(share(&stdout)).stderr(share(&stderr)).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Running { description, child, stdout, stderr }
    }

    #[track_caller]
    pub fn muster_in_background(&self, args: &[&str]) -> Running {
        self.spawn(&mut self.command(args))
    }

    /// Runs `muster ARGS` to its end, whatever its exit code.
    #[track_caller]
    pub fn muster(&self, args: &[&str]) -> Finished {
        self.muster_in_background(args).finish()
    }

    #[track_caller]
    pub fn muster_with_input(&self, args: &[&str], input: &[u8]) -> Finished {
        let mut file = NamedTempFile::new_in(self.root()).expect("a file can be made");
        file.write_all(input).expect("the input can be written");
        self.spawn(self.command(args).stdin(File::open(file.path()).expect("the input can be read"))).finish()
    }

    /// What `muster ARGS --json` prints.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.muster(&[args, &["--json"]].concat()).success().json()
    }

    /// The id that `muster submit ARGS` prints.
    #[track_caller]
    pub fn submit(&self, args: &[&str]) -> String {
        self.muster(&[&["submit"], args].concat()).success().text().trim().to_owned()
    }

    /// Submits a job whose `command` is the string `script`.
    #[track_caller]
    pub fn submit_script(&self, flags: &[&str], script: &str) -> String {
        self.submit(&[flags, &["--command", script]].concat())
    }

    #[track_caller]
    pub fn wait(&self, job: &str) -> Finished {
        self.muster(&["wait", job])
    }

    /// Runs `muster pool apply` on a file with this text, whatever its exit code.
    #[track_caller]
    pub fn apply_pool(&self, file: impl ToString) -> Finished {
        self.muster(&["pool", "apply", "-f", &self.write("pool.yaml", file.to_string())])
    }

    #[track_caller]
    pub fn create_token(&self, name: &str, role: &str) -> String {
        self.muster(&["token", "create", name, "--role", role]).success().text().trim().to_owned()
    }

    /// The status and the body of a request to the server, by a client that shares no code with it.
    #[track_caller]
    pub fn curl(&self, token: &str, path: &str, flags: &[&str]) -> (u16, String) {
        let mut curl = self.program("curl");
        curl.args(["-sSg", "-w", "%{http_code}", "-H", &format!("Authorization: Bearer {token}"), "--cacert"]);
        curl.arg(self.server().data_dir().join("ca.pem")).args(flags).arg(self.url() + path);
        let mut body = self.spawn(&mut curl).finish().success().text();
        (body.split_off(body.len() - 3).parse().expect("curl prints the status last"), body)
    }
}
