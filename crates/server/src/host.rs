//! What a server has whether or not it leads: its settings, its data folder and its port.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock},
};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    Config, authority::Authority, blocking::blocking, config::Database, folder::DataFolder, host_names, listener,
    pairing, standby, stored::Stored, vault::Objects, vitals::lock,
};

pub struct Host {
    pub config: Config,
    pub folder: DataFolder,
    database: Database,
    wanted: SocketAddr,
    advertised: Vec<String>,
    socket: Mutex<Option<TcpSocket>>,
    port: OnceLock<Arc<Port>>,
}

pub struct Port {
    pub listener: TcpListener,
    pub tls: rustls::ServerConfig,
}

impl Host {
    pub async fn new(config: Config) -> Result<Arc<Self>> {
        let (database, advertised) = (config.database()?, config.advertised_hosts()?);
        let wanted = config.listen_address().await?;
        let folder = DataFolder::lock(&config.data_dir).await?;
        crate::backup::refuse_half_restored(&folder)?;
        let socket = Mutex::new(Some(listener::bind(wanted).with_context(|| format!("cannot listen on {wanted}"))?));
        Ok(Arc::new(Self { config, folder, database, wanted, advertised, socket, port: OnceLock::new() }))
    }

    /// With PostgreSQL, it stands by until no other server leads.
    pub async fn take_the_lead(self: &Arc<Self>) -> Result<(Stored, Arc<Port>)> {
        let host = self.clone();
        let stored = match self.database.clone() {
            Database::Sqlite(path) => blocking(move || Stored::on_sqlite(&host.folder, &path, &host.config)).await?,
            Database::Postgres(address) => {
                pairing::check_shared(&self.folder)?;
                standby::wait_for_the_lead(&host, &address).await?
            }
        };
        let host = self.clone();
        blocking(move || host.open_port(&stored.authority, stored.vault.objects()).map(|port| (stored, port))).await
    }

    pub fn port(&self) -> Option<Arc<Port>> {
        self.port.get().cloned()
    }

    /// Blocks, the first time. Call it once the tokens are written, so that whoever can connect can also read them.
    pub fn open_port(&self, authority: &Authority, objects: Option<&Objects>) -> Result<Arc<Port>> {
        let Some(socket) = lock(&self.socket).take() else { return self.port().context("the port has failed") };
        objects.map_or(Ok(()), |objects| objects.check(authority.fingerprint()))?;
        let names = host_names::all(self.wanted.ip(), &self.config.listen, self.advertised.clone());
        let tls = authority.serve(names, self.config.exposure.own_certificate.clone())?;
        let listener = listener::listen(socket).with_context(|| format!("cannot listen on {}", self.wanted))?;
        Ok(self.port.get_or_init(|| Arc::new(Port { listener, tls })).clone())
    }
}
