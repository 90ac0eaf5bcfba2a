//! What the shell may ask without changing anything.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    AssignmentId, Gpus, JobId, NodeId, NodeState, PoolSpec, Resources, TaskState,
    records::{Digest, JobProgress, Standing},
    scaling::{MachinePhase, Money},
};
use muster_protocol::api;

use crate::{Core, Shipment, nodes::Node, scaling::Tracked};

/// Why a job that has ended did not succeed.
pub fn ended_reason(progress: &JobProgress) -> Option<String> {
    let counts = progress.counts;
    if counts.canceled > 0 {
        return progress.canceled.as_ref().map(ToString::to_string);
    }
    if counts.total() == 1 || progress.gang.is_some() {
        return progress.first_failure.clone().filter(|_| counts.failed > 0);
    }
    let example = progress.first_failure.as_ref().map_or_else(String::new, |failure| format!("; first, {failure}"));
    (counts.failed > 0).then(|| format!("{} of {} tasks failed{example}", counts.failed, counts.total()))
}

impl Core {
    pub fn has_unfinished_jobs(&self) -> bool {
        !self.jobs.active.is_empty()
    }

    pub fn is_job_open(&self, id: JobId) -> bool {
        self.jobs.active.contains_key(&id)
    }

    pub fn nodes(&self) -> Vec<api::Node> {
        let nodes = self.nodes.listed().map(|node| self.node_view(node));
        let mut nodes: Vec<_> = nodes.chain(self.nodeless_machines().map(Tracked::view)).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    pub fn node(&self, name: &str) -> Option<api::Node> {
        self.nodes
            .named(name)
            .map(|node| self.node_view(node))
            .or_else(|| self.fleet.machines.get(name).map(Tracked::view))
    }

    pub fn pools(&self) -> Vec<api::Pool> {
        let named = self.nodes.listed().map(|node| &node.record.offer.pool);
        let names: BTreeSet<_> = self.pools.names().chain(named).collect();
        names.into_iter().filter_map(|name| Some(self.pool(name)?.0)).collect()
    }

    /// The caller turns the spec into a pool file.
    pub fn pool(&self, name: &str) -> Option<(api::Pool, Option<PoolSpec>)> {
        let mut nodes = BTreeMap::new();
        self.nodes_of(name).for_each(|node| *nodes.entry(node.state()).or_default() += 1);
        for machine in self.nodeless_machines().filter(|machine| machine.record.pool == name) {
            *nodes.entry(machine.view().state).or_default() += 1;
        }
        let spec = self.pools.spec(name).cloned();
        let outdated = self.outdated_in(name) as u64;
        (spec.is_some() || !nodes.is_empty()).then(|| {
            (
                api::Pool {
                    name: name.to_owned(),
                    nodes,
                    outdated,
                    reason: self.pool_reason(name),
                    scaling: self.scaling_view(name),
                    cost: self.pool_cost(name).map(Money::as_f64),
                    spec: None,
                },
                spec,
            )
        })
    }

    pub fn status(&self) -> api::Status {
        let mut jobs = self.jobs.ended_in_state.clone();
        jobs.retain(|_, count| *count > 0);
        let mut tasks: BTreeMap<_, u64> = TaskState::ALL.iter().map(|state| (*state, 0)).collect();
        for JobProgress { state, counts, .. } in self.jobs.active.values().map(|job| &job.progress) {
            *jobs.entry(*state).or_default() += 1;
            let in_order = [counts.pending, counts.running, counts.succeeded, counts.failed, counts.canceled];
            tasks.values_mut().zip(in_order).for_each(|(sum, count)| *sum += u64::from(count));
        }
        let mut nodes = BTreeMap::new();
        let (mut capacity, mut in_use) = (Resources::default(), Resources::default());
        let mut gpus_withdrawn = 0;
        for node in self.nodes.listed() {
            let (state, withdrawn) = (node.state(), node.withdrawn_gpus().count() as u64);
            *nodes.entry(state).or_default() += 1;
            gpus_withdrawn += withdrawn;
            if state == NodeState::Ready {
                capacity += node.record.offer.capacity;
                capacity.gpus.0 -= Gpus::whole(withdrawn).0.min(capacity.gpus.0);
                in_use += use_of(node);
            }
        }
        self.nodeless_machines().for_each(|machine| *nodes.entry(machine.view().state).or_default() += 1);
        let version = env!("CARGO_PKG_VERSION").to_owned();
        api::Status {
            version,
            jobs,
            tasks,
            nodes,
            cpus: capacity.cpus.as_f64(),
            cpus_in_use: in_use.cpus.as_f64(),
            gpus: capacity.gpus.as_f64(),
            gpus_in_use: in_use.gpus.as_f64(),
            gpus_withdrawn,
        }
    }

    /// The node that a credential speaks for, and its name.
    pub fn node_with(&self, credential: Digest) -> Option<(NodeId, &str)> {
        let node = self.nodes.with_credential(credential).filter(|node| !node.is_removed())?;
        Some((node.record.id, &node.record.name))
    }

    /// From the moment of its removal, a node may only hand in what its stopped tasks have left.
    pub fn is_trusted(&self, credential: Digest) -> bool {
        self.nodes.with_credential(credential).is_some_and(|node| !node.is_terminating())
    }

    pub fn shipment(&self, credential: Digest, id: AssignmentId) -> Shipment {
        let Some(node) = self.nodes.with_credential(credential) else { return Shipment::UnknownCredential };
        if node.is_removed() {
            return Shipment::Unwanted;
        }
        match self.assignments.on(node.record.id, id).filter(|record| self.jobs.exists(record.task.job)) {
            Some(record) => Shipment::Wanted(record.task.job, id),
            None => Shipment::Unwanted,
        }
    }

    /// The machines that users should see, although they have no node.
    fn nodeless_machines(&self) -> impl Iterator<Item = &Tracked> {
        self.fleet.machines.values().filter(|it| it.node.is_none() && it.record.phase != MachinePhase::Refused)
    }

    fn node_view(&self, node: &Node) -> api::Node {
        let records = self.assignments.of_node(node);
        let (running, queued): (Vec<_>, Vec<_>) =
            records.filter(|record| record.standing != Standing::Lost).partition(|record| record.started.is_some());
        let (offer, in_use) = (&node.record.offer, use_of(node));
        api::Node {
            name: node.record.name.clone(),
            pool: offer.pool.clone(),
            state: node.state(),
            reason: self.node_reason(node),
            out_of_order_since: node.record.out_of_order_since.map(Into::into),
            running: running.len() as u32,
            queued: queued.len() as u32,
            cpus: offer.capacity.cpus.as_f64(),
            cpus_in_use: in_use.cpus.as_f64(),
            memory_bytes: offer.capacity.memory.0,
            memory_in_use_bytes: in_use.memory.0,
            gpus: node.gpu_views(),
            labels: offer.labels.clone(),
            shape: self.fleet.machines.get(&node.record.name).and_then(Tracked::shape_name),
            address: offer.address.clone(),
            version: offer.version.clone(),
            caveats: offer.caveats.clone(),
            joined: node.record.joined.into(),
            removed: node.is_removed(),
        }
    }
}

impl Tracked {
    /// A leaked machine has none.
    fn shape_name(&self) -> Option<String> {
        Some(self.record.shape.name.clone()).filter(|name| !name.is_empty())
    }

