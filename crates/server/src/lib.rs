//! The server's sockets, timers and files. Every decision is left to [`muster_core::Core`].

mod activity;
mod authority;
mod certificates;
mod checkpoints;
mod clock;
mod commits;
mod config;
mod connections;
mod driver;
mod exec;
mod exposure;
mod files;
mod folder;
mod handshakes;
mod history;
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
mod sessions;
mod tokens;
mod vitals;

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use muster_model::{Size, records::Snapshot};
use muster_store::Store;

use crate::{
    activity::Activity,
    authority::Authority,
    checkpoints::Checkpoints,
    driver::CoreHandle,
    files::Files,
    folder::DataFolder,
    machines::{Address, Invitations, Machines, Programs},
    news::News,
    output::{Packs, Shipments},
    records::Records,
    sessions::Sessions,
    tokens::Tokens,
    vitals::Vitals,
};
pub use crate::{
    certificates::OwnCertificate,
    config::{Config, DEFAULT_LISTEN, DEFAULT_LOST_AFTER},
    exposure::{DEFAULT_IDLE_TIMEOUT, Exposure},
    machines::panic_is_contained,
};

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
    news: Arc<News>,
    activity: Arc<Activity>,
    vitals: Vitals,
    upload_limit: Size,
    _folder: DataFolder,
}

/// What the disk holds at the start.
struct Stored {
    store: Arc<Store>,
    snapshot: Snapshot,
    tokens: Tokens,
    files: Files,
    packs: Packs,
    authority: Authority,
    tls: rustls::ServerConfig,
}

impl Server {
    /// Returns once it accepts connections, and the data folder holds the tokens and `ca.pem`.
    pub async fn start(config: Config) -> Result<Self> {
        let database = config.database()?;
        let advertised = config.advertised_hosts()?;
        let wanted = config.listen_address().await?;
        let folder = DataFolder::lock(&config.data_dir).await?;
        let cannot_listen = || format!("cannot listen on {wanted}");
        let socket = listener::bind(wanted).with_context(cannot_listen)?;

        let (listen, admin_name) = (config.listen.clone(), config.admin_name.clone());
        let own = config.exposure.own_certificate.clone();
        let (folder, stored) = tokio::task::spawn_blocking(move || {
            let names = host_names::all(wanted.ip(), &listen, advertised);
            Stored::open(&folder, &database, names, own, &admin_name).map(|stored| (folder, stored))
        })
        .await??;

        let checkpoints = Checkpoints::open(&folder, config.checkpoint_limit)?;

        // Whoever takes the port of a local cluster that has left is sent a page's session, which must be void by then.
        let keeper = (!config.plain_http).then(|| stored.store.clone());
        let sessions = records::blocking(|| Sessions::open(keeper)).await.context("cannot read the sessions")?;

        // Only now, so that whoever can connect can also read the tokens.
        let listener = listener::listen(socket).with_context(cannot_listen)?;
        let address = listener.local_addr()?;
        let Stored { store, snapshot, tokens, files, packs, authority, tls } = stored;
        let (files, packs) = (Arc::new(files), Arc::new(packs));
        let (vitals, news, activity) = (Vitals::default(), Arc::<News>::default(), Arc::new(Activity::new()));
        let invitations = Invitations {
            address: Address { bound: address, advertised: config.advertise.clone() },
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
            records: Records::new(store),
            sessions,
            plain_http: config.plain_http && address.ip().is_loopback(),
            tokens,
            files,
            packs,
            news,
            activity,
            vitals,
            upload_limit: config.upload_limit,
            checkpoints,
            _folder: folder,
        });
        parts.vitals.spawn("the webhooks", notify::run(parts.clone(), config.notify.clone()));
        parts.vitals.spawn("the purge", purge::run(parts.clone()));
        parts.vitals.spawn("the freeing of checkpoints", checkpoints::freeing::run(parts.clone()));
        parts.vitals.spawn_minor(history::run(parts.clone()));
        parts.vitals.spawn("the listener", listener::run(listener, tls, config.exposure.clone(), parts.clone()));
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
    pub async fn idle_for(&self) -> Duration {
        self.parts.activity.idle_for()
    }

    /// Resolves only if a commit fails or a vital part dies. From then on the server acknowledges nothing.
    pub async fn failed(&self) -> anyhow::Error {
        anyhow::Error::msg(self.parts.vitals.failed().await)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.parts.vitals.stop();
    }
}

impl Stored {
    fn open(
        folder: &DataFolder,
        database: &Path,
        names: Vec<String>,
        own: Option<OwnCertificate>,
        admin_name: &str,
    ) -> Result<Self> {
        let cannot_use = || format!("cannot use the database {}", database.display());
        pairing::check(folder, database)?;
        let store = Arc::new(Store::open(database).with_context(cannot_use)?);
        let snapshot = store.snapshot().with_context(cannot_use)?;
        pairing::note(folder, database)?;
        let authority = Authority::open(folder)?;
        let tokens = Tokens::open(store.clone(), folder, authority.fingerprint(), admin_name)?;
        let (files, packs) = (Files::open(folder)?, Packs::open(folder)?);
        folder.sync()?;
        Ok(Self { store, snapshot, tokens, files, packs, tls: authority.serve(names, own)?, authority })
    }
}
