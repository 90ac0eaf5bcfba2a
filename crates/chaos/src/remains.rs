//! What the cluster holds when it is idle, before the job and after it.

use std::{
    collections::BTreeSet,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use muster_testkit::{Cluster, Daemon, entries, own_cgroups, process};

use crate::Node;

/// Longer than the server keeps a connection whose other end is gone without a word.
const SETTLING_DEADLINE: Duration = Duration::from_secs(150);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const MIB: u64 = 1 << 20;

struct Figure {
    what: &'static str,
    value: u64,
    /// For what is opened or cached at its first use, and then kept.
    may_grow_by: u64,
}

pub struct Remains<'a> {
    cluster: &'a Cluster,
    nodes: &'a [Node],
    /// Other clusters may share the machine. Our cgroups are known by the slots that they are named after.
    slots: BTreeSet<String>,
    before: Vec<Figure>,
}

impl<'a> Remains<'a> {
    pub fn before(cluster: &'a Cluster, nodes: &'a [Node]) -> Self {
        let mut remains = Self { cluster, nodes, slots: BTreeSet::new(), before: Vec::new() };
        remains.before = remains.measure();
        remains
    }

    pub fn note_slots(&mut self) {
        let homes = self.nodes.iter().flat_map(|node| entries(node.agent.data_dir()));
        self.slots.extend(homes.flat_map(|home| entries(&home.join("slots"))).map(|slot| name(&slot)));
    }

    fn cgroups(&self) -> u64 {
        let is_ours = |name: &String| name.split('-').nth(1).is_some_and(|slot| self.slots.contains(slot));
        own_cgroups().iter().flat_map(|base| entries(base)).map(|path| name(&path)).filter(is_ours).count() as u64
    }

    fn measure(&self) -> Vec<Figure> {
        let server = self.cluster.server();
        let agents = || self.nodes.iter().map(|node| &node.agent);
        let most = |of: fn(&Daemon) -> u64| agents().map(of).max().unwrap_or(0);
        let figure = |what, value, may_grow_by| Figure { what, value, may_grow_by };
        vec![
            figure("processes", self.cluster.processes().len() as u64, 0),
            figure("children of agents, zombies too", agents().map(children).sum(), 0),
            figure("cgroups", self.cgroups(), 0),
            figure("server: descriptors", descriptors(&server), 12),
            figure("server: files and folders", files(&server), 4),
            figure("server: resident MiB", resident_mib(&server), 64),
            figure("any agent: descriptors", most(descriptors), 2),
            figure("any agent: files and folders", most(files), 2),
            figure("any agent: resident MiB", most(resident_mib), 24),
        ]
    }

    /// Idle keepers and connections leave by timers, which this waits for.
    pub fn check(&self) {
        let began = Instant::now();
        let (after, piles) = loop {
            let after = self.measure();
            let grown = self.before.iter().zip(&after).filter(|(old, new)| new.value > old.value + old.may_grow_by);
            let piles: Vec<_> = grown.map(|(figure, _)| figure.what).collect();
            if piles.is_empty() || began.elapsed() > SETTLING_DEADLINE {
                break (after, piles);
            }
            thread::sleep(LOOK_INTERVAL);
        };
        println!("{} keepers were seen; after {:.0?} of rest:\n", self.slots.len(), began.elapsed());
        println!("| What | Before | After | Limit |\n| --- | --- | --- | --- |");
        for (old, new) in self.before.iter().zip(after) {
            println!("| {} | {} | {} | {} |", old.what, old.value, new.value, old.value + old.may_grow_by);
        }
        assert!(piles.is_empty(), "these have piled up: {piles:?}");
    }
}

fn children(daemon: &Daemon) -> u64 {
    process::children(daemon.pid()).len() as u64
}

fn descriptors(daemon: &Daemon) -> u64 {
    process::descriptors(daemon.pid()) as u64
}

fn resident_mib(daemon: &Daemon) -> u64 {
    process::resident_bytes(daemon.pid()).expect("a living process has memory").div_ceil(MIB)
}

fn files(daemon: &Daemon) -> u64 {
    entries_below(daemon.data_dir())
}

fn entries_below(folder: &Path) -> u64 {
    entries(folder).iter().map(|entry| 1 + entries_below(entry)).sum()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
