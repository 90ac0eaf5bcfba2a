//! Nodes that fail every task, with no check that could tell.

use std::time::Instant;

use muster_testkit::{Cluster, Ledger, wait_for, wait_until};

use crate::{LONG, NODES, Note, SLOTS, array, assert_none_charged, cluster_of, events, finish, starts_on};

const TASKS: usize = 2000;
const MOST_SPOILED: usize = 20 + SLOTS;

/// Three nodes, and a job whose tasks fail at once on a node that is broken.
struct Night {
    cluster: Cluster,
    job: String,
    good: Ledger,
    spoiled: Ledger,
    hurry: Note,
}

impl Night {
    fn begin(broken: &[&str], tenths_a_task: u32) -> Self {
        let cluster = cluster_of(&NODES);
        let (good, spoiled, hurry) = (cluster.ledger("good"), cluster.ledger("spoiled"), Note::new(&cluster, "hurry"));
        broken.iter().for_each(|node| fault(&cluster, node).set());
        let script = format!(
            "if [ -e {} ]; then {}; echo 'libfoo.so is damaged' >&2; exit 125; fi; {}; {}",
            fault(&cluster, "$MUSTER_NODE"),
            spoiled.record(),
            good.record(),
            hurry.dawdle(tenths_a_task),
        );
        let job = cluster.submit_script(&[&array(TASKS)], &script);
        Self { cluster, job, good, spoiled, hurry }
    }

    #[track_caller]
    fn ends_well(&self) {
        self.hurry.set();
        finish(&self.cluster, &self.job).success();
        self.good.assert_once_each(TASKS);
        assert_none_charged(&self.cluster, &self.job);
    }
}

fn fault(cluster: &Cluster, node: &str) -> Note {
    Note::new(cluster, &format!("broken-{node}"))
}

fn black_hole_beside(tenths_a_task: u32) {
    let night = Night::begin(&["b"], tenths_a_task);
    let Night { cluster, good, spoiled, .. } = &night;

    wait_until("b to be quarantined", LONG, || cluster.node("b").unwrap()["state"] == "quarantined");

    assert!(spoiled.len() <= MOST_SPOILED, "{} attempts were spoiled", spoiled.len());
    let why = cluster.muster(&["why", "--node", "b"]).success().text();
    assert!(why.contains("quarantined") && why.contains("125"), "{why}");
    assert!(!events(cluster, "quarantined").is_empty());

    fault(cluster, "b").clear();
    wait_until("b to return", LONG, || cluster.node("b").unwrap()["state"] == "ready" && starts_on(good, "b") > 1);
    night.ends_well();
    for node in ["a", "c"] {
        assert!(!cluster.muster(&["events", "--node", node]).success().text().contains("quarantined"));
    }
}

#[test]
fn black_hole() {
    black_hole_beside(5);
}

#[test]
fn black_hole_before_any_success() {
    black_hole_beside(200);
}

fn pool_breaks_in(waves: &[&[&str]]) {
    let night = Night::begin(&[], 5);
    let Night { cluster, job, good, spoiled, .. } = &night;
    wait_for("every node to work", || NODES.iter().all(|node| starts_on(good, node) > 2 * SLOTS));

    let began = Instant::now();
    for wave in waves {
        wave.iter().for_each(|node| fault(cluster, node).set());
        wait_for("the nodes to spoil tasks", || wave.iter().all(|node| starts_on(spoiled, node) >= 8));
    }
    wait_for("the job to pause", || cluster.job(job)["state"] == "paused");
    let at_the_pause = spoiled.len();
    wait_for("two rounds of probes", || spoiled.len() >= at_the_pause + 6);

    // Probes come at delays that double from 1 s, up to 30 s.
    let seconds = began.elapsed().as_secs() as usize + 1;
    let probes = 3 * (seconds.ilog2() as usize + 1 + seconds / 30);
    let counts = NODES.map(|node| starts_on(spoiled, node));
    assert!(counts.iter().map(|count| count.saturating_sub(MOST_SPOILED)).sum::<usize>() <= probes, "{counts:?}");
    assert_eq!(cluster.job(job)["tasks"]["failed"], 0);
    let why = cluster.muster(&["why", job]).success().text();
    assert!(why.contains("paused") && why.contains("libfoo.so is damaged"), "{why}");

    NODES.iter().for_each(|node| fault(cluster, node).clear());
    night.ends_well();
    NODES.iter().for_each(|node| cluster.wait_for_node(node, "ready"));
}

#[test]
fn pool_breaks() {
    pool_breaks_in(&[&NODES]);
}

#[test]
fn pool_breaks_one_node_after_another() {
    pool_breaks_in(&[&["a"], &["b"], &["c"]]);
}
