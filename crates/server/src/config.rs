//! The server's settings, which are checked before anything is changed.

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use axum::http::Uri;
use muster_model::{Size, Span};
use rustls::pki_types::ServerName;

pub const DATABASE_FILE: &str = "muster.db";
pub const DEFAULT_LISTEN: &str = "127.0.0.1:7420";
pub const DEFAULT_LOST_AFTER: Span = Span::minutes(2);

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    /// `ADDRESS:PORT`. Port 0 takes a free one.
    pub listen: String,
    /// URLs under which others reach the server. Their hosts go into its certificate.
    pub advertise: Vec<String>,
    /// `sqlite:PATH` or `postgres://…`. Without it the database is in the data folder.
    pub db: Option<String>,
    /// The prefix under which a new cluster keeps its files.
    pub storage: Option<muster_storage::Location>,
    pub retention: crate::Retention,
    pub lost_after: Span,
    pub output_limit: Size,
    pub upload_limit: Size,
    pub checkpoint_limit: Size,
    /// The name of the token in `admin.token`, which becomes the owner of its jobs.
    pub admin_name: String,
    /// Told of quarantined nodes, and of the jobs that Muster holds.
    pub notify: Option<muster_model::notify::Webhook>,
    /// It is the local cluster's, which no person starts. On a loopback address it also answers without TLS, so that a
    /// browser has no certificate to warn of.
    pub is_local: bool,
    pub exposure: crate::Exposure,
}

#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(PathBuf),
    Postgres(Box<muster_store::Address>),
}

impl Database {
    /// No error repeats the URL, which may hold a password.
    pub fn named(url: Option<&str>, data_dir: &Path) -> Result<Self> {
        let Some(url) = url else { return Ok(Self::Sqlite(data_dir.join(DATABASE_FILE))) };
        if url.starts_with("postgres://") || url.starts_with("postgresql://") {
            return Ok(Self::Postgres(Box::new(url.parse().map_err(|cause| anyhow!("--db: {cause}"))?)));
        }
        match url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:")) {
            Some(path) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            _ => bail!(
                "--db: write postgres://USER@HOST/DATABASE or sqlite:PATH, or leave it out to use the data folder"
            ),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}

impl Config {
    pub(crate) fn database(&self) -> Result<Database> {
        Database::named(self.db.as_deref(), &self.data_dir)
    }

    pub(crate) async fn listen_address(&self) -> Result<SocketAddr> {
        let mistake = || format!("--listen: {:?} is not an address and port, such as {DEFAULT_LISTEN}", self.listen);
        let addresses = tokio::net::lookup_host(&self.listen).await.with_context(mistake)?;
        addresses.min_by_key(SocketAddr::is_ipv6).with_context(mistake)
    }

    pub(crate) fn advertised_hosts(&self) -> Result<Vec<String>> {
        let host = |url: &String| {
            host_of(url).with_context(|| format!("--advertise: {url:?} is not a URL such as https://muster.lan:7420"))
        };
        self.advertise.iter().map(host).collect()
    }
}

/// Of `https://HOST:PORT` or `HOST:PORT`, if a certificate can name it.
pub(crate) fn host_of(url: &str) -> Option<String> {
    let url = url.parse::<Uri>().ok().filter(|url| url.scheme_str().is_none_or(|scheme| scheme == "https"))?;
    let host = url.host()?.trim_matches(['[', ']']);
    ServerName::try_from(host).is_ok().then(|| host.to_owned())
}
