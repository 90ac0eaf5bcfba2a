//! Nodes and their links. Contact and intent are independent facts, and the state that users see is derived.

mod admission;
mod gpus;
mod health;
mod requests;
mod silence;

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    AssignmentId, GpuReading, JobId, NodeId, NodeState, Resources, Revision, Uptime,
    notify::About,
    records::{Contact, Digest, Doubt, Fitness, Intent, NodeRecord},
};
use muster_protocol::link::ToAgent;
use muster_scheduler::Load;

use crate::{Core, Effect, Invitation, LinkId, blame::Repute, by_id::ById, placement::Turnover, scaling::Tracked};

#[derive(Default)]
pub struct Nodes {
    /// Removed ones too, so that their credentials stay refused.
    all: ById<NodeId, Node>,
    /// The newest node of each name.
    by_name: BTreeMap<String, NodeId>,
    /// `by_name` without the removed nodes, which a spot pool gathers without end.
    listed: BTreeMap<String, NodeId>,
    by_credential: BTreeMap<Digest, NodeId>,
    links: ById<LinkId, Caller>,
    pub on_probation: BTreeSet<NodeId>,
    unsettled: BTreeSet<NodeId>,
}

/// Who is on the other end of a link.
enum Caller {
    Unannounced { credential: Digest, invitation: Invitation },
    Node(NodeId),
}

pub struct Node {
    pub record: NodeRecord,
    pub link: Option<Link>,
    /// `None` until an agent has said hello to this server process.
    newest: Option<(LinkId, Session)>,
    /// Whatever their standing.
    pub assignments: BTreeSet<AssignmentId>,
    /// Of the assignments that it holds.
    pub load: Load,
    pub reserved_for: Option<JobId>,
    gpu_readings: Vec<GpuReading>,
    pub repute: Repute,
    pub turnover: Turnover,
    /// When it joined, or last gave up an assignment.
    pub last_work: Uptime,
    /// The setup that it was given in its turn, while it was fit.
    pub updating_to: Option<Revision>,
    stranded_since: Uptime,
    /// The state that the last event named.
    announced: NodeState,
}

type Session = u64;

pub struct Link {
    pub id: LinkId,
    /// The jobs whose specs went over this link.
    pub told: BTreeSet<JobId>,
    /// Without a full inventory the agent cannot tell how full it is, and must not be given a queue.
    pub knows_its_load: bool,
    /// Nor can we: it may run assignments that we have stopped counting. It gets no work.
    pub blind: bool,
    /// The last setup that went over this link.
    pub sent: Option<Revision>,
    /// The agent has said how it fares with its present setup.
    pub knows_its_health: bool,
}

impl Nodes {
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.all.get_mut(&id)
    }

    /// For a change that has consequences.
    pub fn change(&mut self, id: NodeId) -> Option<&mut Node> {
        let found = self.all.get_mut(&id)?;
        self.unsettled.insert(id);
        Some(found)
    }

    pub fn named(&self, name: &str) -> Option<&Node> {
        self.get(*self.by_name.get(name)?)
    }

    pub fn with_credential(&self, credential: Digest) -> Option<&Node> {
        self.get(*self.by_credential.get(&credential)?)
    }

    /// Those that have not been removed, by name.
    pub fn listed(&self) -> impl Iterator<Item = &Node> {
        self.listed.values().filter_map(|id| self.get(*id))
    }

    pub fn speaking_on(&self, link: LinkId) -> Option<NodeId> {
        match self.links.get(&link)? {
            Caller::Node(node) => Some(*node),
            Caller::Unannounced { .. } => None,
        }
    }

    pub fn assignments_of(&self, id: NodeId) -> Vec<AssignmentId> {
        self.get(id).map_or_else(Vec::new, |node| node.assignments.iter().copied().collect())
    }

    /// Whether the node's present link knew the job.
    pub fn forget_told(&mut self, id: NodeId, job: JobId) -> bool {
        self.get_mut(id).and_then(|node| node.link.as_mut()).is_some_and(|link| link.told.remove(&job))
    }

    fn insert(&mut self, record: NodeRecord) {
        let (id, name) = (record.id, record.name.clone());
        self.by_name.entry(name.clone()).and_modify(|newest| *newest = id.max(*newest)).or_insert(id);
        self.by_credential.insert(record.credential, id);
        self.on_probation.extend(matches!(record.doubt, Some(Doubt::Probation(_))).then_some(id));
        let node = Node {
            record,
            link: None,
            newest: None,
            assignments: BTreeSet::new(),
            load: Load::default(),
            reserved_for: None,
            gpu_readings: Vec::new(),
            repute: Repute::default(),
            turnover: Turnover::default(),
            last_work: Uptime(0),
            updating_to: None,
            stranded_since: Uptime(0),
            announced: NodeState::Preparing,
        };
        self.all.insert(id, node);
        self.relist(name);
    }

    fn relist(&mut self, name: String) {
        match self.named(&name).filter(|node| !node.is_removed()).map(|node| node.record.id) {
            Some(id) => self.listed.insert(name, id),
            None => self.listed.remove(&name),
        };
    }
}

