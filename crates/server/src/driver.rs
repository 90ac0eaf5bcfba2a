//! The one task that owns the core. It never waits for the disk, or for a link.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use muster_core::{Call, CallId, Core, Effect, Input, Invitation, LinkId, Now, Rejection, Reply, Request, RequestId};
use muster_model::{
    FileId, JobId, Span,
    records::{Batch, Digest, JobHeader, Snapshot},
    scaling::{CallError, Sighting},
};
use muster_protocol::link::{Hello, ToAgent, ToServer};
use muster_store::Store;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    activity::{Activity, Busy},
    blocking::blocking,
    clock::Clock,
    commits,
    link::{Outbox, Outgoing},
    machines::Machines,
    news::News,
    vitals::Vitals,
};

/// A sender that finds this many waiting waits its turn.
const QUEUE: usize = 1024;
const CONFIRM_PAUSE: std::time::Duration = std::time::Duration::from_secs(1);

type Answer = oneshot::Sender<Result<Reply, Rejection>>;

enum Command {
    Tick,
    Committed,
    LinkOpened { link: LinkId, credential: Digest, invitation: Invitation, hello: Box<Hello>, outbox: Outbox },
    Messages(LinkId, Vec<ToServer>),
    LinkClosed(LinkId, String),
    Request { by: String, request: Request, answer: Answer },
    Called(CallId, Result<Vec<Sighting>, CallError>),
    BootFailed { machine: String, cause: String },
    Query(Box<dyn FnOnce(&Core) + Send>),
}

#[derive(Debug, thiserror::Error)]
#[error("the server is stopping")]
pub struct Stopping;

#[derive(Clone)]
pub struct CoreHandle {
    commands: mpsc::Sender<Command>,
    last_link: Arc<AtomicU64>,
}

impl CoreHandle {
    /// The answer comes once the change is durable.
    pub async fn request(&self, by: &str, request: Request) -> Result<Result<Reply, Rejection>, Stopping> {
        let (answer, answered) = oneshot::channel();
        self.send(Command::Request { by: by.to_owned(), request, answer }).await?;
        answered.await.map_err(|_| Stopping)
    }

    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Stopping> {
        let (answer, answered) = oneshot::channel();
        self.send(Command::Query(Box::new(move |core| drop(answer.send(query(core)))))).await?;
        answered.await.map_err(|_| Stopping)
    }

