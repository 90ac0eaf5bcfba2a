//! A real registry on loopback, which a test stops and starts.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
};

use muster_testkit::{Running, json, wait_for};

use crate::yard::Yard;

/// The user `ali`, with the password `sesame`.
const HTPASSWD: &str = "ali:$2b$04$P3kINfYBeH.XdEC/4FWCNOWGIWCJ92jATod7hV5sWme8zruSpOnOi\n";

pub struct Registry<'a> {
    yard: &'a Yard,
    pub address: SocketAddr,
    process: Option<Running>,
}

impl<'a> Registry<'a> {
    pub fn new(yard: &'a Yard, number: u16) -> Self {
        let mut registry = Self { yard, address: yard.registry_address(number), process: None };
        registry.start();
        registry
    }

    pub fn start(&mut self) {
        self.start_with(false);
    }

    pub fn make_private(&mut self) {
        self.stop();
        self.start_with(true);
    }

    fn start_with(&mut self, is_private: bool) {
        let (yard, name) = (self.yard, format!("registry-{}", self.address.port()));
        fs::create_dir_all(yard.work().join(&name)).unwrap();
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": yard.work().join(&name)}},
            "http": {"addr": self.address.to_string()},
        });
        if is_private {
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": yard.write("htpasswd", HTPASSWD)}});
        }
        let config = yard.write(&format!("{name}.yml"), config.to_string());
        let mut process = yard.spawn(yard.program("docker-registry").args(["serve", &config]));
        wait_for("the registry to listen", || {
            assert!(process.is_running(), "{}", process.stderr());
            TcpStream::connect(self.address).is_ok()
        });
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Moves an image from the node to this registry, and gives its digest.
    pub fn take(&self, image: &str) -> String {
        let here = format!("{}/{}", self.address, image.split_once('/').unwrap().1);
        self.yard.docker(&["tag", image, &here]);
        let said = self.yard.docker(&["push", &here]);
        self.yard.docker(&["rmi", "--force", self.yard.docker(&["images", "--quiet", &here]).trim()]);
        said.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap().to_owned()
    }

    /// How often a pull has asked for this tag since the registry's start.
    pub fn pulls(&self, name: &str) -> usize {
        let log = self.process.as_ref().unwrap().stdout();
        log.lines().filter(|line| line.contains(&format!("\"HEAD /v2/team/{name}/manifests/1 "))).count()
    }
}
