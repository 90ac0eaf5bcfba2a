//! The agent's sockets, keepers and output shipping. It feeds `muster-agent-core` and performs its effects.
//!
//! **Invariant:** the thread that owns the core and the link never touches the disk and never spawns a process, so a
//! hung disk stops no heartbeat. All such work goes through [`disk::Disk`].

mod checkpoints;
mod children;
mod chores;
mod data;
pub mod detach;
mod disk;
mod docker;
pub mod errand;
mod events;
mod exec;
mod gpus;
mod home;
pub mod init;
mod keepers;
mod link;
pub mod logging;
mod machine;
mod notices;
mod remote;
mod retention;
mod shell;
mod shipping;
mod slots;
mod tenants;
mod tether;
mod uploads;

use std::{net::IpAddr, path::PathBuf, thread, time::Duration};

use anyhow::{Context, anyhow, ensure};
use muster_model::{Cpus, Labels, Size, names};
use muster_trust::Token;
use tokio::sync::oneshot;

use crate::{chores::Memo, gpus::Recorder, home::Home, notices::Watch, remote::Remote, shell::Shell, slots::Site};
pub use crate::{exec::escort, gpus::watcher as gpu_watcher, notices::Watcher};
pub use crate::{gpus::Glance, logging::LogFormat, retention::Retention};

/// How long the log is still shipped after [`run`] is dropped.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Each is `https://HOST:PORT`.
    pub servers: Vec<String>,
    pub token: Token,
    /// Where the token came from, which a pool's `user` must not be able to read.
    pub token_file: Option<PathBuf>,
    /// `None` is the host's name.
    pub name: Option<String>,
    pub pool: String,
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
    pub labels: Labels,
    pub address: Option<IpAddr>,
    pub watchers: Vec<Watcher>,
    pub retention: Retention,
}

/// Returns only for a local mistake at the start. Dropping it stops the agent, and leaves its tasks running.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let watches = config.watchers.iter().map(|watcher| watcher.begin()).collect::<Result<_, _>>();
    let watches = watches.context("cannot watch for notices")?;
    let (failed, failure) = oneshot::channel();
    // A thread of its own keeps a task's whole path, from the link to a keeper and back, free of hand-overs.
    thread::Builder::new()
        .name("agent".into())
        .spawn(move || live(config, watches, failed))
        .context("cannot start a thread")?;
    Err(failure.await.unwrap_or_else(|_| anyhow!("the agent's thread has died")))
}

fn live(config: Config, watches: Vec<Watch>, mut failed: oneshot::Sender<anyhow::Error>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("agent-disk").build();
    let (runtime, (home, shell)) = match runtime.map_err(Into::into).and_then(|it| Ok((it, set_up(config)?))) {
        Ok(parts) => parts,
        Err(error) => return drop(failed.send(error)),
    };
    runtime.spawn(disk::watch(home.layout.0.clone()));
    runtime.block_on(async {
        tokio::select! {
            () = shell.run(watches) => {}
            () = failed.closed() => {}
        }
        drop(home);
        tokio::time::sleep(LAST_WORDS).await;
    });
    runtime.shutdown_background();
}

fn set_up(config: Config) -> anyhow::Result<(Home, Shell)> {
    ensure!(!config.servers.is_empty(), "an agent needs the address of a server");
    let name = config.name.clone().unwrap_or_else(machine::default_name);
    names::check("node", &name)?;
    names::check("pool", &config.pool)?;
    let home = Home::open(&config.data_dir, config.token.authority(), &name)?;
    let remote = Remote::new(&config.servers, &config.token, &home.credential)?;

    let (cgroups, caveats) = muster_keeper::cgroups::Cgroups::prepare();
    let boot = muster_keeper::processes::boot();
    let place = home.place(&boot);
    let gpus = Recorder::open(&home.layout.0, place.boot, config.gpus);
    let offer = machine::offer(&config, gpus.findings.offer(), caveats);
    let servers = config.servers.join(", ");
    tracing::info!("agent {} starts as node {name:?} with {}, for {servers}", offer.version, offer.capacity);
    offer.caveats.iter().for_each(|caveat| tracing::warn!("{caveat}"));

    let memo = Memo::open(&home.layout.0, place, &name, &config.pool);
    let site = Site {
        layout: home.layout.clone(),
        node: name.clone(),
        boot,
        cgroups,
        // Each keeper takes two descriptors.
        open_files: muster_keeper::open_files::raise().unwrap_or_default(),
        tenants: tenants::Tenants::new(home.layout.clone(), config.token_file.clone()),
    };
    let session = home::number_from(&muster_trust::random_secret());
    let core = muster_agent_core::Config { name, offer, place, session, prepared: memo.prepared() };
    Ok((home, Shell::new(core, site, remote, memo, gpus, config.retention)))
}
