//! One moto for all the tests that run at a time, since it is slow to start. Each has an account of its own.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use muster_testkit::{Cluster, PATIENCE, Running, installed, wait_for};

use crate::clouds::{MUSTER, http::Response};

pub const REGION: &str = "eu-west-1";

pub struct Moto {
    _process: Running,
    cluster: Cluster,
}

#[derive(Clone, Copy)]
pub struct Account {
    moto: SocketAddr,
    id: u64,
}

pub fn python() -> Option<PathBuf> {
    installed("py/bin/moto_server").and(installed("py/bin/python"))
}

impl Moto {
    pub fn shared() -> Arc<Self> {
        static LIVING: Mutex<Weak<Moto>> = Mutex::new(Weak::new());
        let mut living = LIVING.lock().unwrap_or_else(PoisonError::into_inner);
        let moto = living.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *living = Arc::downgrade(&moto);
        moto
    }

    fn start() -> Self {
        let cluster = Cluster::new(MUSTER);
        let (address, mut command) = (cluster.address(), cluster.program(python().unwrap()));
        command.args(["-m", "moto.server", "-H", &address.ip().to_string(), "-p", &address.port().to_string()]);
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let mut process = cluster.spawn(&mut command);
        wait_for("moto to listen", || {
            assert!(process.is_running(), "{}", process.stderr());
            TcpStream::connect(address).is_ok()
        });
        Self { _process: process, cluster }
    }

    pub fn account(&self) -> Account {
        static NEXT: AtomicU64 = AtomicU64::new(100_000_000_000);
        Account { moto: self.cluster.address(), id: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Account {
    /// `None` once moto has ended. It takes the service and the region from the signature, and checks no more of it.
    pub fn post(&self, service: &str, headers: &str, body: &str) -> Option<Response> {
        let mut stream = TcpStream::connect(self.moto).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        let scope = format!("Credential=test/20300101/{REGION}/{service}/aws4_request");
        let head = format!(
            "POST / HTTP/1.0\r\nhost: {}\r\nx-moto-account-id: {}\r\n{headers}\r\ncontent-length: {}\r\n\
             authorization: AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0",
            self.moto,
            self.id,
            body.len()
        );
        let mut answer = String::new();
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).and(stream.read_to_string(&mut answer)).ok()?;
        Some(Response::new(answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1))
    }

    pub fn send(&self, form: &str) -> Option<Response> {
        self.post("ec2", "content-type: application/x-www-form-urlencoded", form)
    }

    #[track_caller]
    pub fn ask(&self, action: &str, form: &str) -> String {
        let answer = self.send(&format!("Action={action}&Version=2016-11-15&{form}")).unwrap();
        assert_eq!(answer.status, 200, "{action}: {}", answer.body);
        answer.body
    }

    pub fn ssm(&self, target: &str, body: &str) -> Option<Response> {
        self.post("ssm", &format!("content-type: application/x-amz-json-1.1\r\nx-amz-target: {target}"), body)
    }
}

/// The text of each element of this name.
pub fn texts(xml: &str, element: &str) -> Vec<String> {
    xml.split(&format!("<{element}>")).skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
}
