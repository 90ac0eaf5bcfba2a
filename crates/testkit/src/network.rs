//! A network that a test can cut. It needs root.
//!
//! Its namespaces have no names: they last as long as a descriptor or a process holds them. So nothing of it is left
//! however the test ends, and the host's own interfaces and rules are never touched.

use std::{
    fs::File,
    io::Read,
    marker::PhantomData,
    net::{Ipv4Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd},
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Cluster, Launch, tool};

const HUB: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

struct Namespace(File);

impl Namespace {
    #[track_caller]
    fn create() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-c", "echo; read _"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut maker = unshare.spawn().expect("`unshare` can be started");
        let made = maker.stdout.as_mut().expect("its output is piped").read_exact(&mut [0]);
        let handle = made.and_then(|()| File::open(format!("/proc/{}/ns/net", maker.id())));
        let _ = maker.kill();
        let _ = maker.wait();
        Self(handle.expect("a network namespace can be made"))
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("a network namespace can be entered");
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        tool::run(&["nsenter", &format!("--net={}", self.path()), "sh", "-ec", script])
    }

    /// At the receiver, so that the sender learns nothing of it.
    #[track_caller]
    fn drop_arrivals(&self, table: &str, matching: &str) {
        let chain = format!("chain arrivals {{ type filter hook input priority 0; {matching} drop; }}");
        self.shell(&format!("nft 'table ip {table} {{ {chain}; }}'"));
    }

    #[track_caller]
    fn accept_arrivals(&self, table: &str) {
        self.shell(&format!("nft 'add table ip {table}; delete table ip {table}'"));
    }
}

/// The thread that makes it lives at its hub until it is dropped, and so do the threads and processes that it starts:
/// the server, the commands, and every agent that is not on a [`Machine`].
pub struct Network {
    hub: Arc<Namespace>,
    origin: Namespace,
    machines: AtomicU8,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Network {
    pub const PROGRAMS: [&str; 5] = ["unshare", "nsenter", "ip", "ss", "nft"];
    /// For [`crate::Cluster::listening_on`].
    pub const SERVER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(HUB), 7420);

    #[track_caller]
    pub fn enter() -> Self {
        let origin = Namespace(File::open("/proc/thread-self/ns/net").expect("the thread has a network namespace"));
        let hub = Namespace::create();
        // Left alone, a bridge changes its hardware address as ports are added.
        hub.shell(&format!(
            "ip link set lo up
             ip link add name hub address 02:00:00:00:00:01 up type bridge
             ip address add {HUB}/24 dev hub"
        ));
        hub.enter();
        Self { hub: Arc::new(hub), origin, machines: AtomicU8::new(0), _stays_on_its_thread: PhantomData }
    }

    /// With a server at the hub that is ready.
    #[track_caller]
    pub fn with_server(binary: impl AsRef<Path>, server_flags: &[&str]) -> (Self, Cluster) {
        let network = Self::enter();
        let cluster = Cluster::new(binary).listening_on(Self::SERVER);
        cluster.start_server(Launch::flags(server_flags));
        (network, cluster)
    }

    #[track_caller]
    pub fn machine(&self) -> Machine {
        let number = self.machines.fetch_add(1, Ordering::Relaxed) + 2;
        let [a, b, c, _] = HUB.octets();
        let (own, name, address) = (Namespace::create(), format!("machine{number}"), Ipv4Addr::new(a, b, c, number));
        self.hub.shell(&format!(
            "ip link add name {name} type veth peer name eth0 netns {}
             ip link set dev {name} master hub up",
            own.path()
        ));
        own.shell(&format!("ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up"));
        Machine { hub: self.hub.clone(), own, name, address }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.origin.enter();
    }
}

/// The packets that a cut drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToAgent,
    Both,
}

/// A namespace with a cable to the hub.
pub struct Machine {
    hub: Arc<Namespace>,
    own: Namespace,
    name: String,
    address: Ipv4Addr,
}

impl Machine {
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub fn launch(&self, flags: &[&str]) -> Launch {
        Launch::flags(flags).wrapper(&["nsenter", &format!("--net={}", self.own.path())])
    }

    #[track_caller]
    pub fn cut(&self, direction: Direction) {
        if direction != Direction::ToAgent {
            self.hub.drop_arrivals(&self.name, &format!("ip saddr {}", self.address));
        }
        if direction != Direction::ToServer {
            self.own.drop_arrivals(&self.name, &format!("ip saddr {HUB}"));
        }
    }

    /// Drops the packets of the connections that are open now, as a router does that has forgotten them.
    #[track_caller]
    pub fn cut_open_connections(&self) {
        let listed = self.own.shell("ss --no-header --numeric --tcp state established");
        let own = format!("{}:", self.address);
        let ports: Vec<_> = listed.split_whitespace().filter_map(|word| word.strip_prefix(&own)).collect();
        assert!(!ports.is_empty(), "{} has no open connection", self.name);
        let ports = ports.join(", ");
        self.hub.drop_arrivals(&self.name, &format!("ip saddr {} tcp sport {{ {ports} }}", self.address));
        self.own.drop_arrivals(&self.name, &format!("tcp dport {{ {ports} }}"));
    }

    #[track_caller]
    pub fn heal(&self) {
        self.own.accept_arrivals(&self.name);
        self.hub.accept_arrivals(&self.name);
    }
}
