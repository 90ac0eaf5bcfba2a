//! Webhooks, and what is stored until one has been told.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::{JobId, JobState, TaskCounts, WallTime};

const URL_BYTES: usize = 2048;
/// How many nodes one notification names.
const NODES_NAMED: usize = 20;

/// A URL that is often a secret. So it has no `Display`, and no error repeats it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Webhook(String);

impl Webhook {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook(..)")
    }
}

impl FromStr for Webhook {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = "write it like https://hooks.example.com/PATH";
        let url = Url::parse(text.trim()).map_err(|error| format!("it is not a URL ({error}); {example}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("a webhook speaks http or https; {example}"));
        }
        if url.as_str().len() > URL_BYTES {
            return Err(format!("the URL is over the limit of {URL_BYTES} bytes"));
        }
        match url.host() {
            Some(Host::Ipv4(address)) => check_address(address.into())?,
            Some(Host::Ipv6(address)) => check_address(address.into())?,
            Some(Host::Domain(_)) | None => {}
        }
        Ok(Self(url.into()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its address is link-local or that of a cloud's metadata service, and Muster calls none of those")]
pub struct Forbidden;

impl From<Forbidden> for String {
    fn from(error: Forbidden) -> Self {
        error.to_string()
    }
}

/// A metadata service trusts whatever comes from the server's machine.
pub fn check_address(address: IpAddr) -> Result<(), Forbidden> {
    const AZURE: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);
    const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const GOOGLE: Ipv6Addr = Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254);
    let is_forbidden = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local() || [AZURE, ALIBABA].contains(&address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64, which leads to the address at its end.
            [0x64, 0xff9b, ..] => return check_address(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            [0xfd00, 0xec2, ..] => true,
            _ => address.is_unicast_link_local() || address == GOOGLE,
        },
    };
    if is_forbidden { Err(Forbidden) } else { Ok(()) }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notification {
    /// `None` is the server's own webhook, if it has one when this is sent.
    pub to: Option<Webhook>,
    pub time: WallTime,
    /// That of its event.
    pub kind: String,
    pub message: String,
    pub about: About,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum About {
    Job {
        id: JobId,
        name: String,
        owner: String,
        state: JobState,
        tasks: TaskCounts,
    },
    /// The message is that of the first. `more` are not named.
    Nodes {
        pool: String,
        names: Vec<String>,
        more: u32,
    },
}

impl Notification {
    /// Those with the same one can be told as one, so that a fault of 500 nodes is not 500 messages.
    pub fn group(&self) -> Option<String> {
        match &self.about {
            About::Job { .. } => None,
            About::Nodes { pool, .. } => Some(format!("{} {pool}", self.kind)),
        }
    }

    /// Takes in a later one of its group.
    pub fn absorb(&mut self, later: &Self) {
        let (About::Nodes { names, more, .. }, About::Nodes { names: added, .. }) = (&mut self.about, &later.about)
        else {
            return;
        };
        for name in added {
            match (names.contains(name), names.len() < NODES_NAMED) {
                (true, _) => {}
                (false, true) => names.push(name.clone()),
                (false, false) => *more += 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_metadata_services_are_refused_in_every_spelling() {
        let forbidden = "169.254.169.254 169.254.170.2 0xa9fea9fe 2852039166 0251.0376.0251.0376 168.63.129.16 \
            100.100.100.200 [fe80::1] [fd00:ec2::254] [fd20:ce::254] [::ffff:169.254.169.254] [64:ff9b::a9fe:a9fe] \
            hooks.example.com@169.254.169.254";
        for host in forbidden.split_whitespace() {
            assert_eq!(format!("http://{host}/").parse::<Webhook>(), Err(Forbidden.into()), "{host}");
        }
        for host in ["127.0.0.1:9000", "10.1.2.3", "[::1]", "[fd00:1::2]", "[64:ff9b::102:304]", "hooks.example.com"] {
            assert!(format!("https://{host}/").parse::<Webhook>().is_ok(), "{host}");
        }
    }

    #[test]
    fn nothing_repeats_a_url() {
        let long = format!("https://a/secret{}", "x".repeat(URL_BYTES));
        for text in ["secret", "ftp://a/secret", "file:///secret", "https://a:secret/", "secret:a", &long] {
            assert!(!text.parse::<Webhook>().unwrap_err().contains("secret"), "{text}");
        }
        assert!(!format!("{:?}", "https://a/secret".parse::<Webhook>().unwrap()).contains("secret"));
    }

    #[test]
    fn a_group_names_its_first_nodes_once_and_counts_the_rest() {
        let of = |node: u32| Notification {
            to: None,
            time: WallTime(0),
            kind: "node_quarantined".into(),
            message: String::new(),
            about: About::Nodes { pool: "lab".into(), names: vec![format!("n{node}")], more: 0 },
        };
        let mut first = of(0);
        (0..500).for_each(|node| first.absorb(&of(node)));
        assert!(matches!(first.about, About::Nodes { names, more: 480, .. } if names.len() == 20 && names[1] == "n1"));
    }
}