impl Node {
    pub fn state(&self) -> NodeState {
        match (&self.record.intent, self.record.contact) {
            (Intent::Removing(_) | Intent::Removed(_), _) => NodeState::Terminating,
            (_, Contact::Lost) => NodeState::Lost,
            (_, Contact::Unreachable) => NodeState::Unreachable,
            (Intent::Draining(_) | Intent::Noticed, _) if self.is_empty() => NodeState::Drained,
            (Intent::Draining(_) | Intent::Retiring(_) | Intent::Noticed, _) => NodeState::Draining,
            (Intent::Active, Contact::Connected) => match self.record.health.fitness {
                _ if self.quarantine().is_some() => NodeState::Quarantined,
                Fitness::Failing(_) => NodeState::Quarantined,
                Fitness::Preparing { .. } => NodeState::Preparing,
                Fitness::Fit => NodeState::Ready,
            },
        }
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.record.intent, Intent::Removed(_))
    }

    /// Its removal has begun, or is over.
    pub fn is_terminating(&self) -> bool {
        matches!(self.record.intent, Intent::Removing(_) | Intent::Removed(_))
    }

    /// Unlike a node that has not yet dialled a restarted server.
    pub fn has_hung_up(&self) -> bool {
        self.link.is_none() && self.newest.is_some()
    }

    pub fn is_lost(&self) -> bool {
        self.record.contact == Contact::Lost
    }

    /// It is certain that nothing runs on it.
    pub fn is_idle(&self) -> bool {
        self.is_available() && self.assignments.is_empty() && self.link.as_ref().is_some_and(|link| link.knows_its_load)
    }

    fn is_empty(&self) -> bool {
        self.load.total() == Resources::default()
    }
}

impl Core {
    pub(crate) fn restore_nodes(&mut self, records: Vec<NodeRecord>) {
        for record in records {
            if !matches!(record.intent, Intent::Removed(_)) {
                self.liveness.watch(record.id, &record.offer.pool, record.contact);
            }
            self.nodes.insert(record);
        }
    }

    /// The events of these states were stored with the records that they come from.
    pub(crate) fn assume_announced(&mut self) {
        self.nodes.all.values_mut().for_each(|node| node.announced = node.state());
    }

    pub(crate) fn settle_nodes(&mut self) {
        while let Some(id) = self.nodes.unsettled.pop_first() {
            self.docket.due = true;
            let is_leaving =
                |node: &Node| matches!(node.record.intent, Intent::Retiring(_) | Intent::Noticed | Intent::Removing(_));
            self.fleet.due |= self.nodes.get(id).is_some_and(is_leaving);
            self.finish_removal(id);
            self.announce(id, "its last task has ended");
            self.update_appetite(id);
        }
    }

    /// **Invariant:** every change of a node's state is an event, with its cause.
    pub(crate) fn announce(&mut self, id: NodeId, cause: &str) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let state = node.state();
        if std::mem::replace(&mut node.announced, state) != state {
            let message = format!("node {:?} is {state}: {cause}", node.record.name);
            let about = (state == NodeState::Quarantined).then(|| About::Nodes {
                pool: node.record.offer.pool.clone(),
                names: vec![node.record.name.clone()],
                more: 0,
            });
            self.node_event(id, &format!("node_{state}"), message);
            about.into_iter().for_each(|about| self.notify(None, about));
        }
    }

    /// Changes a node's record, and stores it.
    pub(crate) fn amend_node(&mut self, id: NodeId, change: impl FnOnce(&mut NodeRecord)) {
        let Some(node) = self.nodes.change(id) else { return };
        let before = node.record.clone();
        change(&mut node.record);
        // An agent that starts afresh has not failed yet, but nor has it been repaired.
        if node.is_out_of_order() {
            node.record.out_of_order_since.get_or_insert(self.wall);
        } else if node.is_fit() {
            node.record.out_of_order_since = None;
        }
        if node.is_removed() || self.fleet.machines.get(&node.record.name).is_some_and(Tracked::is_condemned) {
            self.liveness.forget(id);
        } else if (node.record.contact, &node.record.offer.pool) != (before.contact, &before.offer.pool) {
            self.liveness.watch(id, &node.record.offer.pool, node.record.contact);
        }
        if node.record != before {
            self.gate.batch().nodes.insert(id, node.record.clone());
            self.nodes.relist(before.name);
        }
    }

    pub(crate) fn name_of(&self, id: NodeId) -> &str {
        self.nodes.get(id).map_or("", |node| &node.record.name)
    }

    /// A node with no link misses the message. Its next hello makes up for that.
    pub(crate) fn send(&mut self, id: NodeId, message: ToAgent) {
        if let Some(link) = self.nodes.get(id).and_then(|node| node.link.as_ref()) {
            self.gate.after_commit(Effect::Send(link.id, message));
        }
    }

    pub(crate) fn recall_queue_of(&mut self, id: NodeId) {
        self.nodes.assignments_of(id).into_iter().for_each(|assignment| self.recall(assignment));
    }

    /// Ends the node's link, if it has one. What still arrives on it is ignored.
    pub(crate) fn hang_up_on(&mut self, id: NodeId) {
        if let Some(link) = self.nodes.change(id).and_then(|node| node.link.take()) {
            self.nodes.links.remove(&link.id);
            self.gate.after_commit(Effect::Close(link.id));
        }
    }
}
