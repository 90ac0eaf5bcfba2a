//! Who may speak for a node.
//!
//! The same credential in the same place is the same agent or its successor, since the data folder is locked: its
//! newest link always wins. Anyone else gets the name only while its holder is silent.

use std::collections::BTreeSet;

use muster_model::{
    NodeId, Place, counted,
    records::{Contact, Digest, Health, Intent, NodeRecord, Standing},
};
use muster_protocol::link::{Hello, Inventory, Refusal, ToAgent, Welcome};

use super::{Caller, Link, Node};
use crate::{Core, Effect, Invitation, LinkId, Mark, scaling::Tracked};

const TWINS_REMEMBERED: usize = 64;

/// How the agent that says hello stands to the node of its name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kinship {
    Same,
    /// The same credential after a boot: proof that the old processes are dead.
    Rebooted,
    /// Another credential, a copy of the folder, or an agent that has been seen alive beside the holder.
    Other,
}

impl Core {
    pub(crate) fn on_link_opened(&mut self, link: LinkId, credential: Digest, invitation: Invitation) {
        self.nodes.links.insert(link, Caller::Unannounced { credential, invitation });
    }

    pub(crate) fn on_link_closed(&mut self, link: LinkId, cause: &str) {
        if let Some(Caller::Node(id)) = self.nodes.links.remove(&link)
            && let Some(node) = self.nodes.change(id)
        {
            node.link = None;
            let line = format!("the link to node {:?} closed: {cause}; its tasks count as running", node.record.name);
            self.gate.at_once(Effect::Log(line));
        }
    }

    pub(crate) fn on_hello(&mut self, link: LinkId, mut hello: Hello) {
        let Some(&Caller::Unannounced { credential, invitation }) = self.nodes.links.get(&link) else { return };
        self.place_in_its_pool(&mut hello);
        if self.nodes.named(&hello.name).and_then(|node| node.newest).is_some_and(|(newest, _)| newest > link) {
            // Its inventory is older than what we have done since.
            self.marks.hit(Mark::FencedHello);
            self.nodes.links.remove(&link);
            return self.gate.after_commit(Effect::Close(link));
        }
        match self.admit(&hello, credential, invitation) {
            Ok((id, kinship)) => self.welcome(link, id, kinship, credential, &hello),
            Err(refusal) => {
                self.nodes.links.remove(&link);
                self.gate.after_commit(Effect::Send(link, ToAgent::Refused(refusal)));
                self.gate.after_commit(Effect::Close(link));
            }
        }
    }

    fn admit(
        &mut self,
        hello: &Hello,
        credential: Digest,
        invitation: Invitation,
    ) -> Result<(NodeId, Kinship), Refusal> {
        match self.nodes.with_credential(credential) {
            Some(node) if node.is_removed() => {
                self.marks.hit(Mark::RemovedNodeRefused);
                return Err(Refusal::Removed(node.record.name.clone()));
            }
            Some(node) if node.record.name != hello.name => {
                return Err(Refusal::Other(format!("this credential speaks only for node {:?}", node.record.name)));
            }
            None if invitation == Invitation::None => return Err(Refusal::NotInvited),
            None if invitation == Invitation::Machine
                && !self.fleet.machines.get(&hello.name).is_some_and(Tracked::is_starting) =>
            {
                return Err(Refusal::Other(format!(
                    "the token of machine {:?} is good for one join, and has been used or has run out",
                    hello.name
                )));
            }
            _ => {}
        }
        let Some(node) = self.nodes.named(&hello.name).filter(|node| !node.is_removed()) else {
            return Ok((self.join(hello, credential), Kinship::Same));
        };
        let (id, has_credential) = (node.record.id, node.record.credential == credential);
        if has_credential && node.record.place == hello.place {
            return Ok((id, Kinship::Same));
        }
        let is_twin = node.record.twins.contains(&hello.place);
        if self.holder_may_be_alive(node, is_twin) {
            self.marks.hit(if is_twin { Mark::TwinRefused } else { Mark::NameRefused });
            if !is_twin {
                self.send(id, ToAgent::Ping(hello.place));
            }
            return Err(Refusal::NameTaken(hello.name.clone()));
        }
        let rebooted = has_credential && !is_twin && node.record.place.boot != hello.place.boot;
        Ok((id, if rebooted { Kinship::Rebooted } else { Kinship::Other }))
    }

    /// Two agents that have been alive together never evict each other over a broken link: the holder must be lost.
    fn holder_may_be_alive(&self, node: &Node, is_twin: bool) -> bool {
        if is_twin {
            return node.record.contact != Contact::Lost;
        }
        let silence = self.liveness.silence(node.record.id);
        !node.has_hung_up() && node.record.contact == Contact::Connected && silence < self.liveness.timers().allowance()
    }

