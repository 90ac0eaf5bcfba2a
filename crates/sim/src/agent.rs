//! A machine, and the shell around its agent's core.

use std::collections::{BTreeMap, VecDeque};

use muster_agent_core::{AgentCore, Config, DialId, Effect, Input};
use muster_core::Invitation;
use muster_model::{
    AssignmentId, Place, Resources, Span, Uptime,
    records::{Digest, Offer},
};

use crate::{
    MachineId, Sim,
    chores::Condition,
    gpus,
    keeper::Keeper,
    network::{ConnectionId, Up},
    note,
};

pub struct Machine {
    pub name: String,
    pub offer: Offer,
    pub place: Place,
    pub credential: Digest,
    pub invitation: Invitation,
    pub was_noticed: bool,
    pub core: Option<AgentCore>,
    /// Counts the agent's starts, so that what was meant for a dead one does nothing.
    pub life: u64,
    pub frozen: bool,
    pub dials: BTreeMap<DialId, Dial>,
    pub keepers: BTreeMap<AssignmentId, Keeper>,
    /// Whether the agent has heard from its keepers.
    pub surveyed: bool,
    pub records_damaged: bool,
    pub was_welcomed: bool,
    pub cut_up_until: Uptime,
    pub cut_down_until: Uptime,
    pub lag_of_next_dial: Span,
    pub disk_hung_until: Uptime,
    pub disk_full_until: Uptime,
    pub condition: Condition,
    /// Switched off for good.
    pub gone: bool,
    inbox: VecDeque<Input>,
    alarm: Option<Uptime>,
}

pub struct Dial {
    pub connection: ConnectionId,
    connected: bool,
}

impl Machine {
    pub fn is_dialling(&self, dial: DialId) -> bool {
        self.dials.get(&dial).is_some_and(|dial| !dial.connected)
    }

    /// The keepers whose tasks run.
    pub fn running(&self) -> impl Iterator<Item = &Keeper> {
        self.keepers.values().filter(|keeper| keeper.is_running())
    }
}

impl Sim {
    pub fn add_machine(&mut self, pool: &str, capacity: Resources) -> MachineId {
        self.add_named_machine(format!("n{}", self.machines.len()), pool, capacity, Invitation::Open)
    }

    pub(crate) fn add_named_machine(
        &mut self,
        name: String,
        pool: &str,
        capacity: Resources,
        invitation: Invitation,
    ) -> MachineId {
        let offer = Offer { pool: pool.to_owned(), capacity, gpus: gpus::devices(capacity.gpus), ..Offer::default() };
        let credential = self.new_credential();
        let id = self.boot_machine(name, offer, credential);
        self.machines[id].invitation = invitation;
        id
    }

    pub(crate) fn boot_machine(&mut self, name: String, offer: Offer, credential: Digest) -> MachineId {
        self.machines.push(Machine {
            name,
            offer,
            place: Place { boot: self.rng.u64(..1 << 20), folder: self.rng.u64(..1 << 20) },
            credential,
            invitation: Invitation::Open,
            was_noticed: false,
            core: None,
            life: 0,
            frozen: false,
            dials: BTreeMap::new(),
            keepers: BTreeMap::new(),
            surveyed: false,
            records_damaged: false,
            was_welcomed: false,
            cut_up_until: Uptime(0),
            cut_down_until: Uptime(0),
            lag_of_next_dial: Span::ZERO,
            disk_hung_until: Uptime(0),
            disk_full_until: Uptime(0),
            condition: Condition::default(),
            gone: false,
            inbox: VecDeque::new(),
            alarm: None,
        });
        self.start_agent(self.machines.len() - 1);
        self.machines.len() - 1
    }

    /// Another machine has its name.
    pub(crate) fn has_twin(&self, id: MachineId) -> bool {
        self.machines.iter().filter(|other| other.name == self.machines[id].name).count() > 1
    }

    pub(crate) fn new_credential(&mut self) -> Digest {
        Digest(std::array::from_fn(|_| self.rng.u8(..)))
    }

