//! Images that are made here, and named for a registry on loopback. Dropping this removes them and their containers.

use std::{path::Path, process::Command};

use muster_model::{Volume, scaling::ProviderKind};
use muster_testkit::Cluster;

const APPLETS: &str = "cat echo id setsid sh sleep true";

pub struct Images<'a> {
    cluster: &'a Cluster,
    label: String,
}

pub fn can_be_made() -> bool {
    let succeeds = |program, argument| Command::new(program).arg(argument).output().is_ok_and(|it| it.status.success());
    succeeds("docker", "ps") && Path::new("/bin/busybox").exists() && !succeeds("ldd", "/bin/busybox")
}

/// Nothing if it fails.
pub fn docker(args: &[&str]) -> String {
    String::from_utf8_lossy(&Command::new("docker").args(args).output().unwrap().stdout).trim().to_owned()
}

impl<'a> Images<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        Self { cluster, label: format!("muster-test={}", cluster.root().display()) }
    }

    /// Nothing listens at its registry.
    pub fn name(&self, name: &str) -> String {
        format!("{}:19999/{name}-{}:1", self.cluster.address().ip(), self.cluster.address().port())
    }

    /// With these lines of a Dockerfile.
    pub fn with_libraries(&self, lines: &[&str]) -> String {
        let binary = self.cluster.binary().display();
        self.make("libraries", &format!("cp -L --parents $(ldd '{binary}' | grep -o '/[^ ]*') ."), lines)
    }

    pub fn without_libraries(&self) -> String {
        self.make("bare", "", &[])
    }

    fn make(&self, name: &str, furnish: &str, lines: &[&str]) -> String {
        let (image, label) = (self.name(name), &self.label);
        let changes: String = lines.iter().map(|line| format!("--change '{line}' ")).collect();
        let script = format!(
            "mkdir -p {name}/bin; cd {name}; cp /bin/busybox bin; echo '{label}' > maker
             for applet in {APPLETS}; do ln -s busybox bin/$applet; done
             {furnish}
             tar --mode=a+rX -c . | docker import --change 'LABEL {label}' {changes} - {image}"
        );
        self.cluster.spawn(self.cluster.program("sh").args(["-ec", &script])).finish().success();
        image
    }

    /// Its machines can reach the cluster's ledgers and gates.
    pub fn kind(&self, image: &str) -> ProviderKind {
        let root = self.cluster.root().display().to_string();
        let volumes = vec![Volume { host: root.clone(), container: root, read_only: false }];
        ProviderKind::Docker { image: image.to_owned(), network: None, volumes }
    }

    /// In any state.
    pub fn containers(&self) -> Vec<String> {
        self.list(&["ps", "--all"])
    }

    fn list(&self, command: &[&str]) -> Vec<String> {
        let ids = docker(&[command, &["--quiet", "--filter", &format!("label={}", self.label)]].concat());
        ids.lines().map(str::to_owned).collect()
    }
}

impl Drop for Images<'_> {
    fn drop(&mut self) {
        // Or it would replace the containers.
        if self.cluster.server().is_running() {
            self.cluster.server().kill();
        }
        self.containers().iter().for_each(|id| drop(docker(&["rm", "--force", "--volumes", id])));
        self.list(&["images"]).iter().for_each(|id| drop(docker(&["rmi", "--force", id])));
    }
}