    /// A heartbeat would not do as proof: it may be the late word of an agent whose machine has since rebooted.
    pub(crate) fn on_pong(&mut self, id: NodeId, rival: Place) {
        let Some(node) = self.nodes.get(id).filter(|node| !node.record.twins.contains(&rival)) else { return };
        let message =
            format!("a second agent claims to be node {:?}, and is refused while the first answers", node.record.name);
        self.node_event(id, "node_name_refused", message);
        self.amend_node(id, |record| {
            record.twins.retain(|place| *place != record.place);
            record.twins.extend([rival, record.place]);
            record.twins.drain(..record.twins.len().saturating_sub(TWINS_REMEMBERED));
        });
    }

    fn join(&mut self, hello: &Hello, credential: Digest) -> NodeId {
        let id = self.count(|counters| counters.node.0 += 1).node;
        let record = NodeRecord {
            id,
            name: hello.name.clone(),
            credential,
            place: hello.place,
            offer: hello.offer.clone(),
            contact: Contact::Connected,
            intent: Intent::Active,
            joined: self.wall,
            twins: Vec::new(),
            own_labels: hello.offer.labels.clone(),
            health: Health::default(),
            doubt: None,
            out_of_order_since: None,
        };
        self.liveness.watch(id, &record.offer.pool, record.contact);
        self.gate.batch().nodes.insert(id, record.clone());
        self.nodes.insert(record);
        let message = format!("node {:?} joined pool {:?} with {}", hello.name, hello.offer.pool, hello.offer.capacity);
        self.node_event(id, "node_joined", message);
        self.nodes.get_mut(id).into_iter().for_each(|node| node.last_work = self.liveness.now());
        self.on_machine_joined(id, hello);
        id
    }

    fn welcome(&mut self, link: LinkId, id: NodeId, kinship: Kinship, credential: Digest, hello: &Hello) {
        let replaces_link = self.nodes.get(id).is_some_and(|node| node.link.is_some());
        self.hang_up_on(id);
        let Some(node) = self.nodes.change(id) else { return };
        let (old_place, old_credential) = (node.record.place, node.record.credential);
        let old_gpus = node.record.offer.gpus.clone();
        let old_session = node.newest.replace((link, hello.session)).map(|(_, session)| session);

        node.link = Some(Link {
            id: link,
            told: BTreeSet::new(),
            knows_its_load: hello.inventory != Inventory::Partial,
            blind: false,
            sent: None,
            knows_its_health: false,
        });
        self.nodes.links.insert(link, Caller::Node(id));
        self.nodes.by_credential.remove(&old_credential);
        self.nodes.by_credential.insert(credential, id);
        self.amend_node(id, |record| {
            (record.credential, record.place) = (credential, hello.place);
            if kinship != Kinship::Same {
                record.health = Health::default();
            }
            record.offer = hello.offer.clone();
            record.own_labels = hello.offer.labels.clone();
        });
        self.relabel(id);
        self.announce_gpus(id, &old_gpus);

        let name = &hello.name;
        match kinship {
            Kinship::Rebooted => self.node_event(id, "node_rebooted", format!("node {name:?} is back from a reboot")),
            Kinship::Other => {
                self.marks.hit(Mark::NameTakenOver);
                let message = format!("a new agent took over the name of node {name:?}, whose old one does not answer");
                self.node_event(id, "node_taken_over", message);
            }
            Kinship::Same if old_session.is_some_and(|session| session != hello.session) => {
                let message = format!(
                    "the agent of node {name:?} restarted, and holds {}",
                    counted(hello.held.len() as u32, "attempt")
                );
                self.node_event(id, "agent_restarted", message);
            }
            Kinship::Same => {}
        }
        if replaces_link {
            self.marks.hit(Mark::LinkReplaced);
        }
        let how = if replaces_link { "again, in place of a link that was still open" } else { "" };
        self.gate.at_once(Effect::Log(format!("node {name:?} connected {how}").trim_end().to_owned()));

        let timers = self.liveness.timers();
        let welcome = Welcome {
            heartbeat: timers.heartbeat,
            deadline: timers.unreachable_after,
            output_limit: self.config.output_limit,
        };
        self.send(id, ToAgent::Welcome(welcome));
        self.adopt(id, hello, (kinship == Kinship::Rebooted).then_some(old_place));
        // An agent that was started anew, on a machine that is not ours to delete, has outlived the notice.
        let was_noticed = self.nodes.get(id).is_some_and(|node| node.record.intent == Intent::Noticed);
        if was_noticed && !hello.has_setup && !self.fleet.machines.contains_key(name) {
            self.intend(id, Intent::Active, "its agent has started again, so its machine was not taken away");
        }
        if !hello.has_setup {
            self.send_setup(id);
        }
        let uncounted = |it: &_| self.assignments.get(*it).is_some_and(|record| record.standing != Standing::Held);
        let has_uncounted = self.nodes.assignments_of(id).iter().any(uncounted);
        if let Some(link) = self.nodes.get_mut(id).and_then(|node| node.link.as_mut()) {
            link.blind = has_uncounted && !link.knows_its_load;
        }
        self.liveness.heard(id);
        self.on_sign_of_life(id);
        self.announce(id, "it has started afresh");
    }
}
