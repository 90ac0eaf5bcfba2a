//! Who is struck, how, and for how long.
//!
//! The server and each node have a thread of their own, so their faults overlap freely. Two faults in a row could add
//! up to more than `lost_after`, so a node must run a probe task, which proves contact, before it is struck again.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Mutex, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use fastrand::Rng;
use muster_testkit::{Cluster, Daemon, Direction};

use crate::{Node, probes::Probes};

/// Of `lost_after`. The rest is for the time that a busy machine takes to end a fault.
const LONGEST_FAULT: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    ServerKilled,
    ServerFrozen,
    ServerCutOff,
    AgentKilled,
    AgentFrozen,
    AgentCutOff,
}

use Fault::*;

/// Few cuts, since each holds up every other fault.
const SERVER_FAULTS: [Fault; 6] = [ServerKilled, ServerKilled, ServerKilled, ServerFrozen, ServerFrozen, ServerCutOff];
const AGENT_FAULTS: [Fault; 3] = [AgentKilled, AgentFrozen, AgentCutOff];

pub struct Storm<'a> {
    cluster: &'a Cluster,
    nodes: &'a [Node],
    lost_after: Duration,
    probes: Probes<'a>,
    /// A cut of the server silences every node, so it shares its time with no fault of theirs.
    cables: RwLock<()>,
    struck: Mutex<BTreeMap<Fault, Vec<Duration>>>,
    /// From then on the server is not killed, which would hide what piles up in it.
    is_late: AtomicBool,
    is_over: AtomicBool,
}

/// Ends the storm also when a thread panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<'a> Storm<'a> {
    pub fn new(cluster: &'a Cluster, nodes: &'a [Node], lost_after: Duration) -> Self {
        let (cables, struck, is_late, is_over) = Default::default();
        Self { cluster, nodes, lost_after, probes: Probes::new(cluster), cables, struck, is_late, is_over }
    }

    /// Until `progress` gives 1 and every kind of fault has struck. All is healed when it returns.
    pub fn rage(&self, seed: u64, mut progress: impl FnMut() -> f64) {
        let mut seeds = Rng::with_seed(seed);
        thread::scope(|scope| {
            let _ending = Ending(&self.is_over);
            let random = seeds.fork();
            scope.spawn(move || self.haunt(random, &SERVER_FAULTS, self.nodes));
            for (number, node) in self.nodes.chunks(1).enumerate() {
                // The second agent is never killed, so that what piles up in one shows.
                let faults = &AGENT_FAULTS[usize::from(number == 1)..];
                let random = seeds.fork();
                scope.spawn(move || self.haunt(random, faults, node));
            }
            while !self.is_over.load(Ordering::Relaxed) {
                let progress = progress();
                let struck = self.struck.lock().unwrap();
                self.is_late.store(progress > 0.75 && struck.contains_key(&ServerKilled), Ordering::Relaxed);
                if progress >= 1.0 && struck.len() > AgentCutOff as usize {
                    break;
                }
            }
        });
    }

    /// Deals the faults like cards, so that even a short run meets them all.
    fn haunt(&self, mut random: Rng, faults: &[Fault], nodes: &[Node]) {
        let _ending = Ending(&self.is_over);
        let mut deck = faults.to_vec();
        loop {
            random.shuffle(&mut deck);
            for &fault in &deck {
                thread::sleep(self.lost_after.mul_f64(random.f64() / 2.0));
                // Squared, since what goes wrong mostly does so as a fault begins or ends.
                let length = self.lost_after.mul_f64(LONGEST_FAULT * random.f64().powi(2));
                let direction = [Direction::ToServer, Direction::ToAgent, Direction::Both][random.usize(..3)];
                if self.is_over.load(Ordering::Relaxed) {
                    return;
                }
                if fault != ServerKilled || !self.is_late.load(Ordering::Relaxed) {
                    self.strike(fault, nodes, length, direction);
                    self.struck.lock().unwrap().entry(fault).or_default().push(length);
                }
            }
        }
    }

    fn strike(&self, fault: Fault, nodes: &[Node], length: Duration, direction: Direction) {
        match fault {
            ServerKilled => {
                kill(&self.cluster.server(), length);
                self.cluster.wait_for_server();
            }
            ServerFrozen => freeze(&self.cluster.server(), length),
            ServerCutOff => {
                let _alone = self.cables.write();
                self.silence(nodes, |node| cut(node, direction, length));
            }
            AgentKilled | AgentFrozen | AgentCutOff => {
                let _shared = self.cables.read();
                self.silence(nodes, |node| match fault {
                    AgentKilled => kill(&node.agent, length),
                    AgentFrozen => freeze(&node.agent, length),
                    _ => cut(node, direction, length),
                });
            }
        }
    }

    /// Returns when the server has heard from each node again.
    fn silence(&self, nodes: &[Node], fault: impl Fn(&Node) + Sync) {
        let strike_and_probe = |node: &Node| {
            fault(node);
            self.probes.run_on(node.agent.name());
        };
        thread::scope(|scope| nodes.iter().for_each(|node| drop(scope.spawn(|| strike_and_probe(node)))));
    }

    pub fn check(&self) {
        let probes = self.probes.check();
        let mut unreachable = 0;
        for name in self.nodes.iter().map(|node| node.agent.name()) {
            let events = self.cluster.json(&["events", "--node", name, "--last", "1000"]);
            let count = |kind: &str| events.as_array().into_iter().flatten().filter(|it| it["kind"] == kind).count();
            assert_eq!(count("node_lost"), 0, "{name} was taken for lost: {events:#}");
            unreachable += count("node_unreachable");
        }
        println!("{probes} probe jobs ran once each; a node was unreachable {unreachable} times, and never lost");
    }
}

fn kill(daemon: &Daemon, length: Duration) {
    daemon.kill();
    thread::sleep(length);
    daemon.start();
}

fn freeze(daemon: &Daemon, length: Duration) {
    daemon.freeze();
    thread::sleep(length);
    daemon.thaw();
}

fn cut(node: &Node, direction: Direction, length: Duration) {
    node.machine.cut(direction);
    thread::sleep(length);
    node.machine.heal();
}

impl fmt::Display for Storm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Fault | Times | In all | Longest |\n| --- | --- | --- | --- |")?;
        for (fault, lengths) in &*self.struck.lock().unwrap() {
            let (all, longest) = (lengths.iter().sum::<Duration>(), lengths.iter().max().copied().unwrap_or_default());
            writeln!(f, "| {fault:?} | {} | {all:.1?} | {longest:.1?} |", lengths.len())?;
        }
        Ok(())
    }
}
