//! The loop that feeds the core and performs its effects.

mod starts;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use muster_agent_core::{AgentCore, Config, Effect, Input, Launch};
use muster_keeper::messages::FromKeeper;
use muster_model::{AssignmentId, Span, Uptime};
use tokio::{sync::mpsc, task::AbortHandle, time::sleep_until};

use crate::{
    checkpoints::Checkpoints,
    chores::{Chores, Memo},
    data::Data,
    docker::{self, Docker},
    events::{Event, Events, MOST_EVENTS},
    exec::Execs,
    gpus::{Gpus, Recorder, Vigil},
    keepers::{Inputs, Keepers},
    link::Links,
    logging,
    notices::Watch,
    remote::Remote,
    retention::{self, Retention},
    shipping::Shipping,
    slots::Site,
    tenants::{Tenant, Tenants},
    tether::News,
    uploads::{Lease, Uploads},
};

const TEND_INTERVAL: Duration = Duration::from_millis(250);
/// A log that cannot be shipped must not keep a machine that is paid for.
const LOG_DEADLINE: Duration = Duration::from_secs(5);

pub struct Shell {
    core: AgentCore,
    began: Instant,
    inputs: Inputs,
    events: Events,
    received: mpsc::Receiver<Event>,
    remote: Remote,
    links: Links,
    keepers: Keepers,
    shipping: Shipping,
    uploads: Uploads,
    data: Data,
    checkpoints: Checkpoints,
    docker: Docker,
    execs: Execs,
    chores: Chores,
    gpus: Gpus,
    tenants: Tenants,
    retention: Retention,
    /// Until it has begun.
    vigil: Option<Vigil>,
    /// Launches that wait for their upload, their image, their inputs or their checkpoint.
    fetching: HashMap<AssignmentId, (Launch, Option<Tenant>, AbortHandle)>,
    leases: HashMap<AssignmentId, Lease>,
}

impl Shell {
    pub fn new(config: Config, site: Site, remote: Remote, memo: Memo, gpus: Recorder, retention: Retention) -> Self {
        let (events, received) = Events::channel();
        let (uploads, docker) = (Uploads::new(site.layout.clone(), remote.clone(), retention), Docker::new());
        let (gpus, vigil) = Gpus::new(gpus, events.clone());
        let pool = &config.offer.pool;
        Self {
            chores: Chores::new(&site, pool, memo, uploads.clone(), docker.clone(), gpus.clone(), events.clone()),
            gpus,
            retention,
            vigil,
            tenants: site.tenants.clone(),
            core: AgentCore::new(config, Uptime(0)),
            began: Instant::now(),
            inputs: Inputs::new(),
            links: Links::new(remote.clone(), events.clone()),
            shipping: Shipping::new(site.layout.clone(), remote.clone(), events.clone()),
            uploads,
            docker,
            data: Data::new(&site, events.clone(), retention),
            execs: Execs::new(remote.clone(), site.open_files),
            checkpoints: Checkpoints::new(site.layout.clone(), remote.clone(), events.clone()),
            keepers: Keepers::new(site, events.clone()),
            events,
            received,
            remote,
            fetching: HashMap::new(),
            leases: HashMap::new(),
        }
    }

    /// Never returns.
    pub async fn run(mut self, watches: Vec<Watch>) {
        for watch in watches {
            tokio::spawn(watch.report_to(self.events.clone()));
        }
        tokio::spawn(logging::ship(self.remote.clone()));
        tokio::spawn(docker::sweep(self.keepers.layout().clone()));
        tokio::spawn(retention::keep(
            self.retention,
            self.keepers.layout().clone(),
            self.uploads.clone(),
            self.data.cache(),
        ));
        self.data.sweep();
        self.keepers.begin_survey();
        OptionFuture::from(self.vigil.take().map(Vigil::begin)).await;
        let mut tend_at = self.began;
        let mut burst = Vec::new();
        let alarm = sleep_until(self.began.into());
        tokio::pin!(alarm);
        loop {
            let tick_at = self.began + Duration::from(self.core.wake_at() - Uptime(0));
            let wake_at = if self.keepers.is_empty() { tick_at } else { tick_at.min(tend_at) };
            if alarm.deadline() != wake_at.into() {
                alarm.as_mut().reset(wake_at.into());
            }
            tokio::select! {
                biased;
                _ = self.received.recv_many(&mut burst, MOST_EVENTS) => {}
                () = &mut alarm => {}
            }
            for event in burst.drain(..) {
                self.receive(event);
                self.settle();
            }
            let now = Instant::now();
            if tick_at <= now {
                self.inputs.push_back(Input::Tick);
                self.settle();
            }
            if tend_at <= now {
                tend_at = now + TEND_INTERVAL;
                self.keepers.tend(now);
            }
        }
    }

