//! Shows a running container a volume that the host has mounted again.
//!
//! Propagation alone would do that only if the container were given the folder above the volume, with all else that is in
//! it. So the new mount is copied into the container's namespace, over the old one. That needs root, and Linux 5.12.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::{fd::AsFd, unix::ffi::OsStringExt},
    path::{Path, PathBuf},
    process::Stdio,
    thread,
    time::Duration,
};

use muster_model::Volume;
use rustix::process::geteuid;

use super::{GRAFT_FLAG, Plan, helper_command, relay};
use crate::{
    mounts::{self, Mount},
    processes::Process,
    sys::Kernel,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A file system can be mounted a while before it is ready.
const TRIES: u32 = 30;

#[derive(Clone)]
pub struct Remounts(Vec<Followed>);

#[derive(Clone)]
struct Followed {
    volume: Volume,
    source: PathBuf,
    /// The mounts on the way to it, when they were last looked at.
    seen: Vec<Mount>,
    tries_left: u32,
}

fn on_the_way(source: &Path, all: &[Mount]) -> Vec<Mount> {
    // A change of options makes no new mount.
    let plain = |mount: &Mount| Mount { options: String::new(), propagates: false, ..mount.clone() };
    all.iter().filter(|mount| source.starts_with(&mount.point)).map(plain).collect()
}

impl Remounts {
    /// For just before the container's start. `sources` are the real paths of the volumes.
    pub fn new(plan: &Plan, sources: Vec<PathBuf>) -> Self {
        let all = mounts::all();
        let follow = |(volume, source): (&Volume, PathBuf)| Followed {
            volume: volume.clone(),
            seen: on_the_way(&source, &all),
            source,
            tries_left: 0,
        };
        Self(plan.volumes.iter().zip(sources).map(follow).collect())
    }

    /// A volume that is not on the mount that it was on at first. An automounter's come and go by design.
    pub fn replaced(&self) -> Option<&str> {
        let all = mounts::all();
        let is_replaced = |it: &&Followed| {
            !all.is_empty()
                && it.seen.iter().all(|mount| mount.kind != "autofs")
                && on_the_way(&it.source, &all) != it.seen
        };
        self.0.iter().find(is_replaced).map(|it| it.volume.host.as_str())
    }

    /// Without a thread, the container only keeps the mounts that it has.
    pub fn follow(mut self, init: Process) {
        if geteuid().is_root() && !self.0.is_empty() {
            let _ = thread::Builder::new().spawn(move || {
                while init.is_alive() {
                    self.look(init);
                    thread::sleep(LOOK_INTERVAL);
                }
            });
        }
    }

    /// An unmount alone is not followed: the task must not take the empty folder beneath for its data.
    fn look(&mut self, init: Process) {
        let all = mounts::all();
        if all.is_empty() {
            return;
        }
        let mut covered: Vec<&str> = Vec::new();
        for Followed { volume, source, seen, tries_left } in &mut self.0 {
            let now = on_the_way(source, &all);
            let is_covered = covered.iter().any(|outer| Path::new(&volume.container).starts_with(outer));
            if is_covered || now.iter().any(|mount| !seen.contains(mount)) {
                *tries_left = TRIES;
            } else if now != *seen {
                *tries_left = 0;
            }
            *seen = now;
            if *tries_left == 0 {
                continue;
            }
            *tries_left -= 1;
            match graft(init, source, volume) {
                Ok(()) => {
                    *tries_left = 0;
                    covered.push(&volume.container);
                }
                Err(error) if *tries_left == 0 => {
                    relay::remark(&format!(
                        "{:?} was mounted again, but this task cannot see it: {error}",
                        volume.host
                    ));
                }
                Err(_) => {}
            }
        }
    }
}

/// Only a process with one thread can enter a mount namespace.
fn graft(init: Process, source: &Path, volume: &Volume) -> io::Result<()> {
    let namespace = File::open(format!("/proc/{}/ns/mnt", init.pid))?;
    // Checked after the opening, so that the namespace is not that of a stranger with the same pid.
    if !init.is_alive() {
        return Ok(());
    }
    let mut command = helper_command(GRAFT_FLAG);
    command.arg(source).arg(&volume.container).arg(if volume.read_only { "ro" } else { "rw" });
    let outcome = command.stdin(namespace).stdout(Stdio::null()).output()?;
    let cause = || io::Error::other(String::from_utf8_lossy(&outcome.stderr).trim().to_owned());
    outcome.status.success().then_some(()).ok_or_else(cause)
}

/// `muster keeper --remount SOURCE TARGET ro|rw`, with the container's namespace as standard input.
pub fn graft_main() -> io::Result<()> {
    let kernel = Kernel::take_over()?;
    let arguments = std::env::args_os().skip(3).map(|argument| CString::new(argument.into_vec()));
    let [source, target, mode] = &arguments.collect::<Result<Vec<_>, _>>()?[..] else {
        return Err(io::Error::other("`muster keeper` is for the agent to start; run `muster agent`"));
    };
    kernel.graft(source, io::stdin().as_fd(), target, mode.as_c_str() != c"rw")
}
