//! A real server, with a fake for its cloud.

use std::{ops::Deref, sync::Arc};

use muster_model::{cloud::overlay, pool_file::PoolDraft};
use muster_testkit::{Cluster, Finished, Launch, Value, json, wait_for};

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
        self.apply_pool(self.pool_file(&keys))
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

    /// By name.
    pub fn machines(&self) -> Vec<String> {
        let mut machines = self.fake.machines();
        machines.sort();
        machines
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
