//! Connections that keep order, as TCP does, but can be late, repeat themselves, stall in a cut or go dead.

use std::collections::VecDeque;

use muster_agent_core::{DialId, Input as AgentInput};
use muster_core::{Input, LinkId};
use muster_model::{Span, Uptime, records::Digest};
use muster_protocol::link::{ToAgent, ToServer};

use crate::{MachineId, Sim, agent::Machine};

const DIAL_DEADLINE: Span = Span::seconds(10);

pub type ConnectionId = usize;

pub struct Connection {
    pub machine: MachineId,
    agent_life: u64,
    credential: Digest,
    dial: DialId,
    /// The life of the server that accepted it, and the number that it gave it.
    accepted: Option<(u64, LinkId)>,
    /// Packets vanish, and neither end is told.
    pub dead: bool,
    /// Packets towards the server take this much longer.
    pub lag: Span,
    up: Lane<Up>,
    down: Lane<Down>,
}

struct Lane<T> {
    packets: VecDeque<T>,
    last_arrival: Uptime,
}

#[derive(Clone)]
pub enum Up {
    Open,
    Message(ToServer),
    Closed,
}

#[derive(Clone)]
pub enum Down {
    Opened,
    Message(ToAgent),
    Closed,
}

impl<T> Lane<T> {
    fn new() -> Self {
        Self { packets: VecDeque::new(), last_arrival: Uptime(0) }
    }

    /// Returns how long the packet takes.
    fn push(&mut self, packet: T, now: Uptime, latency: Span) -> Span {
        self.packets.push_back(packet);
        self.last_arrival = self.last_arrival.max(now + latency);
        self.last_arrival - now
    }
}

impl Sim {
    pub(crate) fn dial(&mut self, machine: MachineId, dial: DialId) -> ConnectionId {
        let id = self.connections.len();
        let Machine { life: agent_life, cut_up_until, cut_down_until, lag_of_next_dial, credential, .. } =
            &mut self.machines[machine];
        let (agent_life, credential, lag) = (*agent_life, *credential, std::mem::take(lag_of_next_dial));
        let dead = self.now < *cut_up_until.max(cut_down_until);
        let (up, down) = (Lane::new(), Lane::new());
        self.connections.push(Connection {
            machine,
            agent_life,
            credential,
            dial,
            accepted: None,
            dead,
            lag: Span::ZERO,
            up,
            down,
        });
        self.send_up(id, Up::Open);
        self.connections[id].lag = lag;
        self.after(DIAL_DEADLINE, move |sim| {
            let machine_now = &sim.machines[machine];
            if machine_now.life == agent_life && machine_now.is_dialling(dial) {
                sim.tell_agent(machine, AgentInput::Disconnected(dial, "timed out".to_owned()));
            }
        });
        id
    }

    pub(crate) fn send_up(&mut self, id: ConnectionId, packet: Up) {
        for _ in 0..self.copies(matches!(packet, Up::Message(_))) {
            let latency = self.latency() + self.connections[id].lag;
            let delay = self.connections[id].up.push(packet.clone(), self.now, latency);
            self.after(delay, move |sim| sim.arrive_up(id));
        }
    }

    fn send_down(&mut self, id: ConnectionId, packet: Down) {
        for _ in 0..self.copies(matches!(packet, Down::Message(_))) {
            let latency = self.latency();
            let delay = self.connections[id].down.push(packet.clone(), self.now, latency);
            self.after(delay, move |sim| sim.arrive_down(id));
        }
    }

    pub(crate) fn send_down_link(&mut self, link: LinkId, packet: Down) {
        self.send_down(self.links[link.0 as usize], packet);
    }

    pub(crate) fn accept(&mut self, link: LinkId) {
        self.send_down_link(link, Down::Opened);
    }

    pub(crate) fn machine_on(&self, link: LinkId) -> MachineId {
        self.connections[self.links[link.0 as usize]].machine
    }

    /// The server's process has died, or with `silently` its whole machine.
    pub(crate) fn drop_server_ends(&mut self, silently: bool) {
        let open: Vec<_> =
            self.machines.iter().flat_map(|machine| machine.dials.values().map(|dial| dial.connection)).collect();
        for id in open {
            // What the server had written is still on its way, up to some point.
            let down = &mut self.connections[id].down.packets;
            down.truncate(self.rng.usize(..=down.len()));
            if !silently {
                self.send_down(id, Down::Closed);
            }
        }
    }

    fn arrive_up(&mut self, id: ConnectionId) {
        let machine = self.connections[id].machine;
        if let Some(wait) = self.wait_for_cut(self.machines[machine].cut_up_until) {
            return self.after(wait, move |sim| sim.arrive_up(id));
        }
        let connection = &mut self.connections[id];
        let Some(packet) = connection.up.packets.pop_front().filter(|_| !connection.dead) else { return };
        let link = connection.accepted.filter(|(life, _)| *life == self.server.life).map(|(_, link)| link);
        match (packet, link) {
            (Up::Open, _) if self.server.core.is_some() => {
                let link = LinkId(self.links.len() as u64);
                connection.accepted = Some((self.server.life, link));
                self.links.push(id);
                let (credential, invitation) = (connection.credential, self.machines[machine].invitation);
                self.tell_server(Input::LinkOpened { link, credential, invitation });
            }
            (Up::Message(message), Some(link)) => self.tell_server(Input::Message(link, message)),
            (Up::Closed, Some(link)) => self.tell_server(Input::LinkClosed(link, "closed".to_owned())),
            (Up::Closed, None) => {}
            (Up::Open | Up::Message(_), _) => self.send_down(id, Down::Closed),
        }
    }

    fn arrive_down(&mut self, id: ConnectionId) {
        let Connection { machine, agent_life, dial, .. } = self.connections[id];
        if let Some(wait) = self.wait_for_cut(self.machines[machine].cut_down_until) {
            return self.after(wait, move |sim| sim.arrive_down(id));
        }
        let connection = &mut self.connections[id];
        let Some(packet) = connection.down.packets.pop_front().filter(|_| !connection.dead) else { return };
        if self.machines[machine].life == agent_life {
            let input = match packet {
                Down::Opened => AgentInput::Connected(dial),
                Down::Message(message) => AgentInput::Message(dial, message),
                Down::Closed => AgentInput::Disconnected(dial, "closed".to_owned()),
            };
            self.tell_agent(machine, input);
        }
    }

    /// A retransmission comes some time after the cut has ended.
    fn wait_for_cut(&mut self, until: Uptime) -> Option<Span> {
        let left = until - self.now;
        (left > Span::ZERO).then(|| left + self.up_to(left))
    }

    fn latency(&mut self) -> Span {
        Span::millis(self.rng.u64(1..=self.timers.heartbeat.0.div_ceil(100).max(2)))
    }

    fn copies(&mut self, may_repeat: bool) -> u32 {
        1 + u32::from(may_repeat && self.one_in(40))
    }
}
