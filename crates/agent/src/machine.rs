//! What this machine has to offer.

use muster_model::{Cpus, Gpu, Gpus, Resources, Size, records::Offer};

use crate::Config;

pub fn offer(config: &Config, gpus: Vec<Gpu>, caveats: Vec<String>) -> Offer {
    let capacity = Resources::new(config.cpus.unwrap_or_else(cpus), config.memory.unwrap_or_else(memory));
    Offer {
        pool: config.pool.clone(),
        capacity: Resources { gpus: Gpus::whole(gpus.len() as u64), ..capacity },
        labels: config.labels.clone(),
        address: config.address.map(|address| address.to_string()),
        gpus,
        host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        caveats,
        knows: [Offer::USER, Offer::SECRETS].map(String::from).into(),
    }
}

/// Within the affinity mask and the cgroup's quota.
fn cpus() -> Cpus {
    Cpus::whole(std::thread::available_parallelism().map_or(1, |count| count.get() as u64))
}

fn memory() -> Size {
    let info = rustix::system::sysinfo();
    let installed = Size((u128::from(info.totalram) * u128::from(info.mem_unit)) as u64);
    muster_keeper::cgroups::memory_ceiling().map_or(installed, |ceiling| ceiling.min(installed))
}

pub fn default_name() -> String {
    name_from(&rustix::system::uname().nodename().to_string_lossy())
}

fn name_from(host: &str) -> String {
    let name = host.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
    Some(name.trim_matches(['-', '.'])).filter(|name| !name.is_empty()).unwrap_or("node").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_becomes_a_valid_node_name() {
        for (host, name) in [("gpu-7.lab", "gpu-7.lab"), ("(none)", "none"), ("Zoë's PC", "Zo--s-PC"), ("", "node")] {
            assert_eq!(name_from(host), name);
            assert!(muster_model::names::check("node", name).is_ok());
        }
    }
}
