//! The cgroup that holds a task to its `memory`.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
};

use muster_model::Size;

use crate::cgroups::{Claim, Version, get, set};

pub struct Memory {
    version: Version,
    path: PathBuf,
    current: Option<Limited>,
}

struct Limited {
    limit: Size,
    entrance: File,
    _claim: Claim,
}

impl Memory {
    pub fn new(version: Version, path: PathBuf) -> Self {
        Self { version, path, current: None }
    }

    /// The file to which the task writes `0` to come under the limit.
    pub fn entrance(&mut self, limit: Size) -> io::Result<BorrowedFd<'_>> {
        // What an earlier task left in /dev/shm stays charged to the cgroup, and must not count against this one.
        let reusable = self.current.take().filter(|current| current.limit == limit && self.charged() <= limit.0 / 16);
        let limited = match reusable {
            Some(limited) => limited,
            None => self.create(limit)?,
        };
        Ok(self.current.insert(limited).entrance.as_fd())
    }

    fn create(&self, limit: Size) -> io::Result<Limited> {
        let claim = Claim::new(self.path.clone())?;
        // The files for swap are missing where the kernel does not account for it.
        let entrance = match self.version {
            Version::V1 => {
                let _ = set(&self.path, "memory.memsw.limit_in_bytes", -1);
                set(&self.path, "memory.limit_in_bytes", limit.0)?;
                let _ = set(&self.path, "memory.memsw.limit_in_bytes", limit.0);
                let _ = set(&self.path, "memory.swappiness", 0);
                // A parent that has turned the killer off would leave the task hanging at its limit.
                let _ = set(&self.path, "memory.oom_control", 0);
                // Unlike `cgroup.procs`, this takes no machine-wide lock.
                "tasks"
            }
            Version::V2 => {
                set(&self.path, "memory.max", limit.0)?;
                let _ = set(&self.path, "memory.swap.max", 0);
                "cgroup.procs"
            }
        };
        Ok(Limited { limit, entrance: File::options().write(true).open(self.path.join(entrance))?, _claim: claim })
    }

    fn charged(&self) -> u64 {
        self.number(if self.version == Version::V1 { "memory.usage_in_bytes" } else { "memory.current" })
    }

    /// Whether the limit killed a process of the task that has just ended.
    pub fn take_kill(&mut self) -> bool {
        let Some(limit) = self.current.as_ref().map(|current| current.limit) else { return false };
        let events = get(&self.path, if self.version == Version::V1 { "memory.oom_control" } else { "memory.events" });
        let happened =
            |event| events.lines().filter_map(|line| line.split_once(' ')).any(|it| it.0 == event && it.1 != "0");
        if !happened("oom_kill") {
            return false;
        }
        // A shortage of the whole machine counts as a kill too.
        let at_limit = match self.version {
            Version::V1 => self.number("memory.max_usage_in_bytes") >= limit.0 / 2,
            Version::V2 => happened("oom"),
        };
        // The next task gets a new cgroup, whose counters start from zero.
        self.current = None;
        at_limit
    }

    fn number(&self, file: &str) -> u64 {
        get(&self.path, file).trim().parse().unwrap_or(u64::MAX)
    }
}
