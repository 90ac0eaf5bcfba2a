//! What the autoscaler needs of the world: calls to providers, and all that a new machine takes to join.

mod boot;
mod calls;
mod programs;

use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use muster_core::{Call, Verb};
use muster_model::{
    FileId, PoolSpec,
    records::Batch,
    scaling::{CallError, ClusterTag, Machine, ProviderSpec, Sighting},
};
use muster_providers::{Provider, Site};

pub use self::{
    boot::{Address, Invitations},
    calls::panic_is_contained,
    programs::{Program, Programs},
};
use crate::vitals::lock;

type Opened = (Arc<ProviderSpec>, Arc<dyn Provider>);

pub struct Machines {
    pub invitations: Invitations,
    pub programs: Programs,
    /// Holds a folder for each pool's provider.
    folder: PathBuf,
    /// By pool.
    providers: Mutex<HashMap<String, Opened>>,
    /// By machine, for those that do not run the server's own program.
    agents: Mutex<HashMap<String, FileId>>,
}

impl Machines {
    pub fn new(invitations: Invitations, programs: Programs, folder: PathBuf, stored: &[Machine]) -> Self {
        let agents = stored.iter().filter_map(|machine| Some((machine.name.clone(), machine.agent.clone()?)));
        Self { invitations, programs, folder, providers: Mutex::default(), agents: Mutex::new(agents.collect()) }
    }

    pub fn tag(&self) -> ClusterTag {
        self.invitations.tag()
    }

    pub fn follow(&self, batch: &Batch) {
        for (name, machine) in &batch.machines {
            match machine.as_ref().and_then(|machine| machine.agent.clone()) {
                Some(agent) => lock(&self.agents).insert(name.clone(), agent),
                None => lock(&self.agents).remove(name),
            };
        }
        for (name, _) in batch.pools.iter().filter(|(_, spec)| spec.is_none()) {
            lock(&self.providers).remove(name);
        }
    }

    pub async fn program_of(&self, machine: &str) -> io::Result<Program> {
        let agent = lock(&self.agents).get(machine).cloned();
        self.programs.get(agent).await
    }

    /// Always ends, and soon after the provider's timeout at the latest.
    pub async fn call(self: Arc<Self>, Call { pool, provider, verb }: Call) -> Result<Vec<Sighting>, CallError> {
        let timeout = provider.timeout;
        let call = async move {
            let opened = self.provider(&pool, &provider);
            match verb {
                Verb::List(known) => opened.list(&known).await,
                Verb::Terminate(machine) => opened.terminate(&machine).await.map(|()| Vec::new()),
                Verb::Launch(machine) => {
                    let program = self.programs.get(machine.agent.clone()).await;
                    let program = program.map_err(|error| CallError::Unknown(error.to_string()))?;
                    let boot = self.invitations.boot(&machine, &provider.kind, program.path);
                    opened.launch(&machine, &boot).await.map(|()| Vec::new())
                }
            }
        };
        calls::contained(timeout, call).await.map_err(CallError::Unknown)?
    }

    /// Gives the warnings, or what is wrong.
    pub async fn check(&self, spec: &PoolSpec) -> Result<Vec<String>, String> {
        let Some(scaling) = spec.scaling.clone() else { return Ok(Vec::new()) };
        if scaling.agent.is_some() {
            self.programs.get(scaling.agent.clone()).await.map_err(|error| error.to_string())?;
        }
        let (site, unreachable) = (self.site(&spec.name), self.invitations.address.warning(&scaling.provider.kind));
        let timeout = scaling.provider.timeout;
        let check = async move { muster_providers::open(&scaling.provider, site).check(&scaling.shapes).await };
        Ok(calls::contained(timeout, check).await??.into_iter().chain(unreachable).collect())
    }

    fn provider(&self, pool: &str, spec: &Arc<ProviderSpec>) -> Arc<dyn Provider> {
        if let Some((_, provider)) = lock(&self.providers).get(pool).filter(|(opened, _)| opened == spec) {
            return provider.clone();
        }
        let provider = muster_providers::open(spec, self.site(pool));
        lock(&self.providers).insert(pool.to_owned(), (spec.clone(), provider.clone()));
        provider
    }

    fn site(&self, pool: &str) -> Site {
        Site { pool: pool.to_owned(), tag: self.tag(), folder: self.folder.join(pool) }
    }
}
