//! The flags of `muster server` that set up its port.

use std::path::PathBuf;

use muster_model::Span;
use muster_server::{DEFAULT_IDLE_TIMEOUT, Exposure, OwnCertificate};

use crate::failure::{Failure, Result};

const FEWEST_CONNECTIONS: usize = 64;
const SHORTEST_IDLE_TIMEOUT: Span = Span::seconds(1);
const LONGEST_IDLE_TIMEOUT: Span = Span::minutes(24 * 60);

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Your own certificate and its chain, in PEM, for browsers and clients such as curl
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert, in PEM; both files are read again when they change
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The most connections of nodes and clients [default: what the limit on open files allows]
    #[arg(long, value_name = "N", value_parser = connections)]
    max_connections: Option<usize>,
    /// How long to wait for a client that sends or reads nothing
    #[arg(long, value_name = "DURATION", default_value_t = DEFAULT_IDLE_TIMEOUT, value_parser = idle_timeout)]
    idle_timeout: Span,
}

impl Flags {
    pub fn read(&self) -> Result<Exposure> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let own = files.map(|(certificate, key)| OwnCertificate::read(certificate, key)).transpose();
        Ok(Exposure {
            own_certificate: own.map_err(|error| Failure::usage(format!("{error:#}")))?,
            max_connections: self.max_connections,
            idle_timeout: self.idle_timeout,
        })
    }
}

fn connections(text: &str) -> std::result::Result<usize, String> {
    let count = text.parse().ok().filter(|count| *count >= FEWEST_CONNECTIONS);
    count.ok_or_else(|| format!("it must be a whole number, of at least {FEWEST_CONNECTIONS}"))
}

fn idle_timeout(text: &str) -> std::result::Result<Span, String> {
    match text.parse::<Span>() {
        Ok(span) if !(SHORTEST_IDLE_TIMEOUT..=LONGEST_IDLE_TIMEOUT).contains(&span) => {
            Err(format!("it must be from {SHORTEST_IDLE_TIMEOUT} to {LONGEST_IDLE_TIMEOUT}"))
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
