//! Pool files, and what operators do with them.

mod rollout;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{
    Account, NodeId, PoolSpec, Revision, Setup,
    scaling::{ProviderKind, Scaling},
};

use crate::{Core, Rejection, nodes::Node};

#[derive(Default)]
pub struct Pools {
    files: BTreeMap<String, (PoolSpec, Revision)>,
    /// Those with a node that may be outdated.
    rolling: BTreeSet<String>,
}

impl Pools {
    pub fn spec(&self, name: &str) -> Option<&PoolSpec> {
        self.files.get(name).map(|(spec, _)| spec)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.files.keys()
    }

    pub fn elastic(&self) -> impl Iterator<Item = (&PoolSpec, &Scaling)> {
        self.files.values().filter_map(|(spec, _)| Some((spec, spec.scaling.as_ref()?)))
    }

    pub fn revision(&self, name: &str) -> Revision {
        self.files.get(name).map_or_else(|| Setup::default().revision(), |(_, revision)| *revision)
    }

    pub fn user(&self, name: &str) -> Option<&str> {
        self.spec(name)?.setup.user.as_deref()
    }

    pub fn insert(&mut self, spec: PoolSpec) {
        let revision = spec.setup.revision();
        self.files.insert(spec.name.clone(), (spec, revision));
    }

    fn setup(&self, name: &str) -> Arc<Setup> {
        self.spec(name).map(|spec| Arc::clone(&spec.setup)).unwrap_or_default()
    }
}

impl Core {
    pub(crate) fn apply_pool(&mut self, mut spec: PoolSpec, by: &str) -> Result<(), Rejection> {
        let name = spec.name.clone();
        let known = self.pools.spec(&name);
        let provider = |spec: &PoolSpec| {
            spec.scaling.as_ref().map(|scaling| match &scaling.provider.kind {
                kind @ ProviderKind::Ssh { folder, .. } => (kind.word(), vec![Some(folder.clone())]),
                kind @ ProviderKind::Cloud(cloud) => {
                    (kind.word(), cloud.whereabouts().into_iter().map(|it| it.map(str::to_owned)).collect())
                }
                kind => (kind.word(), Vec::new()),
            })
        };
        if known.and_then(provider) != provider(&spec) && self.machines_of(&name).next().is_some() {
            return Err(Rejection::Conflict(format!(
                "pool {name:?} has machines that only its present provider can delete; set min and max to 0 first, \
                 and change the provider once they are gone"
            )));
        }
        spec.account = Account { closing: false, ..known.map(|known| known.account).unwrap_or_default() };
        let verb = match known {
            Some(known) if *known == spec => return Ok(()),
            Some(_) => "changed",
            None => "defined",
        };
        self.store_pool(spec);
        self.pool_changed(&name, "pool_applied", format!("{by} {verb} pool {name:?}"));
        Ok(())
    }

    pub(crate) fn delete_pool(&mut self, name: &str, by: &str) -> Result<(), Rejection> {
        let Some(mut spec) = self.pools.spec(name).cloned() else {
            return Err(match self.nodes_of(name).next() {
                Some(_) => Rejection::Conflict(format!(
                    "pool {name:?} has no pool file; it exists for as long as it has nodes: muster node remove NAME"
                )),
                None => Rejection::NotFound(format!("there is no pool {name:?}")),
            });
        };
        match &mut spec.scaling {
            Some(_) if spec.account.closing && self.machines_of(name).next().is_none() => self.drop_pool(
                name,
                format!("{by} deleted pool {name:?} again, so it is no longer watched for leaked machines"),
            ),
            Some(scaling) => {
                (scaling.min, scaling.max, spec.account.closing) = (0, 0, true);
                self.store_pool(spec);
                let message =
                    format!("{by} deleted pool {name:?}; its machines are deleted once their tasks have ended");
                self.pool_changed(name, "pool_closing", message);
            }
            None => self.drop_pool(name, format!("{by} deleted the file of pool {name:?}; its nodes stay")),
        }
        Ok(())
    }

    pub(crate) fn drop_pool(&mut self, name: &str, message: String) {
        self.pools.files.remove(name);
        self.gate.batch().pools.insert(name.to_owned(), None);
        self.pool_changed(name, "pool_deleted", message);
    }

    pub(crate) fn amend_account(&mut self, name: &str, change: impl FnOnce(&mut Account)) {
        if let Some((spec, _)) = self.pools.files.get_mut(name) {
            change(&mut spec.account);
            self.gate.batch().pools.insert(name.to_owned(), Some(spec.clone()));
        }
    }

    fn store_pool(&mut self, spec: PoolSpec) {
        self.gate.batch().pools.insert(spec.name.clone(), Some(spec.clone()));
        self.pools.insert(spec);
    }

    pub(crate) fn nodes_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Node> {
        self.nodes.listed().filter(move |node| node.record.offer.pool == pool)
    }

    pub(crate) fn relabel(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(id) else { return };
        let mut labels = self.pools.spec(&node.record.offer.pool).map(|spec| spec.labels.clone()).unwrap_or_default();
        labels.extend(node.record.own_labels.clone());
        self.amend_node(id, |record| record.offer.labels = labels);
    }

    fn pool_changed(&mut self, name: &str, kind: &str, message: String) {
        self.pool_event(name, None, kind, message);
        self.scale_afresh(name);
        for id in self.nodes_of(name).map(|node| node.record.id).collect::<Vec<_>>() {
            self.relabel(id);
        }
        self.roll(name);
    }
}
