//! Which cgroups a node can use. A keeper has up to two, side by side beneath the agent's own:
//!
//! - `muster-MARK`, in version 2, holds the keeper and its tasks, so that one write ends them all.
//! - `muster-MARK-memory`, in whichever version has that controller, holds a task with a limit, and never the keeper.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use muster_model::Size;
use rustix::{
    fs::{Access, access},
    process::getppid,
};
use serde::{Deserialize, Serialize};

use crate::mounts::{self, Mount};

const PREFIX: &str = "muster-";
/// Where the agent moves, because in version 2 a cgroup that passes a controller down can hold no process.
const AGENT_LEAF: &str = "muster.agent";

/// The cgroups in which keepers make theirs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cgroups {
    pub trees: Option<PathBuf>,
    pub memory: Option<(Version, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    V1,
    V2,
}

impl Cgroups {
    /// For the agent's start. Also gives what cannot be enforced, one sentence each.
    pub fn prepare() -> (Self, Vec<String>) {
        let unified = unified_base();
        let memory = match own(Version::V1) {
            Some(own) => writable(own).map(|own| (Version::V1, own)),
            None => unified.clone().and_then(pass_memory_down).map(|base| (Version::V2, base)),
        };
        let mut caveats = Vec::new();
        if let Err(cause) = &memory {
            caveats.push(format!("`memory` is reserved but not enforced, as {cause}"));
        }
        if let Err(cause) = &unified {
            caveats.push(format!(
                "if a keeper is killed, a daemon of its task that has cleared its environment can survive, as {cause}"
            ));
        }
        let cgroups = Self { trees: unified.ok(), memory: memory.ok() };
        cgroups.sweep();
        (cgroups, caveats)
    }

    /// What [`Self::prepare`] would find for the trees and for the memory limits. It changes nothing.
    pub fn foresee() -> (Result<PathBuf, String>, Result<(), String>) {
        let memory = match own(Version::V1) {
            Some(own) => writable(own).map(drop),
            None => unified_base().and_then(|base| could_pass_memory_down(&base)),
        };
        (unified_base(), memory)
    }

    pub(crate) fn tree(&self, mark: &str) -> Option<PathBuf> {
        self.trees.as_ref().map(|base| base.join(format!("{PREFIX}{mark}")))
    }

    pub(crate) fn limited(&self, mark: &str) -> Option<(Version, PathBuf)> {
        self.memory.as_ref().map(|(version, base)| (*version, base.join(format!("{PREFIX}{mark}-memory"))))
    }

    /// Removes the empty cgroups of keepers that were killed, and that no agent came back for.
    fn sweep(&self) {
        let bases = self.trees.iter().chain(self.memory.iter().map(|(_, base)| base));
        for entry in bases.flat_map(fs::read_dir).flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_a_keepers)
                && let Ok(folder) = File::open(entry.path())
                && folder.try_lock().is_ok()
            {
                // The kernel refuses if it holds a process.
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

fn is_a_keepers(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|mark| {
        let parts: Vec<_> = mark.trim_end_matches("-memory").split('-').collect();
        parts.len() == 3 && parts.iter().all(|part| u64::from_str_radix(part, 16).is_ok())
    })
}

/// A cgroup that is locked against other agents' sweeps, and removed when this is dropped.
pub(crate) struct Claim {
    pub path: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn new(path: PathBuf) -> io::Result<Self> {
        // A sweep can come between the making and the lock.
        for _ in 0..3 {
            fs::create_dir_all(&path)?;
            if let Ok(lock) = File::open(&path)
                && lock.lock().is_ok()
                && path.exists()
            {
                return Ok(Self { path, _lock: lock });
            }
        }
        Err(io::Error::other(format!("{} cannot be locked", path.display())))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // What stays is removed by the agent.
        let _ = fs::remove_dir(&self.path);
    }
}

/// This process's stay in a cgroup of its own.
pub(crate) struct Stay {
    origin: PathBuf,
    _claim: Claim,
}

impl Stay {
    pub fn enter(path: PathBuf) -> Option<Self> {
        let origin = own(Version::V2)?;
        let claim = Claim::new(path).ok()?;
        set(&claim.path, "cgroup.procs", 0).ok()?;
        Some(Self { origin, _claim: claim })
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        let _ = set(&self.origin, "cgroup.procs", 0);
    }
}

pub(crate) fn set(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all(value.to_string().as_bytes())
}

pub(crate) fn get(cgroup: &Path, file: &str) -> String {
    fs::read_to_string(cgroup.join(file)).unwrap_or_default()
}

/// The tightest limit on this process's memory.
pub fn memory_ceiling() -> Option<Size> {
    let (own, file) = match own(Version::V1) {
        Some(own) => (own, "memory.limit_in_bytes"),
        None => (own(Version::V2)?, "memory.max"),
    };
    own.ancestors().filter_map(|cgroup| get(cgroup, file).trim().parse().ok()).min().map(Size)
}

/// This process's cgroup: for version 1, that of the memory controller.
fn own(version: Version) -> Option<PathBuf> {
    locate(version, &fs::read_to_string("/proc/self/cgroup").ok()?, &mounts::all())
}

fn locate(version: Version, membership: &str, mounts: &[Mount]) -> Option<PathBuf> {
    let has_memory = |list: &str| list.split(',').any(|item| item == "memory");
    let path = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if version == Version::V1 { has_memory(controllers) } else { controllers.is_empty() }).then_some(path)
    })?;
    let mounts = mounts.iter().rev().filter(|mount| match version {
        Version::V1 => mount.kind == "cgroup" && has_memory(&mount.options),
        Version::V2 => mount.kind == "cgroup2",
    });
    mounts
        .filter_map(|mount| Some(mount.point.join(Path::new(path).strip_prefix(&mount.root).ok()?)))
        .find(|cgroup| cgroup.to_str().is_some_and(|text| !text.contains("/..")))
}

