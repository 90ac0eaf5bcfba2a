//! The names in the server's certificate. Muster's own clients need only the first; the rest are for curl and its kind.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, Ipv6Addr},
};

use muster_trust::SERVER_NAME;

use crate::config::host_of;

/// A host of containers can have thousands.
const MOST_LOCAL_ADDRESSES: usize = 64;

pub fn all(bound: IpAddr, listen: &str, advertised: Vec<String>) -> Vec<String> {
    let mut names = BTreeSet::from([SERVER_NAME, "localhost", "127.0.0.1", "::1"].map(String::from));
    names.extend(host_of(&rustix::system::uname().nodename().to_string_lossy()));
    names.extend(host_of(listen));
    names.insert(bound.to_string());
    if bound.is_unspecified() {
        names.extend(local_addresses().iter().take(MOST_LOCAL_ADDRESSES).map(IpAddr::to_string));
    }
    names.extend(advertised);
    names.into_iter().collect()
}

fn local_addresses() -> BTreeSet<IpAddr> {
    let routes = fs::read_to_string("/proc/net/fib_trie").unwrap_or_default();
    let v4 = routes.lines().zip(routes.lines().skip(1)).filter(|(_, kind)| kind.trim() == "/32 host LOCAL");
    let v4 = v4.filter_map(|(leaf, _)| leaf.rsplit(' ').next()?.parse().ok());

    let interfaces = fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    let v6 = interfaces.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok()).map(Ipv6Addr::from);
    v4.chain(v6.filter(|address| !address.is_unicast_link_local()).map(IpAddr::from)).collect()
}
