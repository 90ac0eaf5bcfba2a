//! What `/proc` says of a process.

use std::{fs, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

pub fn all() -> Vec<u32> {
    let entries = fs::read_dir("/proc").expect("/proc is mounted").flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// One line of `/proc/PID/status`.
fn status(pid: u32, key: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
}

/// A zombie is not alive: in a container nobody may be there to reap it.
pub fn is_alive(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn is_frozen(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| state.starts_with('T'))
}

pub fn parent(pid: u32) -> Option<u32> {
    status(pid, "PPid")?.parse().ok()
}

pub fn children(pid: u32) -> Vec<u32> {
    all().into_iter().filter(|other| parent(*other) == Some(pid)).collect()
}

fn status_bytes(pid: u32, key: &str) -> Option<u64> {
    Some(status(pid, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    status_bytes(pid, "VmRSS")
}

pub fn peak_resident_bytes(pid: u32) -> Option<u64> {
    status_bytes(pid, "VmHWM")
}

/// What it does not share with other processes, as it does the pages of its program.
pub fn own_resident_bytes(pid: u32) -> Option<u64> {
    status_bytes(pid, "RssAnon")
}

/// Of all its threads, without its children.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| Some(TICK * ticks.parse().ok()?)).sum()
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

fn strings(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub fn arguments(pid: u32) -> Vec<String> {
    strings(pid, "cmdline")
}

/// Each as `NAME=VALUE`.
pub fn environment(pid: u32) -> Vec<String> {
    strings(pid, "environ")
}

/// False if the process is gone.
pub fn signal(pid: u32, signal: Signal) -> bool {
    i32::try_from(pid).ok().and_then(Pid::from_raw).is_some_and(|pid| kill_process(pid, signal).is_ok())
}
