//! The autoscaler. `docs/scaling.md` gives its rules.
//!
//! **Invariant:** a machine's record is stored before its launch, and stays until its provider shows it gone. Every call
//! is derived from the records, so a restarted server repeats those that may have been cut short.
//!
//! **Invariant:** what a provider says, or fails to say, changes nothing for a node that is being heard from.

mod calls;
mod cost;
mod demand;
mod gangs;
mod launches;
mod listings;
mod replacement;
mod retirement;

use std::collections::BTreeMap;

use muster_model::{
    NodeId, Span, Uptime,
    records::{Intent, Offer},
    scaling::{CallError, Machine, MachinePhase, Scaling},
};

pub use self::retirement::AUTOSCALER;
use self::{calls::Pending, replacement::Budget};
use crate::{CallId, Core, backoff::Backoff};

#[derive(Default)]
pub struct Fleet {
    pub machines: BTreeMap<String, Tracked>,
    pub pools: BTreeMap<String, Elastic>,
    calls: BTreeMap<CallId, Pending>,
    last_call: u64,
    /// Something has happened that the autoscaler should look at.
    pub due: bool,
}

pub struct Tracked {
    pub record: Machine,
    pub node: Option<NodeId>,
    /// When its launch was first sent, or may have been.
    sent: Option<Uptime>,
    /// The last call of any machine that had been made when its provider last answered for this one.
    answered: Option<CallId>,
    is_calling: bool,
    retry: Backoff,
    /// Why its last call failed.
    pub trouble: Option<String>,
    /// Its last delete was refused for a cause that only a person can mend.
    pub needs_person: bool,
    /// A listing has shown it.
    is_listed: bool,
    /// Since when the listings have said that it is no more.
    denied: Option<Uptime>,
    absences: u32,
    has_been_fit: bool,
    broken_since: Option<Uptime>,
    /// When its agent was asked for the rest of its log.
    farewell: Option<Uptime>,
}

/// What is known of one pool's provider.
#[derive(Default)]
pub struct Elastic {
    pub shapes: BTreeMap<String, Supply>,
    throttle: Backoff,
    is_listing: bool,
    next_listing: Uptime,
    /// The last listing left the pool with no machine.
    was_listed_clear: bool,
    /// A launch whose outcome was unknown may bring forth a machine until then.
    may_leak_until: Uptime,
    pub listing_trouble: Option<CallError>,
    /// From a launch until the node is fit.
    boot: Span,
    pub wanted: u32,
    pub budget: Budget,
}

/// How readily one shape can be had.
#[derive(Default)]
pub struct Supply {
    pub setback: Option<Setback>,
    pub next_try: Backoff,
    /// What its last machine offered.
    offer: Option<Offer>,
    last_join: Option<Uptime>,
}

/// After one, launches start from one at a time, and double with each success.
pub struct Setback {
    /// `None` once a launch has worked again.
    pub cause: Option<String>,
    pub needs_person: bool,
    /// It takes a join to count as a success, not just an accepted launch.
    needs_join: bool,
    window: u32,
    /// Only a later machine is evidence of a recovery.
    after: u64,
}

/// A pool's machines by where they are in their lives.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub starting: u32,
    pub joined: u32,
    pub leaving: u32,
}

impl Census {
    fn staying(self) -> u32 {
        self.starting + self.joined
    }

    pub fn total(self) -> u32 {
        self.staying() + self.leaving
    }
}

impl Tracked {
    fn new(record: Machine, sent: Option<Uptime>) -> Self {
        Self {
            record,
            node: None,
            sent,
            answered: None,
            is_calling: false,
            retry: Backoff::default(),
            trouble: None,
            needs_person: false,
            is_listed: false,
            denied: None,
            absences: 0,
            has_been_fit: false,
            broken_since: None,
            farewell: None,
        }
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.record.phase, MachinePhase::Launching | MachinePhase::Booting)
    }

    fn is_stuck_launching(&self) -> bool {
        self.record.phase == MachinePhase::Launching && self.trouble.is_some()
    }

    pub fn is_condemned(&self) -> bool {
        matches!(self.record.phase, MachinePhase::Deleting(_) | MachinePhase::Refused)
    }
}

impl Core {
    pub(crate) fn restore_machines(&mut self, records: Vec<Machine>) {
        for record in records {
            if record.phase != MachinePhase::Joined {
                self.expect_leaks(&record.pool);
            }
            let node = self.nodes.named(&record.name).filter(|node| !node.is_removed());
            let mut tracked = Tracked::new(record, Some(self.liveness.now()));
            (tracked.node, tracked.has_been_fit) = (node.map(|node| node.record.id), node.is_some());
            tracked.node.filter(|_| tracked.is_condemned()).inspect(|node| self.liveness.forget(*node));
            self.fleet.machines.insert(tracked.record.name.clone(), tracked);
        }
        for pool in self.elastic_pools() {
            self.scale_afresh(&pool);
            if self.pools.spec(&pool).is_some_and(|spec| spec.account.closing) {
                self.expect_leaks(&pool);
            }
        }
    }

