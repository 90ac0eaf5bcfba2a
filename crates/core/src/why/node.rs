//! Why a node takes no work.

use muster_model::{
    NodeState, Span, counted,
    records::{Contact, Doubt, Fitness, Intent},
};
use muster_protocol::api::Why;

use super::{EXAMPLES, roughly};
use crate::{Core, nodes::Node};

impl Core {
    pub fn why_node(&self, name: &str) -> Option<Why> {
        let Some(node) = self.nodes.named(name) else {
            let view = self.node(name)?;
            let summary = format!("node {name:?} is {}: {}", view.state, view.reason.unwrap_or_default());
            return Some(Why { summary, next: vec![format!("muster why --pool {}", view.pool)], ..Why::default() });
        };
        let mut why = Why { summary: self.node_sentence(node), ..Why::default() };
        let running = self.assignments.of_node(node).filter(|it| it.is_running());
        why.evidence.push(format!("it runs {}", counted(running.count() as u32, "task")));
        let brakes = self.jobs.active.iter().filter_map(|(id, job)| Some((id, job.blame.brakes.get(&node.record.id)?)));
        for (id, brake) in brakes.take(EXAMPLES) {
            let verdict =
                if brake.accused { "the fault is the node's" } else { "whose fault that is, is not yet known" };
            let (failures, probes) = (counted(brake.failures, "task"), brake.failed_probes);
            why.evidence
                .push(format!("{failures} of job {id} failed on it in a row, {probes} of them probes; {verdict}"));
            let wait = roughly(brake.next_probe.left(self.liveness.now()));
            why.next.push(format!("job {id} probes it again, in {wait} at the soonest"));
        }
        if node.is_available() && !node.is_fit() {
            why.next
                .push("its agent runs the preparation and the checks until they pass, and stops no task".to_owned());
        }
        if node.is_available() && node.quarantine().is_some() {
            why.next
                .push("it is ready again after one good probe, or when there is no work to probe it with".to_owned());
        }
        if node.follows().is_some_and(|revision| revision != self.pools.revision(&node.record.offer.pool)) {
            why.evidence.push("it works by an earlier pool file until its turn comes".to_owned());
        }
        if node.repute.is_last_choice() {
            why.evidence.push("the last jobs that ran on it all failed, so other nodes get work first".to_owned());
        }
        why.evidence.extend(node.withdrawn_gpus().map(|(gpu, fault)| format!("GPU {gpu} is withdrawn: {fault}")));
        if node.withdrawn_gpus().next().is_some() {
            why.next
                .push(format!("a reboot brings its GPUs back, and after a reset so does: muster node resume {name}"));
        }
        why.evidence.extend(node.record.offer.caveats.iter().cloned());
        if node.state() != NodeState::Ready {
            why.next.push(format!("muster node logs {name}"));
        }
        Some(why)
    }

    pub(super) fn node_sentence(&self, node: &Node) -> String {
        let (name, state) = (&node.record.name, node.state());
        match self.node_reason(node) {
            Some(reason) => format!("node {name:?} is {state}: {reason}"),
            None => format!("node {name:?} is {state}"),
        }
    }

    pub(crate) fn node_reason(&self, node: &Node) -> Option<String> {
        let id = node.record.id;
        let silence = Span::seconds(self.liveness.silence(id).0 / 1000);
        Some(match (&node.record.intent, node.record.contact) {
            (Intent::Removed(by), _) => format!("removed by {by}"),
            (Intent::Removing(by), _) if node.assignments.is_empty() => {
                let trouble = self.fleet.machines.get(&node.record.name).and_then(|machine| machine.trouble.as_deref());
                format!("removed by {by}; {}", trouble.unwrap_or("its machine is being deleted"))
            }
            (Intent::Removing(by), _) => format!("removed by {by}; its tasks are being stopped"),
            (_, Contact::Unreachable) if self.liveness.suspects_network(id) => {
                format!("silent for {silence}, like most nodes, so the network is suspected")
            }
            (_, Contact::Unreachable | Contact::Lost) => format!("silent for at least {silence}"),
            (Intent::Retiring(cause), _) => format!("its machine is deleted once its tasks have ended, as {cause}"),
            (Intent::Noticed, _) => "its machine is about to be taken away".to_owned(),
            (Intent::Draining(by), _) => format!("drained by {by}; to undo: muster node resume {}", node.record.name),
            _ => match (&node.record.health.fitness, &node.record.doubt) {
                (Fitness::Failing(cause), _) | (Fitness::Fit, Some(Doubt::Quarantined(cause))) => cause.clone(),
                (Fitness::Preparing { failure: Some(failure), .. }, _) => format!("trying again, since {failure}"),
                (Fitness::Preparing { doing, .. }, Some(Doubt::Quarantined(cause))) => {
                    format!("{cause}; its repair is at {doing}")
                }
                (Fitness::Preparing { doing, .. }, _) => format!("its agent is at {doing}"),
                _ if node.link.is_none() => "waiting for its agent to connect again".to_owned(),
                _ if !node.takes_work() => "waiting for its agent's checks, or its keepers, to answer".to_owned(),
                (Fitness::Fit, Some(Doubt::Probation(cause))) => format!("on probation until a task works; {cause}"),
                (Fitness::Fit, None) => return None,
            },
        })
    }
}
