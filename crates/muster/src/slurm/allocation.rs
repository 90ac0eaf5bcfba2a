//! A job's nodes as Slurm would name them, and the private folder in which `srun` finds them.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    net::Ipv4Addr,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{channel::Door, variable};

pub const FOLDER_VARIABLE: &str = "MUSTER_SLURM_DIR";
const FILE: &str = "allocation.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    /// In the lists that a script sees. It can be dialed.
    pub host: String,
    /// Muster's name for it.
    pub name: String,
    /// What `hostname` prints there.
    pub machine: String,
    pub address: String,
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Allocation {
    /// By rank.
    pub nodes: Vec<Node>,
    pub secret: String,
    /// Of each node.
    pub cpus: u32,
    pub gpus: u32,
    /// Rank 0's. With `upload`, each node has its own.
    pub workdir: PathBuf,
}

impl Allocation {
    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join(FILE), serde_json::to_vec(self)?)?)
    }

    pub fn find() -> Result<(Self, PathBuf)> {
        let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE).context("it works only in a batch script")?);
        let bytes = fs::read(folder.join(FILE)).context("cannot read which nodes the job has")?;
        Ok((serde_json::from_slice(&bytes)?, folder))
    }

    /// What the script sees, besides the variables of the job's `env`.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let (hosts, count) = (Vec::from_iter(self.nodes.iter().map(|node| node.host.as_str())), self.nodes.len());
        let (job, index) = (variable("MUSTER_JOB_ID").unwrap_or(0u64), variable("MUSTER_TASK_INDEX").unwrap_or(0u32));
        let is_array = variable::<u32>("SLURM_ARRAY_TASK_COUNT").is_some();
        // In Slurm each task of an array has an id of its own, and scripts name files and ports by it.
        let id = if is_array { format!("{job}{index:07}") } else { job.to_string() };
        let tasks = variable::<u32>("SLURM_NTASKS");
        let mut variables = vec![
            ("SLURM_JOB_ID", id.clone()),
            ("SLURM_JOBID", id),
            ("SLURM_JOB_NODELIST", hosts.join(",")),
            ("SLURM_NODELIST", hosts.join(",")),
            ("SLURM_JOB_NUM_NODES", count.to_string()),
            ("SLURM_NNODES", count.to_string()),
            ("SLURM_JOB_CPUS_PER_NODE", counts(&vec![self.cpus; count])),
            ("SLURM_TASKS_PER_NODE", counts(&spread(tasks.unwrap_or(count as u32), count))),
            ("SLURM_CLUSTER_NAME", "muster".to_owned()),
            ("SLURMD_NODENAME", hosts[0].to_owned()),
        ];
        variables.extend(["SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"].map(|name| (name, "0".to_owned())));
        variables.extend(tasks.map(|tasks| ("SLURM_NPROCS", tasks.to_string())));
        if is_array {
            variables.extend([("SLURM_ARRAY_JOB_ID", job.to_string()), ("SLURM_ARRAY_TASK_ID", index.to_string())]);
        }
        variables.extend((restarts() > 0).then(|| ("SLURM_RESTART_COUNT", restarts().to_string())));
        variables.extend(variable("USER").map(|user| ("SLURM_JOB_USER", user)));
        variables.extend((self.gpus > 0).then(|| ("SLURM_JOB_GPUS", gpus().join(","))));
        variables
            .push(("SLURM_SUBMIT_DIR", variable("SLURM_SUBMIT_DIR").unwrap_or(self.workdir.display().to_string())));
        variables
    }
}

pub fn door(secret: &str, rank: usize) -> Door {
    Door { secret: secret.to_owned(), name: format!("tasks of rank {rank}") }
}

pub fn restarts() -> u32 {
    variable("MUSTER_ATTEMPT").unwrap_or(1u32).saturating_sub(1)
}

pub fn gpus() -> Vec<String> {
    let list = variable::<String>("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    list.split(',').filter(|id| !id.is_empty()).map(str::to_owned).collect()
}

/// Agents of one machine share a loopback address, so all but the first get another one as their name.
pub fn hosts(addresses: &[String]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let host = |(rank, address): (u32, &String)| match address.parse::<Ipv4Addr>() {
        Ok(own) if own.is_loopback() && !seen.insert(own) => Ipv4Addr::from(0x7f01_0000 + rank).to_string(),
        _ => address.clone(),
    };
    (0..).zip(addresses).map(host).collect()
}

/// How many tasks each node gets.
pub fn spread(tasks: u32, nodes: usize) -> Vec<u32> {
    let nodes = nodes as u32;
    (0..nodes).map(|node| tasks / nodes + u32::from(node < tasks % nodes)).collect()
}

/// Such as `2(x3),1`.
pub fn counts(by_node: &[u32]) -> String {
    let run = |run: &[u32]| if run.len() == 1 { run[0].to_string() } else { format!("{}(x{})", run[0], run.len()) };
    Vec::from_iter(by_node.chunk_by(|one, next| one == next).map(run)).join(",")
}

/// Each rank has one. It holds the links to this program, and the job's scratch folder.
pub fn make_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("muster-slurm-").permissions(fs::Permissions::from_mode(0o700));
    // TMPDIR may be the caller's, on another machine.
    let folder = builder.tempdir().or_else(|_| builder.tempdir_in("/tmp"))?;
    ["bin", "tmp", "steps"].iter().try_for_each(|name| fs::create_dir(folder.path().join(name)))?;
    // An upgrade may replace the file, but not what this process runs.
    let program = format!("/proc/{}/exe", std::process::id());
    ["bin/srun", "bin/scontrol"].iter().try_for_each(|name| symlink(&program, folder.path().join(name)))?;
    Ok(folder)
}

/// The variables that lead to a rank's folder.
pub fn folder_variables(folder: &Path, path: Option<OsString>) -> [(&'static str, OsString); 3] {
    let mut search = folder.join("bin").into_os_string();
    search.extend([":".into(), path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())]);
    [(FOLDER_VARIABLE, folder.into()), ("SLURM_TMPDIR", folder.join("tmp").into()), ("PATH", search)]
}
