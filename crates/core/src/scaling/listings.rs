//! What a listing proves. Listings lag and lie, so it never outweighs a heartbeat.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    Uptime,
    records::Contact,
    scaling::{CallError, Machine, MachinePhase, MachineState, Sighting},
};

use super::Tracked;
use crate::{CallId, Core, Mark};

/// How many listings in a row must lack a machine, where none says outright that it is gone.
const ABSENCES: u32 = 2;
/// How many more a deleted pool waits for, if its last machine was only left out.
const LISTINGS_AFTER_THE_LAST: u64 = 5;

/// How far a listing can be believed about what it leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Credit {
    None,
    Unproved,
    Proved,
}

impl Core {
    pub(super) fn on_listed(
        &mut self,
        pool: &str,
        call: CallId,
        asked: Uptime,
        result: Result<Vec<Sighting>, CallError>,
    ) {
        self.elastic(pool).is_listing = false;
        let Some(next) = self.scaling_of(pool).map(|scaling| self.liveness.now() + scaling.provider.poll) else {
            return;
        };
        let elastic = self.elastic(pool);
        elastic.next_listing = next.min(elastic.next_listing);
        let trouble = result.as_ref().err().cloned();
        if let (None, Some(trouble)) = (std::mem::replace(&mut elastic.listing_trouble, trouble.clone()), trouble) {
            let message =
                format!("the machines of pool {pool:?} cannot be listed, which harms none of them: {trouble}");
            self.pool_event(pool, None, "listing_failed", message);
        }
        let Ok(sightings) = result else { return };
        let mut sightings: BTreeMap<_, _> = sightings.into_iter().map(|it| (it.name.clone(), it)).collect();

        let omits_the_living =
            |it: &Tracked| it.is_listed && self.is_heard(it, asked) && !sightings.contains_key(&it.record.name);
        let is_credible = !self.machines_of(pool).filter(|it| !it.is_condemned()).any(omits_the_living);
        // One outage can silence the nodes and empty the listing, so it must show a machine that is known to live.
        let shows_the_living = |it: &Tracked| self.is_heard(it, asked) && sightings.contains_key(&it.record.name);
        let credit = match (is_credible, self.machines_of(pool).any(shows_the_living)) {
            (false, _) => Credit::None,
            (true, false) => Credit::Unproved,
            (true, true) => Credit::Proved,
        };
        for name in self.machines_of(pool).map(|machine| machine.record.name.clone()).collect::<Vec<_>>() {
            self.on_sighting(&name, sightings.remove(&name), call, asked, credit);
        }
        for name in sightings.into_values().filter(|it| it.state != MachineState::Gone).map(|it| it.name) {
            self.claim_leak(pool, name);
        }
        let is_clear = self.machines_of(pool).next().is_none();
        let elastic = self.elastic(pool);
        elastic.was_listed_clear = is_clear && asked >= elastic.may_leak_until;
    }

