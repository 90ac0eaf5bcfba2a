//! Plain sentences about what a job, a task, a node or a pool waits for, from the state that the decisions use.

mod gang;
mod job;
mod node;
mod pool;
mod scaling;
mod task;

use std::collections::BTreeMap;

use muster_model::{JobId, JobState, NodeState, Span, counted};
use muster_protocol::api::Why;

use crate::{Core, jobs::Job, nodes::Node};

/// How many nodes or jobs an answer names.
const EXAMPLES: usize = 5;

impl Core {
    /// The unfinished jobs that are held, paused, stuck and failing, each oldest first.
    pub fn troubled_jobs(&self) -> [Vec<JobId>; 4] {
        let [mut held, mut paused, mut stuck, mut failing] = [const { Vec::new() }; 4];
        for (job, is_halted) in self.halted_jobs() {
            let (id, has_failures) = (job.header.id, job.progress.counts.failed > 0);
            match job.progress.state {
                JobState::Held => held.push(id),
                JobState::Paused => {
                    paused.push(id);
                    failing.extend(has_failures.then_some(id));
                }
                _ if is_halted => stuck.push(id),
                _ => failing.extend(has_failures.then_some(id)),
            }
        }
        [held, paused, stuck, failing]
    }

    /// Each unfinished job, and whether it is held, paused or without a node. Nodes are searched once for equal needs.
    fn halted_jobs(&self) -> impl Iterator<Item = (&Job, bool)> {
        let mut is_unmet = BTreeMap::new();
        self.jobs.active.values().map(move |job| {
            let search = || !self.candidates(job).any(|node| node.takes_work()) && !self.is_being_scaled_for(job);
            let is_halted = matches!(job.progress.state, JobState::Paused | JobState::Held)
                || (job.ready() > 0 && *is_unmet.entry(&job.header.spec.needs).or_insert_with(search));
            (job, is_halted)
        })
    }

    /// What needs attention.
    pub fn why_cluster(&self) -> Why {
        let mut why = Why::default();
        let jobs: Vec<_> = self.halted_jobs().filter_map(|(job, is_halted)| is_halted.then_some(job)).collect();
        for job in jobs.iter().take(EXAMPLES) {
            let (id, state) = (job.header.id, job.progress.state);
            why.evidence.push(format!("job {id} is {state}: {}", self.job_reason(id).unwrap_or_default()));
            why.next.push(format!("muster why {id}"));
        }
        let is_troubled =
            |node: &&Node| node.is_out_of_order() || matches!(node.state(), NodeState::Unreachable | NodeState::Lost);
        let nodes: Vec<_> = self.nodes.listed().filter(is_troubled).collect();
        for node in nodes.iter().take(EXAMPLES) {
            why.evidence.push(self.node_sentence(node));
            why.next.push(format!("muster why --node {}", node.record.name));
        }
        let pools: Vec<_> = self
            .pools
            .names()
            .filter_map(|pool| Some((pool, self.scaling_troubles(pool).into_iter().next()?)))
            .collect();
        for (pool, trouble) in pools.iter().take(EXAMPLES) {
            why.evidence.push(format!("pool {pool:?}: {trouble}"));
            why.next.push(format!("muster why --pool {pool}"));
        }
        why.summary = if why.evidence.is_empty() {
            let ready = self.nodes.listed().filter(|node| node.state() == NodeState::Ready).count();
            let (nodes, jobs) =
                (counted(ready as u32, "ready node"), counted(self.jobs.active.len() as u32, "unfinished job"));
            format!("nothing needs attention: {nodes}, {jobs}")
        } else {
            let troubled = [(jobs.len(), "job"), (nodes.len(), "node"), (pools.len(), "pool")]
                .into_iter()
                .filter(|(count, _)| *count > 0);
            let troubled: Vec<_> = troubled.map(|(count, noun)| counted(count as u32, noun)).collect();
            format!("in trouble: {}", troubled.join(" and "))
        };
        why
    }
}

fn roughly(span: Span) -> Span {
    Span::seconds(span.0.div_ceil(1000))
}