    fn view(&self) -> api::Node {
        let (record, shape) = (&self.record, &self.record.shape);
        let (state, reason) = match &record.phase {
            MachinePhase::Launching => (NodeState::Provisioning, "waiting for its provider to accept the launch"),
            MachinePhase::Booting | MachinePhase::Joined => (NodeState::Provisioning, "waiting for its agent to join"),
            MachinePhase::Deleting(cause) => (NodeState::Terminating, cause.as_str()),
            MachinePhase::Refused => (NodeState::Terminating, "its launch was refused"),
        };
        api::Node {
            name: record.name.clone(),
            pool: record.pool.clone(),
            state,
            reason: Some(
                self.trouble.as_ref().map_or_else(|| reason.to_owned(), |trouble| format!("{reason}; {trouble}")),
            ),
            out_of_order_since: None,
            running: 0,
            queued: 0,
            cpus: shape.cpus.unwrap_or_default().as_f64(),
            cpus_in_use: 0.0,
            memory_bytes: shape.memory.unwrap_or_default().0,
            memory_in_use_bytes: 0,
            labels: shape.labels.clone(),
            gpus: Vec::new(),
            shape: self.shape_name(),
            address: None,
            version: String::new(),
            caveats: Vec::new(),
            joined: record.launched.into(),
            removed: false,
        }
    }
}

/// A node's queue is not in use.
fn use_of(node: &Node) -> Resources {
    let (load, capacity) = (node.load.total(), node.record.offer.capacity);
    Resources {
        cpus: load.cpus.min(capacity.cpus),
        memory: load.memory.min(capacity.memory),
        gpus: load.gpus.min(capacity.gpus),
    }
}
