//! Many agents in one process. Each is the real core on a TLS link of its own, and its tasks only wait a second.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, VecDeque},
    net::{IpAddr, Ipv4Addr},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::OptionFuture};
use muster_agent_core::{AgentCore, Config, DialId, Effect, Input};
use muster_model::{
    AssignmentId, Cpus, Place, Resources, Size, Span, Uptime,
    exit::{End, Exit, Status, Usage},
    records::Offer,
};
use muster_protocol::{link::Inventory, wire};
use muster_testkit::Cluster;
use muster_trust::{Token, https_client, random_secret};
use reqwest::{Client, RequestBuilder, StatusCode, Upgraded};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::AsyncWriteExt,
    runtime::Runtime,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

const TASK_MS: u64 = 1000;
const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// The kernel is slow to find a free port on an address that has thousands in use.
const AGENTS_TO_AN_ADDRESS: u32 = 100;

/// Dropping it ends them all.
pub struct Crowd {
    shared: Arc<Shared>,
    _runtime: Runtime,
}

struct Shared {
    url: String,
    token: Token,
    /// By how much a task may be shorter or longer than [`TASK_MS`].
    scatter_ms: AtomicU64,
    welcomed: AtomicU32,
}

impl Crowd {
    pub fn start(cluster: &Cluster, agents: u32, slots: u64) -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).expect("a soft limit can be raised");
        let token: Token = cluster.token("join").parse().expect("the server's token is valid");
        let url = format!("{}{}", cluster.url(), wire::LINK_PATH);
        let shared = Arc::new(Shared { url, token, scatter_ms: AtomicU64::new(0), welcomed: AtomicU32::new(0) });
        let runtime = Runtime::new().expect("a runtime can be started");
        for first in (0..agents).step_by(AGENTS_TO_AN_ADDRESS as usize) {
            let address = IpAddr::from(Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + first));
            let http = https_client(shared.token.authority()).local_address(address).pool_max_idle_per_host(0);
            let http = http.build().expect("TLS can be set up");
            for number in first..agents.min(first + AGENTS_TO_AN_ADDRESS) {
                runtime.spawn(Agent::new(number, slots, shared.clone(), http.clone()).run());
            }
        }
        Self { shared, _runtime: runtime }
    }

    /// From now on tasks differ in length, so that a node's results no longer share their packets.
    pub fn scatter(&self) {
        self.shared.scatter_ms.store(TASK_MS / 2, Relaxed);
    }

    /// How many have a link that the server has welcomed.
    pub fn welcomed(&self) -> u32 {
        self.shared.welcomed.load(Relaxed)
    }
}

struct Agent {
    shared: Arc<Shared>,
    http: Client,
    core: AgentCore,
    credential: String,
    began: Instant,
    inputs: VecDeque<Input>,
    dials: JoinSet<(DialId, Option<Upgraded>)>,
    dialling: HashMap<DialId, AbortHandle>,
    link: Option<(DialId, FramedRead<Upgraded, LengthDelimitedCodec>)>,
    is_welcomed: bool,
    unsent: Vec<u8>,
    /// When each ends, and how many milliseconds it takes.
    tasks: BinaryHeap<Reverse<(Instant, AssignmentId, u64)>>,
}

impl Agent {
    fn new(number: u32, slots: u64, shared: Arc<Shared>, http: Client) -> Self {
        let capacity = Resources::new(Cpus::whole(slots), Size::gib(16));
        let config = Config {
            name: format!("light-{number}"),
            offer: Offer { pool: "default".into(), capacity, ..Offer::default() },
            place: Place { boot: 1, folder: number.into() },
            session: fastrand::u64(..),
            prepared: None,
        };
        Self {
            shared,
            http,
            core: AgentCore::new(config, Uptime(0)),
            credential: random_secret(),
            began: Instant::now(),
            inputs: [Input::Surveyed(Inventory::Complete)].into(),
            dials: JoinSet::new(),
            dialling: HashMap::new(),
            link: None,
            is_welcomed: false,
            unsent: Vec::new(),
            tasks: BinaryHeap::new(),
        }
    }

