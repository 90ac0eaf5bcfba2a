//! A job on a real cluster whose parts are killed, frozen and cut off at random. `docs/testing.md` gives the method.

mod faults;
mod job;
mod probes;
mod remains;

use std::{
    env,
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use clap::{Parser, value_parser};
use muster_testkit::{Cluster, Daemon, Machine, Network, has_program, is_root};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{faults::Storm, job::Job, remains::Remains};

const SLOTS: &str = "4";
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Runs a job while the server and the agents are killed, frozen and cut off, and checks that it cost nothing.
#[derive(Parser)]
struct Arguments {
    /// The binary to run [default: the one beside this program]
    #[arg(long)]
    muster: Option<PathBuf>,
    /// Decides each part's faults, their lengths and the pauses between them [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=200))]
    agents: u32,
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    tasks: u32,
    /// The server's `--lost-after`; every fault is shorter
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(2..=60))]
    lost_after: u64,
    /// Fail if the tasks have not all started by then
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    limit: u64,
}

struct Node {
    agent: Daemon,
    machine: Machine,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let beside = || env::current_exe().expect("this program has a path").with_file_name("muster");
    let muster = arguments.muster.clone().unwrap_or_else(beside);
    if !muster.is_file() {
        eprintln!("{muster:?} is not a file; build `muster`, or name it with --muster");
        return ExitCode::from(2);
    }
    if !is_root() || !Network::PROGRAMS.into_iter().all(has_program) {
        eprintln!("the chaos run cuts a network of its own, so it needs root and {}", Network::PROGRAMS.join(", "));
        return ExitCode::from(2);
    }
    run(muster, &arguments);
    ExitCode::SUCCESS
}

/// A broken promise is a panic, which prints the cluster's logs and ends its processes.
fn run(muster: PathBuf, arguments: &Arguments) {
    let &Arguments { agents, tasks, lost_after, limit, .. } = arguments;
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("--seed {seed} --agents {agents} --tasks {tasks} --lost-after {lost_after}");
    // Keepers have sessions of their own, so only the cluster's clean-up ends them.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone()).expect("a signal can be handled");
    }

    let (network, cluster) = Network::with_server(muster, &["--lost-after", &format!("{lost_after}s")]);
    let nodes: Vec<_> = (0..agents).map(|number| join(&cluster, &network, &format!("node{number}"))).collect();
    let mut remains = Remains::before(&cluster, &nodes);

    let began = Instant::now();
    let job = Job::submit(&cluster, tasks);
    let storm = Storm::new(&cluster, &nodes, Duration::from_secs(lost_after));
    storm.rage(seed, || {
        thread::sleep(LOOK_INTERVAL);
        remains.note_slots();
        let started = job.started();
        assert!(!interrupted.load(Ordering::Relaxed), "interrupted");
        assert!(began.elapsed().as_secs() < limit, "only {started} of {tasks} tasks have started after {limit} s");
        f64::from(started) / f64::from(tasks)
    });
    job.finish();
    println!("the job took {:.0} s, under these faults:\n\n{storm}", began.elapsed().as_secs_f64());

    job.check();
    storm.check();
    remains.check();
}

fn join(cluster: &Cluster, network: &Network, name: &str) -> Node {
    let machine = network.machine();
    let agent = cluster.agent_with(name, machine.launch(&["--cpus", SLOTS, "--label", &format!("node={name}")]));
    Node { agent, machine }
}
