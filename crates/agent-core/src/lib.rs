//! Every decision of the agent, with no clock and no I/O.
//!
//! [`AgentCore`] runs on the agent's main thread. The public modules are asked by work that runs beside it.
//!
//! **Invariant:** nothing here stops a task unless the server names it or has removed the node, or the machine is
//! about to be taken away.

mod brake;
pub mod checkpoints;
mod chores;
mod demise;
mod dialer;
pub mod gpus;
mod inquest;
mod io;
mod link;
mod publishing;
pub mod retention;
mod upkeep;
mod work;

use std::collections::VecDeque;

pub use demise::Demise;
pub use io::{Chore, ChoreId, Config, DialId, Effect, Input, Launch, MISSING, Severity};
use muster_model::{
    AssignmentId, Gpu, Gpus, Size, Span, Uptime,
    exit::{End, Exit, Finding},
    records::Health,
};
use muster_protocol::link::{Inventory, ToAgent, ToServer};
pub use publishing::Progress;

use crate::{
    chores::Chores,
    dialer::Dialer,
    inquest::{Inquest, Subject},
    publishing::Publications,
    upkeep::{Context, Upkeep},
    work::Work,
};

pub struct AgentCore {
    config: Config,
    dialer: Dialer,
    work: Work,
    upkeep: Upkeep,
    inquest: Inquest,
    publications: Publications,
    chores: Chores,
    /// What the server was last told on the present link.
    reported: Option<Health>,
    /// `None` until the shell has looked for an earlier agent's attempts.
    inventory: Option<Inventory>,
    now: Uptime,
    /// From the welcome of the present link. Without one, nothing new starts.
    output_limit: Option<Size>,
    /// The machine is about to be taken away.
    noticed: bool,
    effects: VecDeque<Effect>,
}