    async fn run(mut self) {
        let mut alarm = std::pin::pin!(sleep_until(self.began));
        loop {
            self.settle();
            let tick_at = self.began + Duration::from(self.core.wake_at() - Uptime(0));
            let wake_at = self.tasks.peek().map_or(tick_at, |Reverse((end, ..))| tick_at.min(*end));
            if alarm.deadline() != wake_at {
                alarm.as_mut().reset(wake_at);
            }
            let frame =
                OptionFuture::from(self.link.as_mut().map(|(dial, frames)| async { (*dial, frames.next().await) }));
            tokio::select! {
                biased;
                Some((dial, frame)) = frame => self.inputs.push_back(match frame {
                    Some(Ok(frame)) => Input::Message(dial, wire::decode(&frame).expect("the server is of this release")),
                    _ => Input::Disconnected(dial, "the link broke".into()),
                }),
                Some(dialled) = self.dials.join_next() => dialled.into_iter().for_each(|it| self.on_dialled(it)),
                () = &mut alarm => self.on_alarm(),
                // As in the real shell, all that one wake-up causes leaves in one write.
                () = async {}, if !self.unsent.is_empty() => self.flush().await,
            }
        }
    }

    fn on_dialled(&mut self, (dial, stream): (DialId, Option<Upgraded>)) {
        match (self.dialling.remove(&dial), stream) {
            (None, _) => {}
            (Some(_), None) => self.inputs.push_back(Input::Disconnected(dial, "the dial failed".into())),
            (Some(_), Some(stream)) => {
                self.link = Some((dial, LengthDelimitedCodec::builder().new_read(stream)));
                self.inputs.push_back(Input::Connected(dial));
            }
        }
    }

    fn on_alarm(&mut self) {
        let now = Instant::now();
        while let Some(&Reverse((_, id, ms))) = self.tasks.peek().filter(|Reverse((end, ..))| *end <= now) {
            self.tasks.pop();
            let usage = Usage { elapsed_us: ms * 1000, cpu_us: 1000, peak_memory: Size::mib(1) };
            self.inputs.push_back(Input::Exited(id, Exit { usage, ..End::Finished(Status::Code(0)).into() }));
        }
        self.inputs.push_back(Input::Tick);
    }

    fn settle(&mut self) {
        while let Some(input) = self.inputs.pop_front() {
            self.core.handle(Uptime(0) + Span::from(self.began.elapsed()), input);
            while let Some(effect) = self.core.poll_effect() {
                self.perform(effect);
            }
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Dial(dial) => {
                let request = self.http.get(&self.shared.url).bearer_auth(&self.credential);
                let request = wire::link_headers(&self.shared.token.reveal())
                    .into_iter()
                    .fold(request, |request, (name, value)| request.header(name, value));
                self.dialling.insert(dial, self.dials.spawn(async move { (dial, connect(request).await) }));
            }
            Effect::HangUp(dial) => {
                self.dialling.remove(&dial).inspect(AbortHandle::abort);
                if self.link.take_if(|(linked, _)| *linked == dial).is_some() {
                    self.unsent.clear();
                    self.shared.welcomed.fetch_sub(std::mem::take(&mut self.is_welcomed).into(), Relaxed);
                }
            }
            Effect::Send(_, message) => wire::encode(&message, &mut self.unsent),
            Effect::Welcomed => {
                self.is_welcomed = true;
                self.shared.welcomed.fetch_add(1, Relaxed);
            }
            Effect::Start(launch) => {
                let scatter = self.shared.scatter_ms.load(Relaxed);
                let (id, ms) = (launch.order.id, fastrand::u64(TASK_MS - scatter..=TASK_MS + scatter));
                self.tasks.push(Reverse((Instant::now() + Duration::from_millis(ms), id, ms)));
                self.inputs.push_back(Input::Started(id));
            }
            Effect::Do(chore, _) => self.inputs.push_back(Input::ChoreDone(chore, Ok(()))),
            Effect::Stop(id) => panic!("the server stopped assignment {id}, which is healthy"),
            _ => {}
        }
    }

    async fn flush(&mut self) {
        let Some((dial, frames)) = self.link.as_mut() else { return self.unsent.clear() };
        let stream = frames.get_mut();
        if stream.write_all(&self.unsent).await.is_err() || stream.flush().await.is_err() {
            self.inputs.push_back(Input::Disconnected(*dial, "the link broke".into()));
        }
        self.unsent.clear();
    }
}

async fn connect(request: RequestBuilder) -> Option<Upgraded> {
    let response = tokio::time::timeout(DIAL_DEADLINE, request.send()).await.ok()?.ok()?;
    Some(response).filter(|it| it.status() == StatusCode::SWITCHING_PROTOCOLS)?.upgrade().await.ok()
}
