//! Whether a node works: what its agent says of its preparation and checks, and what blame holds against it.

use muster_model::{
    NodeId, Revision,
    records::{Contact, Doubt, Fitness, Health, Intent, Offer},
};

use super::Node;
use crate::{Core, Mark};

impl Node {
    /// It is in contact, and no operator has taken it out.
    pub fn is_available(&self) -> bool {
        self.link.is_some() && self.record.contact == Contact::Connected && self.record.intent == Intent::Active
    }

    pub fn is_fit(&self) -> bool {
        self.record.health.fitness == Fitness::Fit
    }

    pub fn takes_probes(&self) -> bool {
        self.is_available()
            && self.is_fit()
            && self.link.as_ref().is_some_and(|link| link.knows_its_health && !link.blind)
    }

    pub fn takes_work(&self) -> bool {
        self.takes_probes() && self.quarantine().is_none()
    }

    /// The cause, if it is blame that has quarantined it.
    pub fn quarantine(&self) -> Option<&str> {
        match &self.record.doubt {
            Some(Doubt::Quarantined(cause)) => Some(cause),
            Some(Doubt::Probation(_)) | None => None,
        }
    }

    pub fn has_failed_its_upkeep(&self) -> bool {
        matches!(self.record.health.fitness, Fitness::Failing(_) | Fitness::Preparing { failure: Some(_), .. })
    }

    pub fn is_out_of_order(&self) -> bool {
        self.quarantine().is_some() || self.has_failed_its_upkeep()
    }

    /// The setup that its agent has or is about to get, if we know.
    pub fn follows(&self) -> Option<Revision> {
        let link = self.link.as_ref()?;
        link.sent.or(self.record.health.revision.filter(|_| link.knows_its_health))
    }
}

impl Core {
    pub(crate) fn on_health(&mut self, id: NodeId, health: Health) {
        let health = self.too_old_for_its_user(id).unwrap_or(health);
        let Some(node) = self.nodes.change(id) else { return };
        let Some(link) = node.link.as_mut().filter(|link| link.sent.is_none() || link.sent == health.revision) else {
            return;
        };
        link.knows_its_health = true;
        let (name, before) = (node.record.name.clone(), node.record.health.fitness.clone());
        let fitness = health.fitness.clone();
        self.amend_node(id, |record| record.health = health);
        match (&before, &fitness) {
            (Fitness::Fit, Fitness::Fit) => {}
            (_, Fitness::Fit) => {
                self.announce(id, "its checks pass");
                self.on_repaired(id);
                self.on_machine_fit(id);
            }
            (_, Fitness::Failing(cause)) => {
                self.marks.hit(Mark::CheckFailed);
                self.announce(id, cause);
            }
            (Fitness::Preparing { failure: None, .. }, Fitness::Preparing { failure: Some(failure), .. }) => {
                self.marks.hit(Mark::PreparationFailed);
                let message = format!("the preparation of node {name:?} failed, and is tried again: {failure}");
                self.node_event(id, "preparation_failed", message);
            }
            (_, Fitness::Preparing { doing, .. }) => self.announce(id, &format!("its agent is at {doing}")),
        }
        self.keep_up_to_date(id);
    }

    /// Such an agent skips the key, and would report itself fit to run the tasks as its own user.
    fn too_old_for_its_user(&self, id: NodeId) -> Option<Health> {
        let offer = &self.nodes.get(id)?.record.offer;
        let user = self.pools.user(&offer.pool).filter(|_| !offer.knows(Offer::USER))?;
        let cause = format!("its agent is too old to run tasks as the pool's user {user:?}; upgrade it");
        let revision = Some(self.pools.revision(&offer.pool));
        Some(Health { revision, fitness: Fitness::Failing(cause), user: Some(user.to_owned()) })
    }
}
