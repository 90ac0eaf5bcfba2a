//! A cluster with a MinIO beside it. The tests reach it through `curl`, and so share no code with the agent.

use std::{
    cell::RefCell,
    net::SocketAddr,
    ops::Deref,
    process::{Child, Output, Stdio},
};

use muster_testkit::{Cluster, Daemon, Launch, installed, wait_for};

use crate::MUSTER;

macro_rules! require_minio {
    () => {
        muster_testkit::require!(muster_testkit::installed("conda/bin/minio").is_some(), "it needs `minio`");
        muster_testkit::require!(muster_testkit::has_program("curl"), "it needs `curl`");
    };
}
pub(crate) use require_minio;

pub const USER: &str = "tester";
pub const PASSWORD: &str = "not-a-real-secret";

pub struct Scene {
    cluster: Cluster,
    pub store: SocketAddr,
    minio: RefCell<Option<Child>>,
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.stop_store();
    }
}

/// No credentials, and no way to look for any outside the machine.
pub fn aimed_at(store: SocketAddr, flags: &[&str]) -> Launch {
    Launch::flags(flags).env("AWS_ENDPOINT_URL", &format!("http://{store}")).env("AWS_EC2_METADATA_DISABLED", "true")
}

pub fn authorized(store: SocketAddr, flags: &[&str]) -> Launch {
    aimed_at(store, flags).env("AWS_ACCESS_KEY_ID", USER).env("AWS_SECRET_ACCESS_KEY", PASSWORD)
}

impl Scene {
    /// With an empty bucket `data`, and no agent.
    pub fn new(server_flags: &[&str]) -> Self {
        Self::around(Cluster::start(MUSTER, server_flags))
    }

    pub fn around(cluster: Cluster) -> Self {
        let store = SocketAddr::new(cluster.address().ip(), cluster.address().port() + 1000);
        let scene = Self { cluster, store, minio: RefCell::default() };
        scene.start_store();
        scene
    }

    pub fn start_store(&self) {
        let mut minio = self.program(installed("conda/bin/minio").unwrap());
        minio.args(["server", "--quiet", "--address", &self.store.to_string()]).arg(self.root().join("minio"));
        minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")]);
        minio.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]).stdout(Stdio::null());
        self.minio.replace(Some(minio.spawn().unwrap()));
        wait_for("MinIO to have the bucket", || {
            self.curl("", &["-X", "PUT"]);
            self.curl("", &["--head"]).status.success()
        });
    }

    pub fn stop_store(&self) {
        if let Some(mut minio) = self.minio.take() {
            let _ = (minio.kill(), minio.wait());
        }
    }

    pub fn join(&self, name: &str, cpus: &str) -> Daemon {
        self.agent_with(name, authorized(self.store, &["--cpus", cpus]))
    }

    pub fn curl(&self, rest: &str, flags: &[&str]) -> Output {
        let mut curl = self.program("curl");
        curl.args(["-sSf", "--max-time", "300", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["-u", &format!("{USER}:{PASSWORD}"), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(flags).arg(format!("http://{}/data{rest}", self.store)).output().unwrap()
    }

    #[track_caller]
    pub fn put(&self, key: &str, contents: impl AsRef<[u8]>) {
        let file = self.write(".object", contents);
        let put = self.curl(&path(key), &["-X", "PUT", "--data-binary", &format!("@{file}")]);
        assert!(put.status.success(), "{put:?}");
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let got = self.curl(&path(key), &[]);
        got.status.success().then(|| String::from_utf8_lossy(&got.stdout).into_owned())
    }

    pub fn unfinished_uploads(&self) -> usize {
        let listed = self.curl("?uploads=", &[]);
        assert!(listed.status.success(), "{listed:?}");
        String::from_utf8_lossy(&listed.stdout).matches("<UploadId>").count()
    }
}

fn path(key: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    let encode = |byte: u8| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    format!("/{}", key.bytes().map(encode).collect::<String>())
}
