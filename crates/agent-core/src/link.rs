//! What the agent says on its link, and what it does about the server's messages.

use muster_model::Uptime;
use muster_protocol::link::{Hello, Inventory, Refusal, ToAgent, ToServer, Welcome};

use crate::{AgentCore, Config, DialId, Effect, Severity, upkeep::Context};

impl AgentCore {
    pub(crate) fn on_survey(&mut self, now: Uptime, inventory: Inventory) {
        self.inventory = Some(inventory);
        if inventory != Inventory::Complete {
            self.dialer.has_work_to_lose();
        }
        if self.dialer.link().is_some() {
            self.hang_up(now, "every keeper has now answered, and the server must hear of it".to_owned());
        }
    }

    pub(crate) fn on_connected(&mut self, now: Uptime, dial: DialId) {
        if !self.dialer.connected(now, dial, &mut self.effects) {
            return;
        }
        self.send(ToServer::Hello(Box::new(Hello {
            name: self.config.name.clone(),
            offer: self.config.offer.clone(),
            place: self.config.place,
            session: self.config.session,
            held: self.publications.mark_ended(self.work.held()),
            inventory: self.inventory.unwrap_or(Inventory::Partial),
            has_setup: self.upkeep.setup().is_some(),
        })));
        if self.noticed {
            self.send(ToServer::Notice);
            self.work.stop_all(&mut self.effects);
        }
        self.work.repeat_results();
    }

    pub(crate) fn on_message(&mut self, now: Uptime, message: ToAgent) {
        self.dialer.heard(now);
        let context = &mut Context { now, chores: &mut self.chores, effects: &mut self.effects };
        match message {
            ToAgent::Heartbeat => {}
            ToAgent::Ping(rival) => self.send(ToServer::Pong(rival)),
            ToAgent::Welcome(welcome) => {
                if self.output_limit.replace(welcome.output_limit).is_none() {
                    self.on_welcome(now, welcome);
                }
            }
            ToAgent::Refused(refusal) => {
                if matches!(refusal, Refusal::Removed(_)) {
                    self.give_up_publications();
                    self.work.stop_all(&mut self.effects);
                }
                self.hang_up(now, format!("the server refused this agent: {refusal}"));
            }
            ToAgent::Setup(setup) => {
                // The server waits for an answer, even if nothing has changed.
                self.reported = None;
                self.upkeep.follow(setup, context);
            }
            ToAgent::Repair(reason) => self.upkeep.repair(&reason, context),
            ToAgent::Exec { id, key } => self.effects.push_back(Effect::Exec(id, key)),
            ToAgent::TrustGpus => self.effects.push_back(Effect::TrustGpus),
            ToAgent::Farewell(reason) => {
                self.effects
                    .push_back(Effect::Log(Severity::Info, format!("this machine is about to be deleted: {reason}")));
                self.effects.push_back(Effect::ShipLog);
            }
            ToAgent::Job(job, run) => self.work.learn_job(job, run),
            ToAgent::JobOver(job) => self.work.forget_job(job),
            ToAgent::Assign(order) => self.work.enqueue(order),
            ToAgent::Recall(id) => self.work.release(id),
            ToAgent::Stop(id) => self.work.stop(id, &mut self.effects),
            ToAgent::Granted(grant) => self.publications.granted(now, grant, &mut self.effects),
            ToAgent::Denied(id) => self.on_denied(id),
            ToAgent::Acknowledged(id) => self.work.acknowledged(id, &mut self.effects),
        }
    }

    fn on_welcome(&mut self, now: Uptime, welcome: Welcome) {
        self.dialer.welcomed(now, welcome);
        let Config { name, offer, .. } = &self.config;
        let line = format!("connected as node {name:?} of pool {:?}, attempts held: {}", offer.pool, self.work.len());
        self.effects.push_back(Effect::Log(Severity::Info, line));
        if self.inventory != Some(Inventory::Partial) {
            // The server has drawn its conclusions from any damage, and every later start is on record.
            self.inventory = Some(Inventory::Complete);
            self.effects.push_back(Effect::Welcomed);
        }
    }

    pub(crate) fn hang_up(&mut self, now: Uptime, cause: String) {
        self.output_limit = None;
        self.reported = None;
        self.work.drop_orders();
        self.dialer.hang_up(now, &cause, &mut self.effects);
    }

    pub(crate) fn send(&mut self, message: ToServer) {
        if matches!(message, ToServer::Finished(..)) {
            self.dialer.sent_result();
        }
        if let Some(dial) = self.dialer.link() {
            self.effects.push_back(Effect::Send(dial, message));
        }
    }
}
