//! When the cluster has converged.

use muster_model::{JobId, JobState, NodeState, records::Standing};

use crate::Sim;

impl Sim {
    /// What still keeps the cluster from rest.
    pub(crate) fn unrest(&self) -> Option<String> {
        let Some(core) = &self.server.core else { return Some("the server is down".to_owned()) };
        if self.users.is_waiting_for_an_id() {
            return Some("a submit has no answer".to_owned());
        }
        let is_at_rest = |job: JobId, state: JobState| {
            state.has_ended() || (state == JobState::Held && self.users.plan_of(job).is_hopeless())
        };
        if let Some((job, (_, progress))) =
            self.disk.jobs.iter().find(|(job, (_, progress))| !is_at_rest(**job, progress.state))
        {
            return Some(format!(
                "job {job} is {}, {:?}: {:?}",
                progress.state,
                progress.counts,
                core.job_reason(*job)
            ));
        }
        if let Some(open) = self.disk.assignments.values().find(|open| open.standing != Standing::Lost) {
            return Some(format!("an assignment is left: {open:?}"));
        }
        if let Some(unrest) = self.cloud_unrest() {
            return Some(unrest);
        }
        self.machines.iter().enumerate().filter(|(_, machine)| !machine.gone).find_map(|(id, machine)| {
            let node = core.node(&machine.name);
            let is_settled =
                node.as_ref().is_some_and(|node| matches!(node.state, NodeState::Ready | NodeState::Drained));
            let holds = machine.core.as_ref().map(|agent| agent.holds());
            let is_refused = self.has_twin(id);
            match node {
                Some(node) if node.removed || (is_refused && self.users.removed.contains(&node.name)) => None,
                _ if is_settled && (holds == Some(0) || is_refused) => None,
                node => Some(format!("m{id} holds {holds:?} as {node:?}")),
            }
        })
    }
}
