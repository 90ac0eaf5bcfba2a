//! What a machine is launched with. All of it is derived, so a repeated launch sends the same bytes.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use muster_model::{
    cloud::METADATA_URL,
    quoting::quoted,
    scaling::{ClusterTag, Machine, ProviderKind},
};
use muster_protocol::boot;
use muster_providers::Boot;
use muster_trust::{Fingerprint, Token};

const SCRIPT: &str = include_str!("user_data.sh");

/// Where others find the server.
pub struct Address {
    pub bound: SocketAddr,
    pub advertised: Vec<String>,
    /// The local cluster takes no `--listen`.
    pub is_local: bool,
}

pub struct Invitations {
    pub address: Address,
    pub authority: Fingerprint,
    /// The authority's, as PEM.
    pub certificate: String,
    pub secret: [u8; 32],
}

impl Address {
    /// One URL, or several with commas.
    pub fn urls(&self) -> String {
        if !self.advertised.is_empty() {
            self.advertised.join(",")
        } else if self.bound.ip().is_unspecified() {
            format!("https://{}:{}", rustix::system::uname().nodename().to_string_lossy(), self.bound.port())
        } else {
            format!("https://{}", self.bound)
        }
    }

    /// A host's own name need not resolve, and an agent beside the server can do without it.
    fn urls_for(&self, provider: &ProviderKind) -> String {
        if *provider != ProviderKind::Local || !self.advertised.is_empty() || !self.bound.ip().is_unspecified() {
            return self.urls();
        }
        let loopback = if self.bound.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        format!("https://{}", SocketAddr::new(loopback, self.bound.port()))
    }

    pub fn warning(&self, provider: &ProviderKind) -> Option<String> {
        let is_remote =
            matches!(provider, ProviderKind::Ssh { .. } | ProviderKind::Command { .. } | ProviderKind::Cloud(_));
        (is_remote && self.bound.ip().is_loopback()).then(|| {
            let (who, advice) = match self.is_local {
                true => {
                    ("the local cluster", "for them, run `muster server --listen 0.0.0.0:7420` and log in".to_owned())
                }
                false => ("the server", format!("start it with --listen 0.0.0.0:{}", self.bound.port())),
            };
            format!("{who} listens only on {}, which other machines cannot reach; {advice}", self.bound)
        })
    }
}

impl Invitations {
    pub fn tag(&self) -> ClusterTag {
        ClusterTag(self.authority.short())
    }

    pub fn is_for(&self, machine: &str, token: &Token) -> bool {
        // Hashes, so that the time which a comparison takes says nothing of the token.
        self.token(machine).hash() == token.hash()
    }

    pub fn boot(&self, machine: &Machine, provider: &ProviderKind, binary: PathBuf) -> Boot {
        let cloud = if let ProviderKind::Cloud(cloud) = provider { Some(cloud) } else { None };
        let variables = [
            (boot::SERVER, Some(self.address.urls_for(provider))),
            (boot::TOKEN, Some(self.token(&machine.name).reveal())),
            (boot::NAME, Some(machine.name.clone())),
            (boot::POOL, Some(machine.pool.clone())),
            (boot::CPUS, machine.shape.cpus.map(|cpus| cpus.to_string())),
            (boot::MEMORY, machine.shape.memory.map(|memory| memory.exact())),
            (boot::GPUS, machine.shape.gpus.map(|gpus| gpus.to_string())),
            (boot::PLATFORM, cloud.map(|cloud| cloud.platform.to_string())),
            (boot::METADATA_URL, cloud.and_then(|cloud| cloud.text(METADATA_URL)).map(str::to_owned)),
        ];
        let env: BTreeMap<_, _> =
            variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        let exports: String = env.iter().map(|(name, value)| format!("export {name}={}\n", quoted(value))).collect();
        let (route, certificate) = (quoted(&boot::machine_path(&machine.name)), quoted(self.certificate.trim()));
        let user_data = format!("#!/bin/sh\n{exports}route={route}\nauthority={certificate}\n\n{SCRIPT}");
        Boot { env, user_data, binary }
    }

    fn token(&self, machine: &str) -> Token {
        Token::derive(self.authority, &self.secret, machine)
    }
}