    fn on_sighting(&mut self, name: &str, sighting: Option<Sighting>, call: CallId, asked: Uptime, credit: Credit) {
        let Some(machine) = self.fleet.machines.get(name) else { return };
        let (is_heard, now) = (self.is_heard(machine, asked), self.liveness.now());
        // An agent that has hung up with no task has nothing to lose by a wrong word.
        let has_left = machine
            .node
            .and_then(|id| self.nodes.get(id))
            .is_some_and(|node| node.has_hung_up() && node.assignments.is_empty());
        let may_have_vanished =
            machine.node.and_then(|id| self.nodes.get(id)).is_none_or(|node| match node.record.contact {
                Contact::Connected => false,
                Contact::Unreachable => credit == Credit::Proved && !self.liveness.suspects_network(node.record.id),
                Contact::Lost => true,
            });
        let Some(machine) = self.fleet.machines.get_mut(name) else { return };
        let state = sighting.as_ref().map(|sighting| sighting.state);
        let is_later = machine.answered.is_some_and(|answered| call > answered);
        let exists = matches!(state, Some(MachineState::Starting | MachineState::Running));
        let has_stopped = matches!(state, Some(MachineState::Stopped | MachineState::Gone));
        machine.absences = if state.is_none() && credit != Credit::None { machine.absences + 1 } else { 0 };
        if machine.is_condemned() {
            // A provider may well answer the delete of a machine that is no more with an error.
            let is_sure = machine.trouble.is_none() || machine.absences > ABSENCES;
            if is_later && !machine.is_calling && (state == Some(MachineState::Gone) || (state.is_none() && is_sure)) {
                let (pool, was_accepted) = (machine.record.pool.clone(), machine.trouble.is_none());
                if !was_accepted {
                    self.expect_leaks(&pool);
                } else if state.is_none() {
                    self.watch_for_leaks(&pool, |scaling| scaling.provider.poll * LISTINGS_AFTER_THE_LAST);
                }
                self.forget_machine(name);
            }
            return;
        }
        if exists {
            (machine.is_listed, machine.denied) = (true, None);
        } else if has_stopped || (state.is_none() && machine.is_listed) {
            machine.denied.get_or_insert(now);
        }
        // A node that has spoken since it was first denied shows that the listings are wrong about it.
        let spoke_since = |denied: Uptime| machine.node.is_some_and(|id| self.liveness.silence(id) < now - denied);
        if machine.denied.is_some_and(spoke_since) {
            return self.marks.hit(Mark::ListingContradicted);
        }
        if is_heard && !has_left {
            return;
        }
        let has_vanished = machine.is_listed && machine.absences >= ABSENCES && may_have_vanished;
        let detail = sighting.and_then(|it| it.detail).map_or_else(String::new, |detail| format!(": {detail}"));
        let cause = format!("its provider says that it has {}{detail}", if has_stopped { "stopped" } else { "gone" });
        match (&machine.record.phase, machine.node) {
            (MachinePhase::Launching, _) if exists && !machine.is_calling => self.note_accepted(name),
            (MachinePhase::Launching | MachinePhase::Booting, _) if has_vanished || (has_stopped && is_later) => {
                self.on_no_show(name, cause);
            }
            (MachinePhase::Joined, Some(node)) if has_vanished || has_stopped => {
                self.marks.hit(Mark::MachineGone);
                self.on_machine_gone(node, &cause);
            }
            _ => {}
        }
    }

    /// Its node has not yet missed three heartbeats, or has spoken since the listing was asked for.
    fn is_heard(&self, machine: &Tracked, asked: Uptime) -> bool {
        let patience = self.liveness.timers().allowance().max(self.liveness.now() - asked);
        let node =
            machine.node.and_then(|id| self.nodes.get(id)).filter(|node| node.record.contact == Contact::Connected);
        node.is_some_and(|node| self.liveness.silence(node.record.id) < patience)
    }

    /// A machine with this cluster's tag and no record is left from a launch that came late.
    fn claim_leak(&mut self, pool: &str, name: String) {
        let number = self.config.tag.number_in(pool, &name).filter(|_| !self.fleet.machines.contains_key(&name));
        let Some(number) = number else { return };
        self.marks.hit(Mark::LeakClaimed);
        self.count(|counters| counters.machine = counters.machine.max(number));
        let cause = "it carries this cluster's tag, and the server has no use for it";
        self.pool_event(pool, Some(&name), "machine_leaked", format!("machine {name:?} is deleted: {cause}"));
        let phase = MachinePhase::Deleting(cause.to_owned());
        let record = Machine {
            name: name.clone(),
            number,
            pool: pool.to_owned(),
            shape: Arc::default(),
            agent: None,
            launched: self.wall,
            phase,
        };
        self.gate.batch().machines.insert(name.clone(), Some(record.clone()));
        self.fleet.machines.insert(name, Tracked::new(record, Some(self.liveness.now())));
    }
}