fn writable(cgroup: PathBuf) -> Result<PathBuf, String> {
    match access(&cgroup, Access::WRITE_OK).and_then(|()| access(cgroup.join("cgroup.procs"), Access::WRITE_OK)) {
        Ok(()) => Ok(cgroup),
        Err(_) => Err(format!("the agent may not write to the cgroup {}", cgroup.display())),
    }
}

fn unified_base() -> Result<PathBuf, String> {
    let own = own(Version::V2).ok_or_else(|| "no cgroup v2 is mounted".to_owned())?;
    writable(own.parent().filter(|_| own.ends_with(AGENT_LEAF)).unwrap_or(&own).to_owned())
}

fn lists_memory(cgroup: &Path, file: &str) -> bool {
    get(cgroup, file).split_whitespace().any(|controller| controller == "memory")
}

fn could_pass_memory_down(base: &Path) -> Result<(), String> {
    if !lists_memory(base, "cgroup.controllers") {
        return Err(format!("the cgroup {} has no memory controller", base.display()));
    }
    // Only the root has no type, and only it may both hold processes and pass a controller down.
    let is_root = !base.join("cgroup.type").exists();
    let is_ours = |pid: &str| {
        let is_parent = getppid().is_some_and(|parent| parent.is_init() && pid == "1");
        is_parent || fs::read_link(format!("/proc/{pid}/exe")).ok() == fs::read_link("/proc/self/exe").ok()
    };
    if is_root || get(base, "cgroup.procs").lines().all(is_ours) {
        return Ok(());
    }
    Err(format!("the agent would share the cgroup {} with other processes", base.display()))
}

fn pass_memory_down(base: PathBuf) -> Result<PathBuf, String> {
    if !lists_memory(&base, "cgroup.controllers") {
        return Err(format!("the cgroup {} has no memory controller", base.display()));
    }
    let enable = || set(&base, "cgroup.subtree_control", "+memory");
    if enable().is_ok() {
        return Ok(base);
    }
    // The agent's supervisor and a container's init are moved along with it. Nobody else is.
    let init = getppid().filter(|parent| parent.is_init()).map(|pid| pid.as_raw_pid().to_string());
    let program = |pid: &str| fs::metadata(format!("/proc/{pid}/exe")).map(|file| (file.dev(), file.ino()));
    let has_left = |pid: &str| program(pid).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let own = program("self").ok();
    let is_an_agent = |pid: &str| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        program(pid).is_ok_and(|it| Some(it) == own) && words.split(|byte| *byte == 0).any(|word| word == b"agent")
    };
    let this = std::process::id().to_string();
    let is_ours = |pid: &str| pid == this || init.as_deref() == Some(pid) || is_an_agent(pid);
    let members = get(&base, "cgroup.procs");
    // One of another pid namespace shows as 0.
    if members.lines().any(|pid| pid == "0" || !(is_ours(pid) || has_left(pid))) {
        return Err(format!("the agent shares the cgroup {} with other processes", base.display()));
    }
    let leaf = base.join(AGENT_LEAF);
    let shift = |pid| set(&leaf, "cgroup.procs", pid).or_else(|error| if has_left(pid) { Ok(()) } else { Err(error) });
    fs::create_dir_all(&leaf)
        .and_then(|()| members.lines().try_for_each(shift))
        .and_then(|()| enable())
        .map_err(|error| format!("the cgroup {} cannot pass its memory controller down: {error}", base.display()))?;
    Ok(base)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_host_has_a_cgroup_in_each_version() {
        let mounts = mounts::parse(
            b"1 0 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
              2 0 0:2 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n\
              3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw\n",
        );
        let membership = "4:memory:/docker/a/b\n1:cpu:/\n0::/muster.service\n";
        assert_eq!(locate(Version::V1, membership, &mounts), Some("/cg/memory/b".into()));
        assert_eq!(locate(Version::V2, membership, &mounts), Some("/cg/unified/muster.service".into()));
        assert_eq!(locate(Version::V1, "0::/\n", &mounts), None);
        assert_eq!(locate(Version::V2, "0::/../outside\n", &mounts), None);
    }

    #[test]
    fn a_sweep_leaves_other_cgroups_alone() {
        assert!(is_a_keepers("muster-09af-fe00-1c2") && is_a_keepers("muster-09af-fe00-1c2-memory"));
        assert!(!is_a_keepers("muster-agent.service") && !is_a_keepers(AGENT_LEAF));
    }
}