    /// Call it before the agent may speak: the core tells the newer of two links by its number.
    pub fn number_link(&self) -> LinkId {
        LinkId(self.last_link.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub async fn link_opened(
        &self,
        link: LinkId,
        credential: Digest,
        invitation: Invitation,
        hello: Box<Hello>,
        outbox: Outbox,
    ) -> Result<(), Stopping> {
        self.send(Command::LinkOpened { link, credential, invitation, hello, outbox }).await
    }

    pub async fn messages(&self, link: LinkId, messages: Vec<ToServer>) -> Result<(), Stopping> {
        self.send(Command::Messages(link, messages)).await
    }

    pub async fn link_closed(&self, link: LinkId, cause: String) -> Result<(), Stopping> {
        self.send(Command::LinkClosed(link, cause)).await
    }

    pub async fn boot_failed(&self, machine: String, cause: String) -> Result<(), Stopping> {
        self.send(Command::BootFailed { machine, cause }).await
    }

    /// Blocks. If the core has gone, there is nobody left to tell.
    pub fn committed(&self) {
        let _ = self.commands.blocking_send(Command::Committed);
    }

    async fn send(&self, command: Command) -> Result<(), Stopping> {
        self.commands.send(command).await.map_err(|_| Stopping)
    }
}

pub fn start(
    vitals: &Vitals,
    config: muster_core::Config,
    snapshot: Snapshot,
    store: Arc<Store>,
    news: Arc<News>,
    activity: Arc<Activity>,
    machines: Arc<Machines>,
) -> io::Result<CoreHandle> {
    let (commands, queue) = mpsc::channel(QUEUE);
    let handle = CoreHandle { commands, last_link: Arc::default() };
    let clock = Clock::start();
    let tables = snapshot.jobs.iter().filter_map(|job| table_of(&job.header)).collect();
    let core = Core::restore(config, snapshot, clock.now());
    let (tick_interval, interval) = watch::channel(core.tick_interval());
    let driver = Driver {
        needed: is_needed(&core).then(|| activity.busy()),
        core,
        commits: commits::start(vitals, store.clone(), news, handle.clone())?,
        links: HashMap::new(),
        answers: HashMap::new(),
        last_request: 0,
        tables,
        tick_interval,
        activity,
        machines,
        store,
        vitals: vitals.clone(),
        handle: handle.clone(),
    };
    vitals.spawn("the core", driver.run(clock, queue));
    vitals.spawn("the timer", tick(handle.clone(), interval));
    Ok(handle)
}

/// Ticks share the runtime and the queue with the agents' messages, so a stall of those stops the count of silence.
async fn tick(core: CoreHandle, mut interval: watch::Receiver<Span>) {
    loop {
        let pause = *interval.borrow_and_update();
        let _ = tokio::time::timeout(pause.into(), interval.changed()).await;
        if core.send(Command::Tick).await.is_err() {
            return;
        }
    }
}

/// Nobody else would delete its machines.
fn is_needed(core: &Core) -> bool {
    core.has_unfinished_jobs() || core.has_machines()
}

fn table_of(job: &JobHeader) -> Option<(JobId, FileId)> {
    Some((job.id, job.spec.table.clone()?))
}

struct Driver {
    core: Core,
    commits: std::sync::mpsc::SyncSender<Batch>,
    links: HashMap<LinkId, Outbox>,
    answers: HashMap<RequestId, Answer>,
    last_request: u64,
    tables: HashMap<JobId, FileId>,
    tick_interval: watch::Sender<Span>,
    activity: Arc<Activity>,
    needed: Option<Busy>,
    machines: Arc<Machines>,
    store: Arc<Store>,
    vitals: Vitals,
    handle: CoreHandle,
}

impl Driver {
    async fn run(mut self, clock: Clock, mut queue: mpsc::Receiver<Command>) {
        let mut burst = Vec::new();
        loop {
            let now = clock.now();
            for command in burst.drain(..) {
                self.handle(now, command);
            }
            self.settle(now);
            if queue.recv_many(&mut burst, QUEUE).await == 0 {
                return;
            }
        }
    }

    fn handle(&mut self, now: Now, command: Command) {
        let input = match command {
            Command::Tick => Input::Tick,
            Command::Committed => Input::Committed,
            Command::LinkOpened { link, credential, invitation, hello, outbox } => {
                self.links.insert(link, outbox);
                self.core.handle(now, Input::LinkOpened { link, credential, invitation });
                Input::Message(link, ToServer::Hello(hello))
            }
            Command::Messages(link, messages) if self.links.contains_key(&link) => {
                return messages.into_iter().for_each(|message| self.core.handle(now, Input::Message(link, message)));
            }
            Command::Messages(..) => return,
            Command::LinkClosed(link, cause) => return self.hang_up(now, link, cause),
            Command::Request { by, request, answer } => {
                if let Request::Retry(job) = &request {
                    self.tables.extend(table_of(&job.header));
                }
                self.last_request += 1;
                let id = RequestId(self.last_request);
                self.answers.insert(id, answer);
                Input::Request { id, by, request }
            }
            Command::Called(call, answer) => Input::Called(call, answer),
            Command::BootFailed { machine, cause } => Input::BootFailed { machine, cause },
            Command::Query(query) => return query(&self.core),
        };
        self.core.handle(now, input);
    }

    fn settle(&mut self, now: Now) {
        loop {
            if let Some(batch) = self.core.poll_commit(now) {
                self.commit(batch);
            }
            let mut unsent = Vec::new();
            while let Some(effect) = self.core.poll_effect() {
                self.perform(effect, &mut unsent);
            }
            unsent.retain(|link| self.links.get_mut(link).is_some_and(|outbox| !outbox.send()));
            if unsent.is_empty() {
                break;
            }
            for link in unsent {
                self.hang_up(now, link, "the agent does not take its messages".into());
            }
        }
        if is_needed(&self.core) != self.needed.is_some() {
            self.needed = is_needed(&self.core).then(|| self.activity.busy());
        }
        let interval = self.core.tick_interval();
        if *self.tick_interval.borrow() != interval {
            self.tick_interval.send_replace(interval);
        }
    }

    fn commit(&mut self, batch: Batch) {
        self.tables.extend(batch.submitted.iter().filter_map(table_of));
        for job in &batch.deleted {
            self.tables.remove(job);
        }
        self.machines.follow(&batch);
        // There is always room. If the thread has died, the server is failing already.
        let _ = self.commits.try_send(batch);
    }

    /// `unsent` gathers the links that have a burst to send.
    fn perform(&mut self, effect: Effect, unsent: &mut Vec<LinkId>) {
        match effect {
            Effect::Send(link, message) => {
                let table = if let ToAgent::Job(job, _) = &message { self.tables.get(job).cloned() } else { None };
                if self.links.get_mut(&link).is_some_and(|outbox| outbox.add(Outgoing { message, table })) {
                    unsent.push(link);
                }
            }
            Effect::Close(link) => drop(self.links.remove(&link).map(|mut outbox| outbox.send())),
            // A caller that has left needs no answer.
            Effect::Reply(request, reply) => drop(self.answers.remove(&request).map(|answer| answer.send(reply))),
            Effect::Call(id, call) => self.call(id, call),
            Effect::Log(line) => tracing::info!("{line}"),
        }
    }

    fn call(&self, id: CallId, call: Call) {
        let (machines, core, store) = (self.machines.clone(), self.handle.clone(), self.store.clone());
        self.vitals.spawn("a provider's call", async move {
            // No transaction fences a call, and a server that wakes from a freeze has not yet heard of its successor.
            while store.is_shared() {
                let store = store.clone();
                match blocking(move || store.confirm_lead()).await {
                    Ok(()) => break,
                    Err(_) => tokio::time::sleep(CONFIRM_PAUSE).await,
                }
            }
            // A server that is stopping repeats the call at its next start.
            let _ = core.send(Command::Called(id, machines.call(call).await)).await;
        });
    }

    fn hang_up(&mut self, now: Now, link: LinkId, cause: String) {
        if self.links.remove(&link).is_some() {
            self.core.handle(now, Input::LinkClosed(link, cause));
        }
    }
}
