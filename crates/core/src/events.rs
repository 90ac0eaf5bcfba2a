//! The events that users see. Each is stored in the batch of what it tells of.

use muster_model::{JobId, NodeId, records::Event};

use crate::Core;

impl Core {
    /// Adds one that is about the whole cluster, until the caller says more.
    pub(crate) fn event(&mut self, kind: &str, message: String) -> &mut Event {
        let (time, kind) = (self.wall, kind.to_owned());
        self.gate.batch().events.push_mut(Event {
            time,
            kind,
            message,
            job: None,
            node: None,
            pool: None,
            author: None,
        })
    }

    pub(crate) fn job_event(&mut self, job: JobId, kind: &str, message: String) {
        self.event(kind, message).job = Some(job);
    }

    pub(crate) fn node_event(&mut self, id: NodeId, kind: &str, message: String) {
        let Some(record) = self.nodes.get(id).map(|node| &node.record) else { return };
        let about = (Some(record.name.clone()), Some(record.offer.pool.clone()));
        let event = self.event(kind, message);
        (event.node, event.pool) = about;
    }

    pub(crate) fn pool_event(&mut self, pool: &str, machine: Option<&str>, kind: &str, message: String) {
        let event = self.event(kind, message);
        (event.node, event.pool) = (machine.map(str::to_owned), Some(pool.to_owned()));
    }
}
