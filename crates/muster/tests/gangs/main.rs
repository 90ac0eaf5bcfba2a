//! Gangs, with real processes, and with the real PyTorch and Ray.

/// Skips the test unless it can make machines of namespaces.
macro_rules! require_machines {
    () => {
        muster_testkit::require!(muster_testkit::is_root(), "it needs root");
        for program in muster_testkit::Network::PROGRAMS {
            muster_testkit::require!(muster_testkit::has_program(program), "it needs `{program}`");
        }
    };
}

#[path = "../scaling/cloud.rs"]
#[expect(dead_code, reason = "the scaling stories use the rest")]
mod cloud;
mod faults;
mod frameworks;
mod members;
mod output;
mod scaling;
mod seating;

use std::sync::{Mutex, MutexGuard, PoisonError};

use muster_testkit::{Cluster, Daemon, Gate, Launch, Ledger, Network, Value, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// For a test that keeps the machine busy by itself. Ray has limits of 30 s on its own start that no setting lifts.
fn turn_to_be_heavy() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// With agents of one CPU each, which have joined in this order.
fn cluster_of(names: &[&str]) -> (Cluster, Vec<Daemon>) {
    let cluster = Cluster::start(MUSTER, &[]);
    let agents = names.iter().map(|name| cluster.agent(name, &["--cpus", "1"])).collect();
    (cluster, agents)
}

/// A server at the hub of a network that leads nowhere else.
fn networked(server_flags: &[&str]) -> (Network, Cluster) {
    let network = Network::enter();
    let cluster = Cluster::new(MUSTER).listening_on(Network::SERVER);
    cluster.start_server(Launch::flags(server_flags));
    (network, cluster)
}

/// In a pid namespace, all the node's processes die with its agent.
fn mortal(launch: Launch) -> Launch {
    launch.wrapper(&["unshare", "--pid", "--fork", "--mount-proc"])
}

/// A job whose tasks count their starts, and then run until they are let go.
struct Held {
    job: String,
    starts: Ledger,
    gate: Gate,
}

impl Held {
    fn submit(cluster: &Cluster, name: &str, flags: &[&str]) -> Self {
        let (starts, gate) = (cluster.ledger(name), cluster.gate(name));
        Self { job: cluster.submit_script(flags, &format!("{}; {}", starts.record(), gate.wait())), starts, gate }
    }

    #[track_caller]
    fn wait_for_starts(&self, count: usize) {
        wait_for(&format!("{count} starts of job {}", self.job), || self.starts.len() >= count);
    }

    #[track_caller]
    fn ends_undisturbed(&self, cluster: &Cluster, tasks: usize) {
        self.gate.open();
        cluster.wait(&self.job).success();
        self.starts.assert_once_each(tasks);
        assert_eq!(cluster.outcomes(&self.job), vec![["succeeded"]; tasks]);
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Of each member, its attempt with this number.
fn attempts(cluster: &Cluster, job: &str, number: usize) -> Vec<Value> {
    cluster.tasks(job).iter().map(|member| member["attempts"][number - 1].clone()).collect()
}

#[track_caller]
fn assert_uncharged(cluster: &Cluster, job: &str) {
    let members = cluster.tasks(job);
    let mut attempts = members.iter().flat_map(|member| member["attempts"].as_array().unwrap());
    assert!(attempts.all(|attempt| attempt["charged"] == false), "{members:#?}");
}

#[track_caller]
fn wait_for_words(cluster: &Cluster, command: &[&str], words: &str) {
    wait_for(&format!("{command:?} to say {words:?}"), || cluster.muster(command).text().contains(words));
}

/// Until the server holds a checkpoint of rank 0.
#[track_caller]
fn wait_for_checkpoint(cluster: &Cluster, job: &str) {
    wait_for("a checkpoint", || !cluster.tasks(job)[0]["checkpoint"].is_null());
}

/// Restarts each, and waits until the server has welcomed it.
#[track_caller]
fn restart(agents: &[Daemon]) {
    agents.iter().for_each(Daemon::restart);
    for agent in agents {
        wait_for(&format!("{} to be back", agent.name()), || {
            agent.log().rsplit("[test: start]").next().is_some_and(|log| log.contains("attempts held: 1"))
        });
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