    pub(crate) fn scale(&mut self) {
        if !std::mem::take(&mut self.fleet.due) || self.pools.elastic().next().is_none() {
            return;
        }
        self.give_up_on_no_shows();
        self.see_off();
        self.replace_broken();
        let plan = self.plan();
        self.retire_surplus(&plan.needed);
        self.carry_out(plan);
        self.make_calls();
        self.close_empty_pools();
    }

    pub fn has_machines(&self) -> bool {
        !self.fleet.machines.is_empty()
    }

    /// Whether this machine may fetch the agent.
    pub fn expects_machine(&self, name: &str) -> bool {
        self.fleet.machines.get(name).is_some_and(|machine| !machine.is_condemned())
    }

    pub(crate) fn is_rented(&self, id: NodeId) -> bool {
        self.has_machines()
            && self.nodes.get(id).is_some_and(|node| self.fleet.machines.contains_key(&node.record.name))
    }

    pub(crate) fn machines_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Tracked> {
        self.fleet.machines.values().filter(move |machine| machine.record.pool == pool)
    }

    /// A refused machine most likely never existed, and is not counted.
    pub(crate) fn census(&self, pool: &str) -> Census {
        let mut census = Census::default();
        for machine in self.machines_of(pool) {
            match machine.record.phase {
                MachinePhase::Refused => {}
                MachinePhase::Launching | MachinePhase::Booting => census.starting += 1,
                MachinePhase::Joined if self.is_staying(machine) => census.joined += 1,
                MachinePhase::Joined | MachinePhase::Deleting(_) => census.leaving += 1,
            }
        }
        census
    }

    fn is_staying(&self, machine: &Tracked) -> bool {
        let node = machine.node.and_then(|id| self.nodes.get(id));
        node.is_some_and(|node| matches!(node.record.intent, Intent::Active | Intent::Draining(_)) && !node.is_lost())
    }

    /// A changed pool file may be what its launches were waiting for.
    pub(crate) fn scale_afresh(&mut self, pool: &str) {
        let elastic = self.elastic(pool);
        elastic.shapes.clear();
        (elastic.budget, elastic.was_listed_clear) = (Budget::default(), false);
        elastic.next_listing = Uptime(0);
        self.learn_capacities(pool);
        self.fleet.due = true;
    }

    fn learn_capacities(&mut self, pool: &str) {
        let nodes: Vec<_> = self.machines_of(pool).filter_map(|machine| machine.node).collect();
        nodes.into_iter().for_each(|node| self.learn_shape_of(node));
    }

    /// What one machine lacks in GPUs, the next need not.
    pub(crate) fn learn_shape_of(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(id) else { return };
        let Some(Machine { pool, shape, .. }) = self.fleet.machines.get(&node.record.name).map(|it| it.record.clone())
        else {
            return;
        };
        if self.scaling_of(&pool).is_some_and(|scaling| scaling.shapes.contains(&shape)) {
            let mut offer = node.record.offer.clone();
            offer.gpus.iter_mut().for_each(|gpu| gpu.fault = None);
            self.elastic(&pool).supply(&shape.name).offer = Some(offer);
        }
    }

    fn elastic(&mut self, pool: &str) -> &mut Elastic {
        self.fleet.pools.entry(pool.to_owned()).or_default()
    }

    fn expect_leaks(&mut self, pool: &str) {
        self.watch_for_leaks(pool, |scaling| scaling.join_timeout + scaling.provider.timeout * 2);
    }

    fn watch_for_leaks(&mut self, pool: &str, span: impl Fn(&Scaling) -> Span) {
        let until = self.liveness.now() + self.scaling_of(pool).map_or(Span::ZERO, span);
        let elastic = self.elastic(pool);
        elastic.may_leak_until = elastic.may_leak_until.max(until);
    }

    fn elastic_pools(&self) -> Vec<String> {
        self.pools.elastic().map(|(spec, _)| spec.name.clone()).collect()
    }

    fn scaling_of(&self, pool: &str) -> Option<&Scaling> {
        self.pools.spec(pool)?.scaling.as_ref()
    }

    fn set_phase(&mut self, name: &str, phase: MachinePhase) {
        let Some(machine) = self.fleet.machines.get_mut(name) else { return };
        machine.record.phase = phase;
        (machine.retry, machine.trouble, machine.absences) = (Backoff::default(), None, 0);
        if machine.is_condemned() {
            machine.answered = None;
            // Its silence is expected, and must not make the network suspect.
            machine.node.inspect(|node| self.liveness.forget(*node));
        }
        self.gate.batch().machines.insert(name.to_owned(), Some(machine.record.clone()));
        self.fleet.due = true;
    }
}

impl Elastic {
    fn supply(&mut self, shape: &str) -> &mut Supply {
        self.shapes.entry(shape.to_owned()).or_default()
    }
}
