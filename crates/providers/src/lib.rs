//! Where a pool's machines come from. A provider keeps nothing in memory that a restarted server would miss.

mod backend;
pub mod clouds;
mod command;
mod docker;
mod local;
mod lock;
mod program;
mod quote;
mod ssh;
pub mod warden;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use muster_model::scaling::{CallError, ClusterTag, Machine, ProviderKind, ProviderSpec, Shape, Sighting};

use crate::backend::Backend;

/// Whose machines a provider looks after.
#[derive(Clone, Debug)]
pub struct Site {
    pub pool: String,
    pub tag: ClusterTag,
    /// Private, under the server's data folder. The provider makes it when it needs it.
    pub folder: PathBuf,
}

/// What makes a machine a node. It holds a secret, and so has no `Debug`.
#[derive(Clone)]
pub struct Boot {
    /// `muster agent` run with this joins as the machine. It names no data folder.
    pub env: BTreeMap<String, String>,
    /// A script for `sh` that fetches the agent and starts it.
    pub user_data: String,
    /// The agent's program, on the server's disk.
    pub binary: PathBuf,
}

/// Every call ends within the spec's `timeout`, and touches only machines that carry the site's tag.
pub trait Provider: Send + Sync {
    /// Names what is wrong with the settings or the access. What stops no launch is a warning.
    fn check<'a>(&'a self, shapes: &'a [Arc<Shape>]) -> BoxFuture<'a, Result<Vec<String>, String>>;

    /// However often it is called, and wherever an earlier call was cut short, it makes one machine.
    fn launch<'a>(&'a self, machine: &'a Machine, boot: &'a Boot) -> BoxFuture<'a, Result<(), CallError>>;

    /// Every machine of the site. `known` is for a provider that can only ask machine by machine.
    fn list<'a>(&'a self, known: &'a [Machine]) -> BoxFuture<'a, Result<Vec<Sighting>, CallError>>;

    /// Deleting what does not exist is success.
    fn terminate<'a>(&'a self, machine: &'a Machine) -> BoxFuture<'a, Result<(), CallError>>;
}

pub fn open(spec: &ProviderSpec, site: Site) -> Arc<dyn Provider> {
    let backend: Arc<dyn Backend> = match spec.kind.clone() {
        ProviderKind::Local => Arc::new(local::Local::new(&site)),
        ProviderKind::Cloud(cloud) => clouds::open(cloud, &site),
        ProviderKind::Command { program } => Arc::new(command::Plugin { program, pool: site.pool.clone() }),
        ProviderKind::Ssh { options, folder, .. } => Arc::new(ssh::Ssh::new(&site, options, &folder)),
        ProviderKind::Docker { image, network, volumes } => {
            Arc::new(docker::Docker { site: site.clone(), image, network, volumes })
        }
    };
    Arc::new(backend::Guarded { backend, site, timeout: spec.timeout })
}
