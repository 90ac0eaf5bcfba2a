//! A cluster with images of its own. Dropping it removes them, their containers, and the test's mounts.

use std::{
    fs,
    net::SocketAddr,
    ops::Deref,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use muster_testkit::{Cluster, Daemon, Launch, Scratch, Value, process, wait_for};

use crate::MUSTER;

pub const MACHINE_SOCKET: &str = "/var/run/docker.sock";
const BUSYBOX: &str = "/bin/busybox";
const APPLETS: &str = "cat chmod dd df echo env head id ls mkdir printf setsid sh sleep stat stty touch true yes";

pub struct Yard {
    cluster: Cluster,
    /// After the cluster, so that nothing is made or mounted while they are cleared.
    docker: Docker,
    scratch: Scratch,
}

/// The test's images carry a label, and their containers inherit it.
struct Docker {
    host: String,
    label: String,
}

pub fn has_docker() -> bool {
    let answer = Command::new("docker").args(["--host", &format!("unix://{MACHINE_SOCKET}"), "ps"]).output();
    answer.is_ok_and(|answer| answer.status.success())
}

pub fn has_static_busybox() -> bool {
    Path::new(BUSYBOX).exists() && Command::new("ldd").arg(BUSYBOX).output().is_ok_and(|it| !it.status.success())
}

impl Deref for Yard {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Yard {
    /// With the machine's daemon, and no agent.
    pub fn new(server_flags: &[&str]) -> Self {
        let cluster = Cluster::start(MUSTER, server_flags);
        let label = format!("muster-test={}", cluster.root().display());
        let scratch = Scratch::create();
        Self { cluster, docker: Docker { host: format!("unix://{MACHINE_SOCKET}"), label }, scratch }
    }

    /// With the node `a`, and an image.
    pub fn ready(cpus: u32) -> (Self, String) {
        let yard = Self::new(&[]);
        yard.join("a", cpus);
        let image = yard.image("plain", &[]);
        (yard, image)
    }

    pub fn with_own_daemon() -> Self {
        let mut yard = Self::new(&[]);
        yard.docker.host = format!("unix://{}/docker.sock", yard.scratch().display());
        yard
    }

    pub fn docker_host(&self) -> &str {
        &self.docker.host
    }

    /// A folder beneath which a test may mount.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn launch(&self, cpus: u32) -> Launch {
        Launch::flags(&["--cpus", &cpus.to_string(), "--memory", "4GiB"]).env("DOCKER_HOST", &self.docker.host)
    }

    pub fn join(&self, name: &str, cpus: u32) -> Daemon {
        self.agent_with(name, self.launch(cpus))
    }

    pub fn node_state(&self, name: &str) -> Value {
        self.cluster.node(name).unwrap()["state"].clone()
    }

    /// One of three on loopback that no other test has.
    pub fn registry_address(&self, number: u16) -> SocketAddr {
        SocketAddr::new(self.address().ip(), 25_000 + (self.address().port() - 20_000) * 3 + number)
    }

    #[track_caller]
    pub fn run_program(&self, words: &[&str]) -> String {
        let mut command = self.program(words[0]);
        self.spawn(command.args(&words[1..]).env("DOCKER_HOST", &self.docker.host)).finish().success().text()
    }

    #[track_caller]
    pub fn docker(&self, args: &[&str]) -> String {
        self.run_program(&[&["docker"], args].concat())
    }

    /// Makes an image of busybox with these lines of a Dockerfile. It is named for registry 0.
    pub fn image(&self, name: &str, lines: &[&str]) -> String {
        let (tree, archive) = (self.root().join("tree"), self.root().join("tree.tar").display().to_string());
        if !tree.exists() {
            fs::create_dir_all(tree.join("bin")).unwrap();
            fs::copy(BUSYBOX, tree.join("bin/busybox")).unwrap();
            APPLETS.split(' ').for_each(|applet| symlink("busybox", tree.join("bin").join(applet)).unwrap());
            // So that no other test's images share its layer.
            fs::write(tree.join("maker"), &self.docker.label).unwrap();
            self.run_program(&["tar", "--mode=a+rX", "-C", tree.to_str().unwrap(), "-cf", &archive, "."]);
        }
        let (image, label) =
            (format!("{}/team/{name}:1", self.registry_address(0)), format!("LABEL {}", self.docker.label));
        let changes = lines.iter().copied().chain([label.as_str()]).flat_map(|line| ["--change", line]);
        self.docker(&["import"].into_iter().chain(changes).chain([archive.as_str(), &image]).collect::<Vec<_>>());
        image
    }

    /// Submits a script that can reach the cluster's ledgers and gates.
    #[track_caller]
    pub fn submit_in(&self, image: &str, flags: &[&str], script: &str) -> String {
        self.submit_script(&[&["--image", image, "--volume", self.root().to_str().unwrap()], flags].concat(), script)
    }

    /// In any state.
    pub fn containers(&self) -> Vec<String> {
        self.docker.list(&["ps", "--all"])
    }

    #[track_caller]
    pub fn wait_for_no_container(&self) {
        wait_for("the containers to be removed", || self.containers().is_empty());
    }

    /// Those that have a container, and the keepers proper.
    pub fn minders_and_keepers(&self) -> (Vec<u32>, Vec<u32>) {
        self.keepers().into_iter().partition(|pid| process::arguments(*pid).iter().any(|word| word == "--container"))
    }

    pub fn attempts(&self, job: &str) -> Vec<Value> {
        self.tasks(job).iter().flat_map(|task| task["attempts"].as_array().unwrap().clone()).collect()
    }

    #[track_caller]
    pub fn wait_for_why(&self, job: &str, words: &str) {
        self.wait_for_words(&["why", job], words);
    }

    /// Waits for a job to fail, and gives the reason of its first attempt.
    #[track_caller]
    pub fn failure(&self, job: &str) -> String {
        self.wait(job).exits_with(1);
        self.attempts(job)[0]["reason"].as_str().unwrap().to_owned()
    }

    pub fn folder(&self, name: &str, mode: u32) -> String {
        let folder = self.work().join(name);
        fs::create_dir_all(&folder).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
        folder.display().to_string()
    }
}

impl Docker {
    /// Nothing if the daemon is away.
    fn output(&self, args: &[&str]) -> String {
        let output = Command::new("docker").args(["--host", &self.host]).args(args).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn list(&self, command: &[&str]) -> Vec<String> {
        let ids = self.output(&[command, &["--quiet", "--filter", &format!("label={}", self.label)]].concat());
        ids.lines().map(str::to_owned).collect()
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        self.list(&["ps", "--all"]).iter().for_each(|id| drop(self.output(&["rm", "--force", "--volumes", id])));
        self.list(&["images"]).iter().for_each(|id| drop(self.output(&["rmi", "--force", id])));
    }
}
