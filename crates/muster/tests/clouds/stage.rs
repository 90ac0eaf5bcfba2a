//! A real server, with a fake for its cloud.

use std::{ops::Deref, sync::Arc};

use muster_model::{cloud::overlay, pool_file::PoolDraft};
use muster_testkit::{Cluster, Finished, Gate, Launch, Ledger, Value, json, wait_for};

use super::{
    Fake, MUSTER,
    apart::Apart,
    rig::{self, Rig},
    world::World,
};

pub const POOL: &str = "cloud";

pub struct Stage<F: Fake> {
    pub fake: F,
    pub world: Arc<World>,
}

/// A job whose tasks count their starts, and then run until they are let go.
pub struct Work {
    pub job: String,
    tasks: usize,
    starts: Ledger,
    gate: Gate,
}

impl<F: Fake> Stage<F> {
    /// `None` if the test is skipped.
    #[track_caller]
    pub fn start() -> Option<Self> {
        if let Some(lack) = F::lack() {
            muster_testkit::skip(lack);
            return None;
        }
        let world = Arc::new(World::new(Arc::new(Cluster::new(MUSTER))));
        let stage = Self { fake: F::start(&world), world };
        stage.start_server(stage.fake.env().iter().fold(Launch::default(), |it, (name, value)| it.env(name, value)));
        Some(stage)
    }

    /// These keys, laid over those of a pool whose machines have one CPU.
    pub fn pool_file(&self, keys: &Value) -> Value {
        let mut pool = json!({"name": POOL, "provider": self.fake.provider(), "max": 10});
        if keys.get("shapes").is_none() && keys.get("node").is_none() {
            pool["node"] = json!({"cpus": 1});
        }
        pool["provider"]["poll"] = "300ms".into();
        if pool["provider"]["type"] != "kubernetes" {
            pool["provider"]["metadata_url"] = self.world.metadata.url().into();
        }
        overlay(&mut pool, keys);
        pool
    }

    pub fn try_apply(&self, keys: Value) -> Finished {
        self.muster(&["pool", "apply", "-f", &self.write("pool.json", self.pool_file(&keys).to_string())])
    }

    #[track_caller]
    pub fn apply(&self, keys: Value) {
        self.try_apply(keys).success();
    }

    /// The provider of [`Self::pool_file`] by itself, with the fake's credentials.
    pub fn rig(&self, keys: Value) -> Rig<'_> {
        self.rig_with(keys, self.fake.env())
    }

    pub fn rig_with(&self, keys: Value, env: Vec<(String, String)>) -> Rig<'_> {
        let draft = PoolDraft::parse("pool.json", self.pool_file(&keys).to_string().as_bytes()).unwrap();
        let (scaling, cluster) = (draft.spec.scaling.unwrap(), self.world.cluster.clone());
        let opener: rig::Opener = Arc::new(move |spec, site| {
            Arc::new(Apart { cluster: cluster.clone(), env: env.clone(), spec: spec.clone(), site })
        });
        Rig { shapes: scaling.shapes, opener, lags: true, ..Rig::new(self, scaling.provider.kind.clone()) }
    }

    pub fn submit_work(&self, name: &str, tasks: usize) -> Work {
        let (starts, gate, array) = (self.ledger(name), self.gate(name), format!("--array=0-{}", tasks - 1));
        let job = self.submit_script(&[&array], &format!("{}; {}", starts.record(), gate.wait()));
        Work { job, tasks, starts, gate }
    }

    /// By name.
    pub fn machines(&self) -> Vec<String> {
        let mut machines = self.fake.machines();
        machines.sort();
        machines
    }

    /// By name.
    pub fn nodes_in(&self, state: &str) -> Vec<String> {
        let nodes = self.json(&["node", "list"]);
        let nodes = nodes.as_array().unwrap().iter().filter(|node| node["state"] == state);
        nodes.map(|node| node["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_for_words(&self, command: &[&str], words: &str) {
        wait_for(&format!("{command:?} to say {words:?}"), || self.muster(command).text().contains(words));
    }

    #[track_caller]
    pub fn wait_until_empty(&self) {
        wait_for("the cloud and the server to have no machine", || {
            self.machines().is_empty() && self.json(&["node", "list"]) == json!([])
        });
        wait_for("nothing to be left behind", || self.fake.litter().is_empty());
    }
}

impl<F: Fake> Deref for Stage<F> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.world.cluster
    }
}

/// A fake's threads may keep the cluster from being dropped before the tests' process ends.
impl<F: Fake> Drop for Stage<F> {
    fn drop(&mut self) {
        self.server().kill();
        self.world.mend();
        self.world.vms.end_all();
        self.world.cluster.end();
    }
}

impl Work {
    /// Gives their nodes, by name.
    #[track_caller]
    pub fn wait_until_running(&self) -> Vec<String> {
        wait_for("every task to start", || self.starts.len() >= self.tasks);
        let mut nodes: Vec<_> = self.starts.starts().into_iter().map(|start| start.node).collect();
        nodes.sort();
        nodes
    }

    #[track_caller]
    pub fn ends_undisturbed(&self, cluster: &Cluster) {
        self.gate.open();
        cluster.wait(&self.job).success();
        self.starts.assert_once_each(self.tasks);
        assert_eq!(cluster.outcomes(&self.job), vec![["succeeded"]; self.tasks]);
    }
}