    fn receive(&mut self, event: Event) {
        match event {
            Event::Input(input) => self.inputs.push_back(input),
            Event::Listed(listing) => self.keepers.seek(listing, &mut self.inputs),
            Event::SurveyOverdue => self.keepers.survey_overdue(&mut self.inputs),
            Event::Keeper(_, News::Said(FromKeeper::Spooled(id, sizes))) => self.shipping.grow(id, sizes),
            Event::Keeper(_, News::Said(FromKeeper::Described(id, found))) => self.execs.described(id, found),
            Event::Keeper(keeper, news) => self.keepers.hear(keeper, news, &mut self.inputs),
            Event::Written(id, folder) => self.checkpoints.written(id, folder, &mut self.data),
            Event::Remark(id, remark) => self.keepers.remark(id, remark),
            Event::Fetched(id, fetched) => self.start_fetched(id, fetched),
        }
        for id in self.keepers.take_orphans().into_iter().filter(|id| !self.fetching.contains_key(id)) {
            self.shipping.discard(id);
            self.data.discard(id);
            self.checkpoints.discard(id);
        }
    }

    fn settle(&mut self) {
        while let Some(input) = self.inputs.pop_front() {
            if let Input::Exited(id, _) | Input::NeverStarted(id) = &input {
                self.execs.end(*id);
            }
            if let Input::Adopted { id, .. } = &input {
                self.data.note_user(*id, self.keepers.user_of(*id));
            }
            match &input {
                Input::Disconnected(dial, _) => self.links.hang_up(*dial),
                Input::Started(id) | Input::Adopted { id, .. } => {
                    self.keepers.slot_of(*id).inspect(|slot| self.checkpoints.look_out(*id, slot));
                }
                Input::Exited(id, exit) => {
                    self.leases.remove(id);
                    self.checkpoints.exited(*id, exit.checkpoint);
                }
                Input::NeverStarted(id) => {
                    self.leases.remove(id);
                    self.data.forget(*id);
                    self.checkpoints.forget(*id);
                }
                _ => {}
            }
            self.core.handle(Uptime(0) + Span::from(self.began.elapsed()), input);
            while let Some(effect) = self.core.poll_effect() {
                self.perform(effect);
            }
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Dial(dial) => self.links.dial(dial),
            Effect::HangUp(dial) => self.links.hang_up(dial),
            Effect::Send(dial, message) => {
                self.inputs.extend(self.links.send(dial, message, self.core.is_well_stocked()))
            }
            Effect::Welcomed => {
                self.keepers.welcomed();
                self.gpus.repeat_readings();
            }
            Effect::Start(launch) => self.start(launch),
            Effect::Stop(id) => self.stop(id),
            Effect::Save(id, leftover) => self.inputs.extend(self.checkpoints.save(id, leftover, &mut self.data)),
            Effect::Ship(id, sizes) => self.shipping.complete(id, sizes),
            Effect::Stage(id, parcel) => self.inputs.extend(self.data.stage(id, parcel)),
            Effect::Publish(id, until) => self.data.publish(id, self.began + Duration::from(until - Uptime(0))),
            Effect::Unstage(id) => self.data.unstage(id),
            Effect::Forget(id) => {
                self.data.forget(id);
                self.checkpoints.forget(id);
                self.keepers.forget(id);
                self.shipping.forget(id);
            }
            Effect::Do(id, chore) => self.chores.begin(id, chore),
            Effect::Abandon(id) => self.chores.abandon(id),
            Effect::Remember(prepared) => self.chores.remember(prepared),
            Effect::Exec(id, key) => self.execs.open(key, self.keepers.describe(id).then_some(id)),
            Effect::TrustGpus => self.gpus.trust(),
            Effect::ShipLog => self.ship_log(),
            Effect::Log(severity, line) => logging::log(severity, &line),
        }
    }

    fn ship_log(&self) {
        let events = self.events.clone();
        tokio::spawn(async move {
            logging::drain(LOG_DEADLINE).await;
            events.tell(Input::LogShipped).await;
        });
    }
}
