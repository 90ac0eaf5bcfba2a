//! What holds up a pool.

use muster_model::{NodeState, counted};
use muster_protocol::api::Why;

use super::EXAMPLES;
use crate::{Core, nodes::Node};

impl Core {
    pub fn why_pool(&self, name: &str) -> Option<Why> {
        let (pool, spec) = self.pool(name)?;
        let states: Vec<_> = pool.nodes.iter().map(|(state, count)| format!("{count} {state}")).collect();
        let summary = match (&pool.reason, states.join(", ")) {
            _ if let Some(scaling) = &pool.scaling => format!("pool {name:?}: {}", scaling.summary),
            (Some(reason), states) if states.is_empty() => format!("pool {name:?}: {reason}"),
            (Some(reason), states) => format!("pool {name:?} has {states}: {reason}"),
            (None, states) => format!("pool {name:?} has {states}, and nothing needs attention"),
        };
        let mut why = Why { summary, ..Why::default() };
        if pool.scaling.is_some() {
            why.evidence.extend(pool.reason.filter(|reason| !why.summary.contains(reason)));
            self.explain_scaling(name, &mut why);
        }
        let unready: Vec<_> = self.nodes_of(name).filter(|node| node.state() != NodeState::Ready).collect();
        why.evidence.extend(unready.iter().take(EXAMPLES).map(|node| self.node_sentence(node)));
        why.next.extend(unready.first().map(|node| format!("muster why --node {}", node.record.name)));
        if spec.is_none() {
            why.evidence.push("it has no pool file, so its nodes get only the built-in checks".to_owned());
        }
        Some(why)
    }

    pub(crate) fn pool_reason(&self, name: &str) -> Option<String> {
        let target = Some(self.pools.revision(name));
        let is_updated = |node: &&Node| node.record.health.revision == target;
        let has_worked = self.nodes_of(name).filter(is_updated).any(Node::is_fit);
        let failed = self.nodes_of(name).filter(is_updated).find(|node| node.has_failed_its_upkeep());
        let broken = self.nodes_of(name).filter(|node| node.is_out_of_order()).count() as u32;
        let outdated = self.outdated_in(name) as u32;
        Some(match failed {
            Some(node) if outdated > 0 && !has_worked => format!(
                "the new pool file fails on node {:?}, so it is kept from {}",
                node.record.name,
                counted(outdated, "other node")
            ),
            _ if broken > 0 => format!("{} out of order, and under repair", counted(broken, "node")),
            _ if outdated > 0 => format!("the new pool file has yet to reach {}", counted(outdated, "node")),
            _ if self.pools.spec(name).is_some_and(|spec| spec.scaling.is_some()) => {
                self.scaling_troubles(name).into_iter().next()?
            }
            _ if self.nodes_of(name).next().is_some() => return None,
            _ if self.config.is_local => {
                "it has no node; on the local cluster, give its file `provider: {type: local}` and `max: 1`".to_owned()
            }
            _ => format!("it has no node; start one: muster agent --pool {name}"),
        })
    }
}
