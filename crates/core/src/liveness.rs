//! Owns the question "is this node alive?". Nothing else keeps an opinion.
//!
//! **Invariant:** silence is measured on a clock that runs only while the server is listening. It starts at zero with
//! the server, and skips the server's own stalls.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{NodeId, Span, Uptime, records::Contact};

use crate::by_id::ById;

/// How much longer we wait when the network is the likelier cause.
const MASS_SILENCE_FACTOR: u64 = 10;
const MASS_SILENCE_NODES: u32 = 3;

/// All derived from `lost_after`.
#[derive(Clone, Copy, Debug)]
pub struct Timers {
    pub heartbeat: Span,
    pub unreachable_after: Span,
    pub lost_after: Span,
    pub tick: Span,
}

impl Timers {
    pub fn new(lost_after: Span) -> Self {
        let heartbeat = Span::seconds(2).min(lost_after / 10).max(Span::millis(2));
        Self {
            heartbeat,
            unreachable_after: Span::seconds(10).min(lost_after / 3),
            lost_after,
            tick: Span::millis(500).min(heartbeat / 2),
        }
    }

    /// One heartbeat that may have been due when a cut began, one redial after it ends, and one for the way.
    pub fn allowance(&self) -> Span {
        self.heartbeat * 3
    }
}

pub struct Liveness {
    timers: Timers,
    last_input: Uptime,
    listening: Uptime,
    watches: ById<NodeId, Watch>,
    /// When to look at each node next. A heartbeat leaves this alone, so that it costs no more than a store.
    alarms: BTreeSet<(Uptime, NodeId)>,
    pools: BTreeMap<String, Group>,
    cluster: Group,
}

struct Watch {
    pool: String,
    contact: Contact,
    heard: Uptime,
    alarm: Option<Uptime>,
}

/// Nodes that may share a network. Lost ones do not count.
#[derive(Default)]
struct Group {
    connected: u32,
    silent: u32,
    last_suspected: Uptime,
}

impl Group {
    fn is_suspect(&self) -> bool {
        self.silent >= MASS_SILENCE_NODES && self.silent > self.connected
    }
}

impl Liveness {
    pub fn new(lost_after: Span, now: Uptime) -> Self {
        Self {
            timers: Timers::new(lost_after),
            last_input: now,
            listening: Uptime(0),
            watches: ById::default(),
            alarms: BTreeSet::new(),
            pools: BTreeMap::new(),
            cluster: Group::default(),
        }
    }

    pub fn timers(&self) -> Timers {
        self.timers
    }

    /// The listening clock.
    pub fn now(&self) -> Uptime {
        self.listening
    }

    /// Ticks come regularly, so a long gap between inputs was our own stall. It is returned, and not counted.
    pub fn advance(&mut self, now: Uptime) -> Option<Span> {
        let gap = now - self.last_input;
        self.last_input = self.last_input.max(now);
        if gap > self.timers.tick + self.timers.heartbeat {
            return Some(gap);
        }
        self.listening += gap;
        None
    }

    /// Starts watching a node, or changes its pool or contact.
    pub fn watch(&mut self, node: NodeId, pool: &str, contact: Contact) {
        self.note_suspicion(pool);
        let heard = self.watches.get(&node).map_or(self.listening, |watch| watch.heard);
        self.forget(node);
        self.count(pool, contact, 1);
        self.watches.insert(node, Watch { pool: pool.to_owned(), contact, heard, alarm: None });
        self.look_again(node, true);
    }

    pub fn forget(&mut self, node: NodeId) {
        if let Some(watch) = self.watches.remove(&node) {
            self.note_suspicion(&watch.pool);
            self.count(&watch.pool, watch.contact, -1);
            watch.alarm.map(|alarm| self.alarms.remove(&(alarm, node)));
        }
    }

    pub fn heard(&mut self, node: NodeId) {
        if let Some(watch) = self.watches.get_mut(&node) {
            watch.heard = self.listening;
        }
    }

    pub fn silence(&self, node: NodeId) -> Span {
        self.watches.get(&node).map_or(Span::ZERO, |watch| self.listening - watch.heard)
    }

    /// What the node's silence amounts to.
    pub fn verdict(&self, node: NodeId) -> Contact {
        if self.is_overdue(node, self.timers.lost_after) {
            Contact::Lost
        } else if self.silence(node) >= self.timers.unreachable_after {
            Contact::Unreachable
        } else {
            Contact::Connected
        }
    }

    /// Whether work that may wait `lost_after` for this node has waited enough.
    pub fn is_overdue(&self, node: NodeId, lost_after: Span) -> bool {
        let Some(watch) = self.watches.get(&node) else { return false };
        let limit = lost_after.max(self.timers.unreachable_after);
        let waited = |since: Uptime, factor: u64| self.listening - since >= limit * factor + self.timers.allowance();
        if self.suspects_network(node) {
            return waited(watch.heard, MASS_SILENCE_FACTOR);
        }
        let calm_since = self.groups(watch).map(|group| group.last_suspected).fold(watch.heard, Uptime::max);
        // The second test ends the wait even if suspicion keeps coming and going.
        waited(calm_since, 1) || waited(watch.heard, MASS_SILENCE_FACTOR + 1)
    }

    /// Whether most of the node's pool, or of the cluster, is silent with it.
    pub fn suspects_network(&self, node: NodeId) -> bool {
        self.watches.get(&node).is_some_and(|watch| self.groups(watch).any(Group::is_suspect))
    }

    /// A node that is due to be looked at. Follow it with [`Self::look_again`].
    pub fn pop_due(&mut self) -> Option<NodeId> {
        let (_, node) = self.alarms.first().copied().filter(|(alarm, _)| *alarm <= self.listening)?;
        self.alarms.pop_first();
        self.watches.get_mut(&node)?.alarm = None;
        Some(node)
    }

    /// `waiting` says that some assignment's fate hangs on the time, whatever the node's contact.
    pub fn look_again(&mut self, node: NodeId, waiting: bool) {
        let Some(watch) = self.watches.get_mut(&node) else { return };
        watch.alarm.take().map(|alarm| self.alarms.remove(&(alarm, node)));
        watch.alarm = match watch.contact {
            Contact::Connected if !waiting => Some(watch.heard + self.timers.unreachable_after),
            Contact::Lost if !waiting => None,
            _ => Some(self.listening + self.timers.tick),
        };
        self.alarms.extend(watch.alarm.map(|alarm| (alarm, node)));
    }

    fn groups(&self, watch: &Watch) -> impl Iterator<Item = &Group> {
        self.pools.get(&watch.pool).into_iter().chain([&self.cluster])
    }

    /// Called before a change that may end a suspicion, so that each node still silent gets a fresh `lost_after`.
    fn note_suspicion(&mut self, pool: &str) {
        for group in self.pools.get_mut(pool).into_iter().chain([&mut self.cluster]).filter(|group| group.is_suspect())
        {
            group.last_suspected = self.listening;
        }
    }

    fn count(&mut self, pool: &str, contact: Contact, change: i32) {
        for group in [self.pools.entry(pool.to_owned()).or_default(), &mut self.cluster] {
            match contact {
                Contact::Connected => group.connected = group.connected.saturating_add_signed(change),
                Contact::Unreachable => group.silent = group.silent.saturating_add_signed(change),
                Contact::Lost => {}
            }
        }
    }
}