impl AgentCore {
    pub fn new(config: Config, now: Uptime) -> Self {
        Self {
            dialer: Dialer::new(config.session, now, config.prepared.is_none()),
            work: Work::new(&config.offer),
            upkeep: Upkeep::new(config.prepared, config.session),
            inquest: Inquest::default(),
            publications: Publications::default(),
            chores: Chores::default(),
            reported: None,
            noticed: false,
            config,
            inventory: None,
            now,
            output_limit: None,
            effects: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Uptime, input: Input) {
        self.now = now;
        // First of all, so that an agent that wakes from a freeze acts on no order from before it.
        if let Some(silence) = self.dialer.overdue(now) {
            self.hang_up(now, format!("nothing was heard from the server for {silence}"));
        }
        let concerns_health = matches!(
            input,
            Input::Tick
                | Input::ChoreDone(..)
                | Input::Message(_, ToAgent::Welcome(_) | ToAgent::Setup(_) | ToAgent::Repair(_))
        );
        match input {
            Input::Tick => {}
            Input::Surveyed(inventory) => self.on_survey(now, inventory),
            Input::Connected(dial) => self.on_connected(now, dial),
            Input::Disconnected(dial, cause) if self.dialer.link() == Some(dial) => self.hang_up(now, cause),
            Input::Disconnected(dial, cause) => self.dialer.dial_failed(now, dial, &cause, &mut self.effects),
            Input::Message(dial, message) if self.dialer.link() == Some(dial) => self.on_message(now, message),
            Input::Message(..) => {}
            Input::Adopted { id, resources, gpus, ok_codes, paths } => {
                self.dialer.has_work_to_lose();
                self.work.adopt(id, resources, gpus, ok_codes, paths);
            }
            Input::Started(id) => self.work.started(id),
            Input::NeverStarted(id) => self.work.never_started(id),
            Input::Delayed(id, cause) => self.work.delayed(id, cause),
            Input::Exited(id, exit) => self.on_keepers_result(id, exit),
            Input::Parcel(id, progress) => self.on_progress(id, progress),
            Input::ChoreDone(chore, result) => self.on_chore_done(chore, result),
            Input::Notice(source) => self.on_notice(&source),
            Input::Gpus(gpus) => self.on_gpus(gpus),
            Input::GpuSpoiled(gpu, cause) => self.work.note_on_gpu(&gpu, &cause),
            Input::GpuReadings(readings) => self.send(ToServer::GpuReadings(readings)),
            Input::LogShipped => self.send(ToServer::LogShipped),
            Input::Saved(id) => self.work.saved(id, &mut self.effects),
            Input::Shipped(id) => self.work.shipped(id),
        }
        self.look_after_node(concerns_health);
        // Reports with no link to take them are dropped: the next hello says the same.
        for report in self.work.take_reports() {
            self.send(report);
        }
        self.claim_what_is_due();
        if let (Some(limit), Some(setup), true) = (self.output_limit, self.upkeep.setup(), self.upkeep.is_fit()) {
            self.work.start_what_fits(setup, limit, &mut self.chores, &mut self.effects);
        }
        if self.inventory.is_some() {
            self.dialer.keep_up(now, &mut self.effects);
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When the next [`Input::Tick`] is due.
    pub fn wake_at(&self) -> Uptime {
        let link = if self.inventory.is_some() { self.dialer.wake_at() } else { self.now + Span::minutes(1) };
        [self.upkeep.wake_at(), self.publications.wake_at()].into_iter().flatten().fold(link, Uptime::min)
    }

    /// Whether the queue is deep enough that no slot waits if reports are held back for a moment.
    pub fn is_well_stocked(&self) -> bool {
        self.work.is_well_stocked()
    }

    /// How many assignments the agent holds, in any phase.
    pub fn holds(&self) -> usize {
        self.work.len()
    }

    /// It does not wait for the server, which may be out of reach for longer than the machine has left.
    fn on_notice(&mut self, source: &str) {
        if !std::mem::replace(&mut self.noticed, true) {
            let line = format!(
                "this machine is about to be taken away ({source}); its tasks get SIGTERM, and run again elsewhere"
            );
            self.effects.push_back(Effect::Log(Severity::Warning, line));
            self.send(ToServer::Notice);
            self.work.stop_all(&mut self.effects);
        }
    }

    /// The server hears of a withdrawn GPU before any result or release that follows from it.
    fn on_gpus(&mut self, gpus: Vec<Gpu>) {
        let offer = &mut self.config.offer;
        if offer.gpus != gpus {
            (offer.capacity.gpus, offer.gpus) = (Gpus::whole(gpus.len() as u64), gpus.clone());
            self.work.follow(offer);
            self.send(ToServer::Gpus(gpus));
        }
    }

    fn on_exit(&mut self, id: AssignmentId, exit: Exit) {
        if let Some(paths) = self.work.exited(id, exit, &mut self.effects) {
            self.inquest.request(id, paths);
        }
    }

    fn on_chore_done(&mut self, chore: ChoreId, result: Result<(), String>) {
        if let Some(id) = self.work.awaiting(chore) {
            return match result {
                Ok(()) => self.work.start_vetted(id, &mut self.effects),
                Err(cause) => {
                    let finding = Some(chores::path_finding(cause.clone()));
                    self.on_exit(id, Exit { finding, ..End::CannotStart(cause).into() });
                }
            };
        }
        let context = &mut Context { now: self.now, chores: &mut self.chores, effects: &mut self.effects };
        let failed_check = match (self.inquest.chore_done(chore), result) {
            (Some(Subject::Paths(paths)), Err(cause)) => {
                return self.work.note(&chores::path_finding(cause), Some(&paths));
            }
            (Some(Subject::Gpus), _) => None,
            (Some(_), result) => result.err(),
            (None, result) => self.upkeep.chore_done(chore, &result, context),
        };
        if let Some(cause) = failed_check {
            self.upkeep.check_failed(&cause, context);
            self.work.note(&Finding::Check(cause), None);
        }
    }

    /// The server hears of a change of health before any result or release that follows from it.
    fn look_after_node(&mut self, concerns_health: bool) {
        let context = &mut Context { now: self.now, chores: &mut self.chores, effects: &mut self.effects };
        if concerns_health {
            self.upkeep.tend(context);
        }
        for id in self.inquest.take_closed() {
            self.work.examined(id, context.effects);
        }
        if let Some(setup) = self.upkeep.setup() {
            self.inquest.tend(setup, !self.config.offer.gpus.is_empty(), context);
        }
        if concerns_health
            && self.output_limit.is_some()
            && let Some(health) = self.upkeep.health().filter(|health| self.reported.as_ref() != Some(health))
        {
            self.reported = Some(health.clone());
            self.send(ToServer::Health(health));
        }
        if self.noticed || self.upkeep.is_unfit() {
            self.work.release_queue();
        }
    }
}
