//! From no machine to several and back, with the server's autoscaler.

use std::{collections::BTreeSet, fs};

use muster_testkit::{Cluster, Finished, Value, json, process, wait_for};

use crate::{EXAMPLE, MUSTER, images::Images, rig::assert_says, sshd::Sshd};

fn apply(cluster: &Cluster, provider: Value, max: usize) -> Finished {
    let pool = json!({"name": "p", "provider": provider, "node": {"cpus": 1}, "max": max, "idle_timeout": "1s"});
    cluster.apply_pool(pool).success()
}

/// The server is killed while the tasks run. Gives the shapes that the nodes had.
fn grow_and_shrink(cluster: &Cluster, pool: &str, nodes: usize, tasks: usize) -> BTreeSet<String> {
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; {}", ledger.record(), gate.wait());
    let job = cluster.submit_script(&["--pool", pool, "--array", &format!("0-{}", tasks - 1)], &script);
    wait_for("every task to start", || ledger.len() == tasks);
    cluster.restart_server();
    let shape = |node: &str| cluster.json(&["node", "show", node])["shape"].as_str().unwrap().to_owned();
    let shapes = ledger.starts().iter().map(|start| shape(&start.node)).collect();
    gate.open();
    cluster.wait(&job).success();
    ledger.assert_once_each(tasks);
    assert_eq!(BTreeSet::from_iter(ledger.starts().into_iter().map(|start| start.node)).len(), nodes);

    wait_for("the pool to have no machine", || {
        let scaling = &cluster.json(&["pool", "show", pool])["scaling"];
        ["joined", "starting", "leaving"].iter().all(|count| scaling[count] == 0)
    });
    assert_eq!(cluster.json(&["node", "list"]), json!([]));
    let is_a_nodes = |pid| process::arguments(pid).get(1).is_some_and(|verb| verb == "agent" || verb == "keeper");
    assert!(!cluster.processes().into_iter().any(is_a_nodes));
    shapes
}

#[test]
fn ssh_with_a_host_that_is_away() {
    require_sshd!();
    let cluster = Cluster::start(MUSTER, &[]);
    let sshd = Sshd::start(&cluster);
    let provider =
        json!({"type": "ssh", "hosts": ["away", "node[1-2]"], "options": ["-F", sshd.config()], "poll": "1s"});

    assert_says(&apply(&cluster, provider, 3).errors(), "host away: ssh: connect");
    assert_eq!(Vec::from_iter(grow_and_shrink(&cluster, "p", 2, 2)), ["node1", "node2"]);

    assert!(sshd.find("*.machine").is_empty());
    assert_says(&cluster.muster(&["events", "--pool", "p"]).text(), "Connection refused");
}

#[test]
fn docker() {
    require_docker!();
    let cluster = Cluster::start(MUSTER, &[]);
    let images = Images::of(&cluster);

    apply(&cluster, json!({"type": "docker", "image": images.with_libraries(&[]), "volumes": [cluster.root()]}), 2);
    grow_and_shrink(&cluster, "p", 2, 2);

    assert!(images.containers().is_empty());
}

#[test]
fn the_example_program() {
    require_jq!();
    let cluster = Cluster::start(MUSTER, &[]);

    cluster.muster(&["pool", "apply", "-f", &format!("{EXAMPLE}/pool.yaml")]).success();
    grow_and_shrink(&cluster, "example", 3, 6);

    assert_eq!(fs::read_dir(cluster.home().join(".local/state/muster-example-cloud/example")).unwrap().count(), 0);
}
