//! How a machine that a provider has launched becomes a node: the variables of its agent, and the routes of its
//! start-up script. Those take the machine's token as `Authorization: Bearer TOKEN`, until the machine is given up.

pub const SERVER: &str = "MUSTER_SERVER";
pub const TOKEN: &str = "MUSTER_TOKEN";
pub const NAME: &str = "MUSTER_AGENT_NAME";
pub const POOL: &str = "MUSTER_AGENT_POOL";
pub const CPUS: &str = "MUSTER_AGENT_CPUS";
pub const MEMORY: &str = "MUSTER_AGENT_MEMORY";
pub const GPUS: &str = "MUSTER_AGENT_GPUS";
pub const DATA_DIR: &str = "MUSTER_DATA_DIR";
/// The platform that launched the machine, whose notices the agent watches for; and where, if not at the usual address.
pub const PLATFORM: &str = "MUSTER_AGENT_PLATFORM";
pub const METADATA_URL: &str = "MUSTER_AGENT_METADATA_URL";
pub const LOG_FORMAT: &str = "MUSTER_LOG_FORMAT";
/// The server's, and secrets. An agent on its machine may inherit them.
pub const NOTIFY: &str = "MUSTER_NOTIFY";
pub const DB: &str = "MUSTER_DB";
/// Kept from tasks, steps and checks, so that a `muster` which they run is not taken for this node's.
pub const VARIABLES: [&str; 13] =
    [SERVER, TOKEN, NAME, POOL, CPUS, MEMORY, GPUS, DATA_DIR, PLATFORM, METADATA_URL, LOG_FORMAT, NOTIFY, DB];

/// Under it, `GET agent` gives the program and `GET sha256` its hash, and `POST failure` takes a cause as text.
pub fn machine_path(name: &str) -> String {
    format!("/agent/v1/machines/{name}")
}
