//! The server's sockets, timers and files. Every decision is left to [`muster_core::Core`].

mod activity;
mod authority;
pub mod backup;
mod blocking;
mod certificates;
mod checkpoints;
mod clock;
mod commits;
mod config;
mod connections;
mod driver;
mod events;
mod exec;
mod exposure;
mod files;
mod folder;
mod handshakes;
mod hashing;
mod history;
mod host;
mod host_names;
mod http;
mod link;
mod listener;
mod machines;
mod metrics;
mod news;
mod notify;
mod output;
mod pairing;
mod purge;
mod records;
mod retention;
mod secrets;
mod sessions;
mod standby;
mod stored;
mod tokens;
mod vault;
mod vitals;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use muster_model::Size;

use crate::{
    activity::Activity,
    checkpoints::Checkpoints,
    driver::CoreHandle,
    files::Files,
    host::Host,
    machines::{Address, Invitations, Machines, Programs},
    news::News,
    output::{Packs, Shipments},
    records::Records,
    sessions::Sessions,
    stored::Stored,
    tokens::Tokens,
    vault::Vault,
    vitals::Vitals,
};
pub use crate::{
    certificates::OwnCertificate,
    config::{Config, DEFAULT_LISTEN, DEFAULT_LOST_AFTER},
    exposure::{DEFAULT_IDLE_TIMEOUT, Exposure},
    machines::panic_is_contained,
    retention::{Limit, Retention},
};

const PAUSE_AFTER_LEAD: Duration = Duration::from_secs(1);
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Dropping it closes the port and every connection. Tasks on the nodes run on.
pub struct Server {
    address: SocketAddr,
    parts: Arc<Parts>,
}

/// What requests, links and the purge work with.
struct Parts {
    core: CoreHandle,
    records: Records,
    sessions: Sessions,
    plain_http: bool,
    tokens: Tokens,
    files: Arc<Files>,
    packs: Arc<Packs>,
    checkpoints: Checkpoints,
    shipments: Shipments,
    machines: Arc<Machines>,
    execs: exec::Execs,
    gang_secrets: link::GangSecrets,
    secrets: Arc<secrets::Secrets>,
    news: Arc<News>,
    activity: Arc<Activity>,
    vitals: Vitals,
    upload_limit: Size,
    vault: Arc<Vault>,
    host: Arc<Host>,
}

impl Server {
    /// Returns once it leads and accepts connections, and the data folder holds the tokens and `ca.pem`.
    pub async fn start(config: Config) -> Result<Self> {
        Self::lead(Host::new(config).await?).await
    }

    async fn lead(host: Arc<Host>) -> Result<Self> {
        let (stored, port) = host.take_the_lead().await?;
        let Stored { store, snapshot, authority, tokens, sessions, vault, files, packs, checkpoints, secrets, kept } =
            stored;
        let (config, address) = (&host.config, port.listener.local_addr()?);
        let (vitals, news, activity) = (Vitals::default(), Arc::<News>::default(), Arc::new(Activity::new()));
        let invitations = Invitations {
            address: Address { bound: address, advertised: config.advertise.clone(), is_local: config.is_local },
            authority: authority.fingerprint(),
            certificate: authority.pem(),
            secret: authority.machine_secret(),
        };
        let data_dir = std::path::absolute(&config.data_dir)?;
        let programs = Programs::new(data_dir.join("programs"), files.clone());
        let machines = Arc::new(Machines::new(invitations, programs, data_dir.join("machines"), &snapshot.machines));
        let limits = muster_core::Config {
            lost_after: config.lost_after,
            output_limit: config.output_limit,
            tag: machines.tag(),
            is_local: config.is_local,
        };
        let parts = Arc::new(Parts {
            shipments: Shipments::start(&vitals, packs.clone(), store.clone(), news.clone())?,
            core: driver::start(
                &vitals,
                limits,
                snapshot,
                store.clone(),
                news.clone(),
                activity.clone(),
                machines.clone(),
            )?,
            machines,
            execs: exec::Execs::default(),
            gang_secrets: link::GangSecrets(authority.gang_secret()),
            secrets: Arc::new(secrets),
            records: Records::new(store),
            sessions,
            plain_http: config.is_local && address.ip().is_loopback(),
            tokens,
            files,
            packs,
            news,
            activity,
            vitals,
            upload_limit: config.upload_limit,
            checkpoints,
            vault,
            host: host.clone(),
        });
        parts.vitals.spawn("the webhooks", notify::run(parts.clone(), config.notify.clone()));
        parts.vitals.spawn("the purge", purge::run(parts.clone()));
        parts.vitals.spawn("the freeing of checkpoints", checkpoints::freeing::run(parts.clone()));
        parts.vitals.spawn("the retention", retention::run(parts.clone(), kept, config.lost_after));
        parts.vitals.spawn_minor(history::run(parts.clone()));
        parts.vitals.spawn("the listener", listener::run(port, parts.clone()));
        tracing::info!("listening on https://{address}, with the data folder {}", config.data_dir.display());
        Ok(Self { address, parts })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// By which other machines reach it: one, or several with commas.
    pub fn urls(&self) -> String {
        self.parts.machines.invitations.address.urls()
    }

    /// For how long there has been no unfinished job, no machine, and no request under `/v1/` under way.
    pub fn idle_for(&self) -> Duration {
        self.parts.activity.idle_for()
    }

    /// Resolves only if a commit fails, a vital part dies or the lead is lost. From then on the server acknowledges nothing.
    pub async fn failed(&self) -> anyhow::Error {
        let store = self.parts.records.store();
        anyhow::Error::msg(tokio::select! {
            biased;
            cause = store.lead_lost() => cause,
            cause = self.parts.vitals.failed() => cause,
        })
    }

    /// Serves until it fails. A server that loses PostgreSQL, or the lead, stands by and may lead again.
    pub async fn serve(mut self) -> anyhow::Error {
        loop {
            let failure = self.failed().await;
            let Some(cause) = self.parts.records.store().resign() else { return failure };
            tracing::warn!("this server no longer leads, and tasks run on: {cause}");
            let host = self.parts.host.clone();
            drop(self);
            // The others get the first try.
            tokio::time::sleep(PAUSE_AFTER_LEAD).await;
            self = match Self::lead(host).await {
                Ok(server) => server,
                Err(error) => return error,
            };
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.parts.vitals.stop();
        self.parts.records.store().resign();
    }
}
