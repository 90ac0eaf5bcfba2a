//! What operators ask of nodes.

use muster_model::{
    NodeId,
    records::{Contact, Intent, StopCause},
};
use muster_protocol::link::{Refusal, ToAgent};

use crate::{Core, Rejection, attempts::Loss, scaling::AUTOSCALER};

impl Core {
    pub(crate) fn drain_node(&mut self, name: &str, by: String) -> Result<(), Rejection> {
        let id = self.staying_node(name)?;
        self.intend(id, Intent::Draining(by.clone()), &format!("{by} drained it"));
        self.recall_queue_of(id);
        Ok(())
    }

    /// A node that was not drained is prepared again.
    pub(crate) fn resume_node(&mut self, name: &str, by: &str) -> Result<(), Rejection> {
        let id = self.staying_node(name)?;
        if self.nodes.get(id).is_some_and(|node| node.record.intent == Intent::Active) {
            self.node_event(id, "node_resumed", format!("{by} resumed node {name:?}, which was not drained"));
            self.send(id, ToAgent::Repair(format!("{by} asked for it")));
        }
        if self.nodes.get(id).is_some_and(|node| node.withdrawn_gpus().next().is_some()) {
            self.send(id, ToAgent::TrustGpus);
        }
        self.intend(id, Intent::Active, &format!("{by} resumed it"));
        Ok(())
    }

    pub(crate) fn remove_node(&mut self, name: &str, by: String) -> Result<(), Rejection> {
        let Some(node) = self.nodes.named(name) else { return self.call_off(name, &by) };
        if node.is_terminating() {
            return Ok(());
        }
        let id = node.record.id;
        self.intend(id, Intent::Removing(by.clone()), &format!("{by} removed it"));
        for assignment in self.nodes.assignments_of(id) {
            self.stop(assignment, StopCause::NodeRemoved);
        }
        Ok(())
    }

    /// For an agent that is not trusted to stop its tasks and say so.
    pub(crate) fn expel_node(&mut self, name: &str, by: String) -> Result<(), Rejection> {
        self.remove_node(name, by.clone())?;
        if let Some(id) = self.nodes.named(name).filter(|node| !node.is_removed()).map(|node| node.record.id) {
            self.node_event(id, "node_expelled", format!("{by} gave up the tasks of node {name:?} without waiting"));
            self.let_go(id, by);
        }
        Ok(())
    }

    /// A node leaves once its tasks have stopped. For a silent one, the operator's word is taken as proof of that.
    pub(super) fn finish_removal(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(id) else { return };
        let Intent::Removing(by) = &node.record.intent else { return };
        if !node.is_empty() && node.record.contact == Contact::Connected {
            return;
        }
        self.let_go(id, by.clone());
    }

    fn let_go(&mut self, id: NodeId, by: String) {
        let Some(name) = self.nodes.get(id).map(|node| node.record.name.clone()) else { return };
        for assignment in self.nodes.assignments_of(id) {
            self.lose(assignment, Loss::NodeRemoved);
        }
        // It stays in the list, as terminating, until its machine is gone.
        if self.fleet.machines.get(&name).is_some_and(|machine| machine.node == Some(id)) {
            return;
        }
        self.node_event(id, "node_removed", format!("node {name:?} has left the cluster: removed by {by}"));
        if let Some(event) = self.gate.batch().events.last_mut().filter(|_| !by.starts_with(AUTOSCALER)) {
            event.author = Some(by.clone());
        }
        self.amend_node(id, |record| record.intent = Intent::Removed(by));
        self.send(id, ToAgent::Refused(Refusal::Removed(name)));
        self.hang_up_on(id);
    }

    pub(crate) fn intend(&mut self, id: NodeId, intent: Intent, cause: &str) {
        let Some(node) = self.nodes.get(id) else { return };
        if std::mem::discriminant(&node.record.intent) == std::mem::discriminant(&intent) {
            return;
        }
        let (name, before) = (node.record.name.clone(), node.state());
        self.amend_node(id, |record| record.intent = intent);
        if self.nodes.get(id).is_some_and(|node| node.state() == before) {
            self.node_event(id, "node_changed", format!("node {name:?} is still {before}, and {cause}"));
        }
        self.announce(id, cause);
    }

    fn staying_node(&self, name: &str) -> Result<NodeId, Rejection> {
        let node = self.nodes.named(name).ok_or_else(|| Rejection::NotFound(format!("there is no node {name:?}")))?;
        match &node.record.intent {
            Intent::Active | Intent::Draining(_) => Ok(node.record.id),
            Intent::Retiring(cause) => {
                Err(Rejection::Conflict(format!("node {name:?} is already leaving, as {cause}")))
            }
            Intent::Noticed => Err(Rejection::Conflict(format!(
                "the machine of node {name:?} is about to be taken away; if it is not, restart its agent"
            ))),
            Intent::Removing(by) | Intent::Removed(by) => {
                Err(Rejection::Conflict(format!("node {name:?} was removed by {by}")))
            }
        }
    }
}
