//! How a changed pool file reaches its nodes: a tenth at a time, so that a mistake takes out only those.

use muster_model::{
    NodeId, Setup,
    records::{Contact, Fitness},
};
use muster_protocol::link::ToAgent;

use crate::{Core, Mark, nodes::Node};

const SHARE_AT_A_TIME: usize = 10;

impl Core {
    pub(crate) fn send_setup(&mut self, id: NodeId) {
        let Some(node) = self.nodes.change(id) else { return };
        let pool = &node.record.offer.pool;
        let Some(link) = &mut node.link else { return };
        (link.sent, link.knows_its_health) = (Some(self.pools.revision(pool)), false);
        let setup = self.pools.setup(pool);
        self.send(id, ToAgent::Setup(setup));
    }

    /// For a node that has just said which setup it follows.
    pub(crate) fn keep_up_to_date(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(id) else { return };
        let pool = node.record.offer.pool.clone();
        if node.record.health.revision != Some(self.pools.revision(&pool)) || self.pools.rolling.contains(&pool) {
            self.roll(&pool);
        }
    }

    pub(crate) fn roll_pools(&mut self) {
        std::mem::take(&mut self.pools.rolling).iter().for_each(|pool| self.roll(pool));
    }

    pub(super) fn roll(&mut self, pool: &str) {
        let (target, blank) = (self.pools.revision(pool), Setup::default().revision());
        let is_done = |node: &Node| node.record.health.revision == Some(target) && node.is_fit();
        let has_worked = self.nodes_of(pool).any(is_done);
        // Once the file has worked somewhere, a node on which it fails holds up no other.
        let takes_a_turn = |node: &&Node| {
            let has_failed = node.record.health.revision == Some(target) && node.has_failed_its_upkeep();
            node.updating_to == Some(target)
                && !is_done(node)
                && node.record.contact != Contact::Lost
                && !(has_worked && has_failed)
        };
        let at_a_time = (self.nodes_of(pool).count() / SHARE_AT_A_TIME).max(1);
        let mut turns = at_a_time.saturating_sub(self.nodes_of(pool).filter(takes_a_turn).count());

        let outdated = self.nodes_of(pool).filter(|node| node.follows().is_some_and(|revision| revision != target));
        let outdated: Vec<_> = outdated.map(|node| node.record.id).collect();
        self.pools.rolling.remove(pool);
        for id in outdated {
            let Some(node) = self.nodes.get_mut(id) else { continue };
            // A new `user` waits for no turn: meanwhile tasks would start as the former one.
            let has_something_to_lose = node.record.health.fitness == Fitness::Fit
                && node.record.health.user.as_deref() == self.pools.user(pool)
                && node.follows() != Some(blank)
                && target != blank;
            if has_something_to_lose && turns == 0 {
                self.marks.hit(Mark::AwaitedItsTurn);
                self.pools.rolling.insert(pool.to_owned());
                continue;
            }
            if has_something_to_lose {
                turns -= 1;
                node.updating_to = Some(target);
            }
            self.send_setup(id);
        }
    }

    pub(crate) fn outdated_in(&self, pool: &str) -> usize {
        let target = self.pools.revision(pool);
        self.nodes_of(pool)
            .filter(|node| !node.is_lost() && node.record.health.revision.is_some_and(|it| it != target))
            .count()
    }
}