    pub(crate) fn start_agent(&mut self, id: MachineId) {
        let machine = &mut self.machines[id];
        if machine.core.is_none() && !machine.gone {
            note!(self, "m{id}: agent starts as {}", machine.name);
            let (name, offer, place) = (machine.name.clone(), machine.offer.clone(), machine.place);
            machine.core = Some(AgentCore::new(
                Config { name, offer, place, session: self.rng.u64(..), prepared: machine.condition.prepared },
                self.now,
            ));
            self.survey(id);
        }
    }

    /// `silently` is for a machine that dies, and so closes no connection.
    pub(crate) fn kill_agent(&mut self, id: MachineId, silently: bool) {
        let machine = &mut self.machines[id];
        (machine.core, machine.frozen, machine.surveyed, machine.alarm) = (None, false, false, None);
        machine.life += 1;
        machine.inbox.clear();
        for dial in std::mem::take(&mut machine.dials).into_values().filter(|_| !silently) {
            self.send_up(dial.connection, Up::Closed);
        }
    }

    pub(crate) fn tell_agent(&mut self, id: MachineId, input: Input) {
        if self.machines[id].core.is_some() {
            self.machines[id].inbox.push_back(input);
            self.pump_agent(id);
        }
    }

    pub(crate) fn pump_agent(&mut self, id: MachineId) {
        loop {
            let machine = &mut self.machines[id];
            let Some(core) = machine.core.as_mut().filter(|_| !machine.frozen) else { return };
            if let Some(effect) = core.poll_effect() {
                self.perform_for_agent(id, effect);
            } else if let Some(input) = machine.inbox.pop_front() {
                match &input {
                    Input::Connected(dial) => {
                        machine.dials.get_mut(dial).into_iter().for_each(|dial| dial.connected = true)
                    }
                    Input::Disconnected(dial, _) if !machine.dials.get(dial).is_some_and(|dial| dial.connected) => {
                        machine.dials.remove(dial);
                    }
                    _ => {}
                }
                core.handle(self.now, input);
            } else {
                let wake_at = core.wake_at();
                return self.set_alarm(id, wake_at);
            }
        }
    }

    fn set_alarm(&mut self, id: MachineId, time: Uptime) {
        let machine = &mut self.machines[id];
        if machine.alarm.is_none_or(|alarm| time < alarm) {
            machine.alarm = Some(time);
            self.after(time - self.now, move |sim| {
                if sim.machines[id].alarm.take_if(|alarm| *alarm == time).is_some() {
                    sim.tell_agent(id, Input::Tick);
                }
            });
        }
    }

    fn perform_for_agent(&mut self, id: MachineId, effect: Effect) {
        match effect {
            Effect::Dial(dial) => {
                let connection = self.dial(id, dial);
                self.machines[id].dials.insert(dial, Dial { connection, connected: false });
            }
            Effect::HangUp(dial) => {
                if let Some(dial) = self.machines[id].dials.remove(&dial) {
                    self.send_up(dial.connection, Up::Closed);
                }
            }
            Effect::Send(dial, message) => {
                self.send_up(self.machines[id].dials[&dial].connection, Up::Message(message))
            }
            Effect::Welcomed => {
                self.machines[id].records_damaged = false;
                self.machines[id].was_welcomed = true;
            }
            Effect::Start(launch) => self.order_start(id, launch),
            Effect::Stop(assignment) => self.order_stop(id, assignment),
            Effect::Save(assignment, _) => self.machines[id].inbox.push_back(Input::Saved(assignment)),
            Effect::Ship(assignment, _) => self.ship(id, self.machines[id].life, assignment),
            Effect::Stage(assignment, _) => self.stage(id, assignment),
            Effect::Publish(assignment, until) => self.publish(assignment, self.machines[id].life, until),
            Effect::Unstage(assignment) => self.unstage(assignment),
            Effect::Forget(assignment) => self.forget(id, assignment),
            Effect::Do(chore_id, chore) => self.begin_chore(id, chore_id, chore),
            Effect::Abandon(_) | Effect::Exec(..) => {}
            Effect::TrustGpus => self.trust_gpus(id),
            Effect::ShipLog => self.machines[id].inbox.push_back(Input::LogShipped),
            Effect::Remember(prepared) => self.machines[id].condition.prepared = prepared,
            Effect::Log(_, line) => note!(self, "m{id}: agent logs: {line}"),
        }
    }
}
