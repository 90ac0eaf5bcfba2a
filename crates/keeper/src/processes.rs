//! The machine's processes, as `/proc` shows them.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::process::CommandExt,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, getpid, kill_process, kill_process_group, pidfd_open, pidfd_send_signal},
};
use serde::{Deserialize, Serialize};

/// A pid is used again, but within one boot never with the same start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// Clock ticks since the boot.
    pub start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub process: Process,
    pub parent: i32,
    pub session: i32,
    pub zombie: bool,
}

/// Changes when every process of the machine or container has died, and never with the wall clock.
pub fn boot() -> String {
    let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let first = Process::with_pid(1).map_or(0, |process| process.start);
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {first} {}", kernel.trim(), namespace.display())
}

/// `muster ROLE` of this very build, even if its file has been replaced since.
pub fn this_build(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("muster").arg(role);
    command
}

impl Process {
    pub fn with_pid(pid: i32) -> Option<Self> {
        Entry::read(pid).map(|entry| entry.process)
    }

    /// `getsid` has no answer for a session that began outside this pid namespace.
    pub fn leads_a_session(pid: i32) -> bool {
        Entry::read(pid).is_some_and(|entry| entry.session == pid)
    }

    pub fn is_alive(self) -> bool {
        Entry::read(self.pid).is_some_and(|entry| entry.process == self && !entry.zombie)
    }

    /// Does nothing to a stranger that has the pid by now.
    pub fn signal(self, signal: Signal) {
        let Some(pid) = Pid::from_raw(self.pid) else { return };
        // The handle is taken first, so the process that is checked is the one that is signalled.
        let handle = pidfd_open(pid, PidfdFlags::empty());
        if Self::with_pid(self.pid) != Some(self) {
            return;
        }
        // It may have ended meanwhile, or be another user's. Callers look again to see what is left.
        let _ = match handle {
            Ok(handle) => pidfd_send_signal(handle, signal),
            Err(Errno::SRCH) => Ok(()),
            Err(_) => kill_process(pid, signal),
        };
    }

    /// Kills the process group that it leads, if it still lives.
    pub fn kill_group(self) -> bool {
        let leader = Pid::from_raw(self.pid.max(0)).filter(|pid| !pid.is_init() && self.is_alive());
        leader.is_some_and(|pid| kill_process_group(pid, Signal::KILL).is_ok())
    }

    pub(crate) fn has_variable(self, assignment: &[u8]) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == assignment)
    }
}

impl Entry {
    fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &[u8]) -> Option<Self> {
        let fields = fields_of(stat)?;
        Some(Self {
            process: Process { pid, start: fields.get(19)?.parse().ok()? },
            parent: fields[1].parse().ok()?,
            session: fields[3].parse().ok()?,
            zombie: matches!(fields[0], "Z" | "X"),
        })
    }
}

/// Every process but this one. Empty if `/proc` is another pid namespace's, whose numbers mean other processes here.
pub(crate) fn others() -> Vec<Entry> {
    let own = getpid().as_raw_pid();
    if !fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own.to_string().as_str()) {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| pid != own).filter_map(Entry::read).collect()
}

/// Whether this process's group is not the one that its terminal serves. A group that began outside this pid namespace
/// has the number 0, which `getpgrp` cannot give.
pub fn is_in_background() -> bool {
    let stat = fs::read("/proc/self/stat").unwrap_or_default();
    fields_of(&stat).is_some_and(|fields| fields.get(5).is_some_and(|served| *served != "-1" && *served != fields[2]))
}

/// From the state on. The name before it is the process's own choice, and can hold any byte.
pub(crate) fn fields_of(stat: &[u8]) -> Option<Vec<&str>> {
    let name_end = stat.iter().rposition(|&byte| byte == b')')?;
    Some(str::from_utf8(&stat[name_end + 1..]).ok()?.split_ascii_whitespace().collect())
}

/// One pass, which misses those that are born meanwhile.
pub fn kill_descendants() {
    let own = getpid().as_raw_pid();
    family(&others(), |entry| entry.parent == own).iter().for_each(|entry| entry.process.signal(Signal::KILL));
}

/// Kills a child of this process with its descendants, but for those that have left for a session of their own.
pub fn kill_with_helpers(child: i32) {
    let family = family(&others(), |entry| entry.process.pid == child);
    let Some(session) = family.first().map(|entry| entry.session) else { return };
    family.iter().filter(|entry| entry.session == session).for_each(|entry| entry.process.signal(Signal::KILL));
}

/// The living processes that have this `NAME=VALUE`, and their descendants, which may have cleared theirs.
pub fn marked(variable: &[u8]) -> Vec<Process> {
    let family = family(&others(), |entry| entry.process.has_variable(variable));
    family.iter().filter(|entry| !entry.zombie).map(|entry| entry.process).collect()
}

/// One that outlasts `patience` is stuck in the kernel, or is another user's.
pub fn kill_marked(variable: &[u8], patience: Duration) {
    let give_up_at = Instant::now() + patience;
    // All are stopped before any is killed, because a parent's death cuts the only trail to some children.
    let (mut stopped, mut seen) = (Vec::new(), HashSet::new());
    while Instant::now() < give_up_at {
        let found: Vec<_> = marked(variable).into_iter().filter(|&process| seen.insert(process)).collect();
        if found.is_empty() {
            break;
        }
        found.iter().for_each(|process| process.signal(Signal::STOP));
        stopped.extend(found);
    }
    stopped.iter().rev().for_each(|process| process.signal(Signal::KILL));
    while Instant::now() < give_up_at && stopped.iter().any(|process| process.is_alive()) {
        thread::sleep(Duration::from_millis(10));
    }
}

/// The entries that `is_root` picks, and their descendants. A parent comes before those that are found through it.
pub(crate) fn family(entries: &[Entry], is_root: impl Fn(&Entry) -> bool) -> Vec<Entry> {
    let mut children: HashMap<i32, Vec<Entry>> = HashMap::new();
    for entry in entries {
        children.entry(entry.parent).or_default().push(*entry);
    }
    let mut family: Vec<_> = entries.iter().copied().filter(is_root).collect();
    let mut known: HashSet<_> = family.iter().map(|entry| entry.process).collect();
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|entry| entry.process) {
        let children = children.remove(&parent.pid).into_iter().flatten();
        family.extend(children.filter(|child| child.process.start >= parent.start && known.insert(child.process)));
        next += 1;
    }
    family
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = b"9 (a) Z 1 \xff) S 4 9 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 777 0 0";
        let expected = Entry { process: Process { pid: 9, start: 777 }, parent: 4, session: 6, zombie: false };
        assert_eq!(Entry::parse(9, stat), Some(expected));
    }

    #[test]
    fn a_stranger_with_the_same_pid_is_not_signalled() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let process = Process::with_pid(child.id() as i32).unwrap();

        Process { start: process.start - 1, ..process }.signal(Signal::KILL);
        process.signal(Signal::TERM);

        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
