//! An `sshd` on loopback, with its own keys and an account that is not root. To `ssh -F`, it is every host `node*`;
//! nothing listens for any other name.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    os::unix::fs::chown,
    path::{Path, PathBuf},
};

use muster_model::scaling::ProviderKind;
use muster_testkit::{Cluster, Running, has_program, is_root, wait_for};

use crate::MUSTER;

const USER_ID: u32 = 61_022;

pub struct Sshd {
    root: PathBuf,
    /// Of the host `mute`, for a test to listen on.
    pub mute: SocketAddr,
    _daemon: Running,
}

fn package() -> PathBuf {
    Path::new(MUSTER).ancestors().nth(2).unwrap().join("sshd")
}

pub fn is_unpacked() -> bool {
    has_program("ssh") && package().join("usr/sbin/sshd").exists()
}

impl Sshd {
    pub fn start(cluster: &Cluster) -> Self {
        let root = cluster.root().join("sshd");
        let (at, ip) = (root.display(), cluster.address().ip());
        let [port, away, mute] = [0, 1, 2].map(|number| 26_000 + (cluster.address().port() - 20_000) * 3 + number);
        let run = |script: &str| cluster.spawn(cluster.program("sh").args(["-ec", script])).finish().success().text();
        run(&format!(
            "mkdir -p {at}/home {at}/package; cd {at}; cp -r '{}'/*/ package
             for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
             echo \"[{ip}]:{port} $(cat host.pub)\" > known_hosts",
            package().display()
        ));
        let user = if is_root() { "muster-test".to_owned() } else { run("id -un").trim().to_owned() };
        let client = format!(
            "Host node*\nPort {port}\nHost mute\nPort {mute}\nHost *\nHostName {ip}\nPort {away}\nUser {user}\n\
             IdentityFile {at}/user\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {at}/known_hosts\n\
             GlobalKnownHostsFile /dev/null\n"
        );
        fs::write(root.join("config"), client).unwrap();
        // The login prints a line, as many do. Newer releases have split the daemon into several programs.
        let mut server = format!(
            "ListenAddress {ip}:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none\nUsePAM no\n\
             StrictModes no\nAuthenticationMethods publickey\nMaxStartups 100\nSetEnv TESTKIT_CLUSTER={}\n\
             ForceCommand printf Welcome; cd {at}/home && eval \"$SSH_ORIGINAL_COMMAND\"\n",
            cluster.root().display()
        );
        for (key, part) in [("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth")] {
            let path = root.join("package/usr/lib/openssh").join(part);
            server.extend(path.exists().then(|| format!("{key} {}\n", path.display())));
        }
        fs::write(root.join("sshd_config"), server).unwrap();

        let mut script = format!("export LD_LIBRARY_PATH=$(echo {at}/package/usr/lib/*-linux-*); exec");
        let mut command = cluster.program("sh");
        if is_root() {
            // The account exists only in the daemon's own mount namespace.
            fs::write(root.join("passwd"), format!("{user}:*:{USER_ID}:{USER_ID}::{at}/home:/bin/sh\n")).unwrap();
            ["home", "host"].iter().for_each(|name| chown(root.join(name), Some(USER_ID), Some(USER_ID)).unwrap());
            let become_user = format!("setpriv --reuid {USER_ID} --regid {USER_ID} --clear-groups");
            script = format!("mount --bind {at}/passwd /etc/passwd; {script} {become_user}");
            command = cluster.program("unshare");
            command.args(["--mount", "sh"]);
        }
        script += &format!(" {at}/package/usr/sbin/sshd -D -e -f {at}/sshd_config");
        let mut daemon = cluster.spawn(command.args(["-ec", &script]));
        wait_for("sshd to listen", || {
            assert!(daemon.is_running(), "sshd has exited: {}", daemon.stderr());
            TcpStream::connect((ip, port)).is_ok()
        });
        Self { root, mute: SocketAddr::new(ip, mute), _daemon: daemon }
    }

    pub fn config(&self) -> String {
        self.root.join("config").display().to_string()
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.root.join("known_hosts")
    }

    pub fn kind(&self) -> ProviderKind {
        let options = vec!["-F".to_owned(), self.config()];
        ProviderKind::Ssh { hosts: Vec::new(), options, folder: "~/it's $(my) folder".to_owned() }
    }

    /// The files and folders in the account's home that match.
    pub fn find(&self, pattern: &str) -> Vec<PathBuf> {
        let found = muster_testkit::tool::run(&["find", self.root.join("home").to_str().unwrap(), "-path", pattern]);
        found.lines().map(PathBuf::from).collect()
    }
}
