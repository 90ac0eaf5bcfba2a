//! What a member is told, and whether it can reach the others with that.

use std::{collections::BTreeMap, fs, net::TcpListener};

use muster_testkit::{
    Cluster, Launch, Network, has_program, require, require_root_and, sorted_lines, text, wait_for_some,
};

use crate::{MUSTER, attempts, cluster_of};

/// What a task that ran `env` has printed. No name may be there twice.
fn variables(cluster: &Cluster, job: &str, index: u32, attempt: u32) -> BTreeMap<String, String> {
    let logs = cluster.muster(&["logs", job, "--task", &index.to_string(), "--attempt", &attempt.to_string()]);
    let mut variables = BTreeMap::new();
    for (name, value) in logs.success().text().lines().filter_map(|line| line.split_once('=')) {
        assert_eq!(variables.insert(name.to_owned(), value.to_owned()), None, "{name} is set twice");
    }
    variables
}

fn env(cluster: &Cluster, flags: &[&str]) -> String {
    let job = cluster.submit(&[flags, &["--", "env"]].concat());
    cluster.wait(&job).success();
    job
}

#[test]
fn a_member_is_told_its_seat_whatever_its_agent_has_inherited() {
    let cluster = Cluster::start(MUSTER, &[]);
    let of_a_user = Launch::flags(&["--label", "node=a", "--address", "127.0.0.7"]);
    cluster.agent_with("a", of_a_user.env("MASTER_ADDR", "own").env("PET_NPROC_PER_NODE", "9"));
    let of_a_member = Launch::flags(&["--label", "node=b"]).env("MUSTER_NODES", "9").env("MUSTER_GANG_SECRET", "old");
    cluster.agent_with("b", of_a_member.env("MASTER_ADDR", "old").env("PET_NNODES", "9"));

    let gang = env(&cluster, &["--nodes", "2"]);

    let members = [0, 1].map(|rank| variables(&cluster, &gang, rank, 1));
    let (port, secret) = (&members[0]["MASTER_PORT"], &members[0]["MUSTER_GANG_SECRET"]);
    for (rank, seen) in ["0", "1"].into_iter().zip(&members) {
        let expected = [
            (["MUSTER_NODES", "PET_NNODES"], "2"),
            (["MUSTER_NODE_RANK", "PET_NODE_RANK"], rank),
            (["MASTER_ADDR", "PET_MASTER_ADDR"], "127.0.0.7"),
            (["MASTER_PORT", "PET_MASTER_PORT"], port),
        ];
        for (names, value) in expected {
            assert_eq!(names.map(|name| &seen[name]), [value; 2], "{names:?}");
        }
        let rest = ["MUSTER_NODE_ADDRS", "PET_NPROC_PER_NODE", "MUSTER_GANG_SECRET"].map(|name| &seen[name]);
        assert_eq!(rest, ["127.0.0.7,127.0.0.1", "1", secret]);
    }
    assert!(secret.len() == 48 && secret.chars().all(|c| c.is_ascii_hexdigit()), "{secret}");

    let other = variables(&cluster, &env(&cluster, &["--nodes", "2", "--env", "PET_NPROC_PER_NODE=4"]), 1, 1);
    assert_eq!(other["PET_NPROC_PER_NODE"], "4");
    assert_ne!(&other["MUSTER_GANG_SECRET"], secret);

    let of_gangs = |node: &str| {
        let seen = variables(&cluster, &env(&cluster, &["--label", node]), 0, 1).into_keys();
        let starts = ["MASTER_", "PET_", "MUSTER_NODES", "MUSTER_NODE_", "MUSTER_GANG"];
        seen.filter(|name| starts.iter().any(|start| name.starts_with(start))).collect::<Vec<_>>()
    };
    assert_eq!([of_gangs("node=a").join(" "), of_gangs("node=b").join(" ")], ["MASTER_ADDR PET_NPROC_PER_NODE", ""]);
}

#[test]
fn a_job_is_told_which_of_its_variables_are_musters() {
    let cluster = Cluster::new(MUSTER);
    let with = |variable| cluster.muster(&["submit", "--dry-run", "--nodes", "2", "--env", variable, "--", "true"]);

    assert!(with("MUSTER_NODES=5").exits_with(2).errors().contains("Muster sets \"MUSTER_NODES\" itself"));
    assert!(with("MASTER_PORT=5").success().errors().contains("Muster sets MASTER_PORT in a gang"));
}

#[test]
fn a_port_that_is_taken_costs_a_gang_nothing() {
    let (cluster, agents) = cluster_of(&["a", "b"]);
    agents[0].freeze();
    let told = cluster.write("port", "");
    let script = format!("env; [ $MUSTER_ATTEMPT = 2 ] || {{ echo $MASTER_PORT > {told}; sleep 600; }}");
    let job = cluster.submit_script(&["--nodes", "2"], &script);
    let port: u16 = wait_for_some("the port", || fs::read_to_string(&told).ok()?.trim().parse().ok());
    let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();

    agents[0].thaw();

    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job), [["node_fault", "succeeded"], ["superseded", "succeeded"]]);
    assert!(text(&attempts(&cluster, &job, 1)[0]["reason"]).contains(&format!("MASTER_PORT, {port}")));
    cluster.assert_uncharged(&job);
    let [first, second] = [1, 2].map(|attempt| variables(&cluster, &job, 1, attempt).remove("MUSTER_GANG_SECRET"));
    assert_ne!(first, second);
}

/// Rank 0 prints where each of the others came from, and which address it was given for that rank.
const MEETING: &str = r#"
import os, socket, time
rank, addresses = int(os.environ["MUSTER_NODE_RANK"]), os.environ["MUSTER_NODE_ADDRS"].split(",")
leader = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    door = socket.create_server(leader)
    for _ in addresses[1:]:
        guest, (origin, _) = door.accept()
        print(origin, addresses[int(guest.recv(1))])
else:
    while (link := socket.socket()).connect_ex(leader):
        time.sleep(0.05)
    link.send(str(rank).encode())
"#;

#[test]
fn members_on_different_machines_reach_rank_0() {
    require_root_and!(Network::PROGRAMS);
    require!(has_program("python3"), "it needs `python3`");
    let (network, cluster) = Network::with_server(MUSTER, &[]);
    let machines = [(); 3].map(|()| network.machine());
    for (name, machine) in ["a", "b", "c"].into_iter().zip(&machines) {
        cluster.agent_with(name, machine.launch(&[]));
    }

    let run = cluster.muster(&["run", "--nodes", "3", "--", "python3", "-c", MEETING]).success();

    assert_eq!(sorted_lines(&run.text()), ["[rank 0] 10.0.0.3 10.0.0.3", "[rank 0] 10.0.0.4 10.0.0.4"]);
    assert_eq!(cluster.node("a").unwrap()["address"], "10.0.0.2");
}
