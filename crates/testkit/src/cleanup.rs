//! Finding and ending all that a cluster has caused, and nothing else.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{PATIENCE, Signal, process, wait::poll};

const CGROUP_PREFIX: &str = "muster-";
/// As deep as a local cluster's slots lie.
const SLOTS_DEPTH: usize = 8;

/// The living processes with `marker` in their environment, and their descendants, which may have cleared theirs.
pub fn marked(marker: &str) -> Vec<u32> {
    let living = process::all().into_iter().filter(|pid| process::is_alive(*pid));
    let (mut ours, mut others): (Vec<_>, Vec<_>) =
        living.partition(|pid| process::environment(*pid).iter().any(|variable| variable == marker));
    loop {
        let is_child = |pid: &mut u32| process::parent(*pid).is_some_and(|parent| ours.contains(&parent));
        let children: Vec<_> = others.extract_if(.., is_child).collect();
        if children.is_empty() {
            return ours;
        }
        ours.extend(children);
    }
}

/// Until `find` finds none. False if some would not end.
pub fn kill_all(mut find: impl FnMut() -> Vec<u32>) -> bool {
    // A process shows no environment while it is in `exec`, so one empty look is not enough.
    let mut empty_looks = 0;
    let ended = poll(PATIENCE, || {
        let pids = find();
        for pid in &pids {
            process::signal(*pid, Signal::KILL);
        }
        empty_looks = if pids.is_empty() { empty_looks + 1 } else { 0 };
        (empty_looks == 3).then_some(())
    });
    ended.is_some()
}

/// Gives the processes that would not end.
pub fn end_all(marker: &str, root: &Path) -> Vec<u32> {
    let mut cgroups = BTreeSet::new();
    let have_ended = kill_all(|| {
        let pids = marked(marker);
        cgroups.extend(pids.iter().flat_map(|pid| cgroup_names(*pid)));
        pids
    });
    if !have_ended {
        return marked(marker);
    }
    add_slot_cgroups(root, SLOTS_DEPTH, &mut cgroups);
    // The test itself may be a task of another Muster.
    remove_cgroups(&(&cgroups - &cgroup_names(std::process::id()).into_iter().collect()));
    Vec::new()
}

/// The controllers and the path of each cgroup that the process is in.
fn memberships(pid: u32) -> Vec<(String, String)> {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let fields = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    fields.map(|(controllers, path)| (controllers.to_owned(), path.to_owned())).collect()
}

fn cgroup_names(pid: u32) -> Vec<String> {
    let names = memberships(pid).into_iter().filter_map(|(_, path)| Some(path.rsplit('/').next()?.to_owned()));
    names.filter(|name| name.starts_with(CGROUP_PREFIX)).collect()
}

/// A keeper that was killed is in no cgroup, but its cgroups are named after its folder.
fn add_slot_cgroups(folder: &Path, depth: usize, names: &mut BTreeSet<String>) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        if folder.ends_with("slots") {
            let slot = entry.file_name().to_string_lossy().trim_start_matches('.').to_owned();
            names.extend(entry.metadata().map(|it| format!("{CGROUP_PREFIX}{slot}-{:x}-{:x}", it.dev(), it.ino())));
        } else if depth > 0 {
            add_slot_cgroups(&entry.path(), depth - 1, names);
        }
    }
}

/// The folders of this process's cgroups, in version 2 and for memory. Its agents make theirs beneath them.
pub fn own_cgroups() -> Vec<PathBuf> {
    let places = |(controllers, path): (String, String)| {
        let mounts: &[&str] = match controllers.as_str() {
            "" => &["/sys/fs/cgroup", "/sys/fs/cgroup/unified"],
            "memory" => &["/sys/fs/cgroup/memory"],
            _ => &[],
        };
        // In a container, the mount may begin at the process's own cgroup.
        let below = mounts.iter().map(|mount| PathBuf::from(format!("{mount}{path}")));
        below.chain(mounts.iter().map(PathBuf::from)).find(|folder| folder.join("cgroup.procs").exists())
    };
    memberships(std::process::id()).into_iter().filter_map(places).collect()
}

fn remove_cgroups(names: &BTreeSet<String>) {
    for base in own_cgroups() {
        let cgroups = names.iter().flat_map(|name| [base.join(name), base.join(format!("{name}-memory"))]);
        for cgroup in cgroups.filter(|cgroup| cgroup.exists()) {
            poll(Duration::from_secs(5), || {
                let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
                for pid in members.lines().filter_map(|pid| pid.parse().ok()) {
                    process::signal(pid, Signal::KILL);
                }
                (fs::remove_dir(&cgroup).is_ok() || !cgroup.exists()).then_some(())
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::{Cluster, process, wait_for_some};

    #[test]
    fn a_cluster_ends_its_own_processes_and_no_others() {
        let [first, second] = [(); 2].map(|()| Cluster::new("muster"));
        let script = "setsid sh -c 'env -i sleep 600 & echo $! > pid; wait' &";
        let [ours, theirs] = [&first, &second].map(|cluster| {
            cluster.spawn(cluster.program("sh").args(["-c", script])).finish().success();
            wait_for_some("the daemon", || fs::read_to_string(cluster.work().join("pid")).ok()?.trim().parse().ok())
        });
        let root = first.root().to_owned();

        drop(first);

        assert_eq!([process::is_alive(ours), root.exists(), process::is_alive(theirs)], [false, false, true]);
    }
}
