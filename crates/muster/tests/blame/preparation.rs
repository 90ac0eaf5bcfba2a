//! A pool's `prepare` steps.

use std::{fs, path::PathBuf};

use muster_testkit::{Cluster, Daemon, Launch, Signal, Value, json, process, wait_for, wait_for_some};

use crate::{MUSTER, NODES, Note, SLOTS, apply, array, join, wait_for_reason};

fn step(name: &str, run: impl Into<String>) -> Value {
    json!({"name": name, "run": run.into()})
}

fn memo_of(agent: &Daemon) -> PathBuf {
    let places = || fs::read_dir(agent.data_dir()).unwrap().flatten().map(|folder| folder.path().join("prepared.json"));
    wait_for_some("the record of the preparation", || places().find(|memo| memo.exists()))
}

#[test]
fn steps_run_in_order_and_again_until_they_work() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (order, mended) = (Note::new(&cluster, "order"), Note::new(&cluster, "mended"));
    let fetch =
        format!("echo two >> {order}; [ -e {mended} ] || {{ echo trying; echo registry is down >&2; exit 32; }}");
    let steps = [
        step("one", format!("echo one >> {order}")),
        step("fetch", fetch),
        step("three", format!("echo three >> {order}")),
    ];
    apply(&cluster, json!({"prepare": steps}));
    let job = cluster.submit_script(&[], &format!("echo task >> {order}"));

    let agent = cluster.spawn_agent("a", Launch::default());

    wait_for_reason(&cluster, "a", "preparing", r#"step "fetch" failed: exit code 32: registry is down"#);
    wait_for("another try", || order.lines().len() >= 4);
    // No mark of the failure outlives the agent.
    agent.kill();
    assert_eq!(order.lines()[..4], ["one", "two", "one", "two"]);
    mended.set();
    agent.start();
    cluster.wait(&job).success();
    assert!(order.lines().ends_with(&["one", "two", "three", "task"].map(String::from)), "{:?}", order.lines());
}

#[test]
fn a_steps_output_shows_while_it_runs_and_outlasts_the_node() {
    let cluster = Cluster::start(MUSTER, &[]);
    let gate = cluster.gate("go");
    let run = format!(
        "echo for $MUSTER_NODE of $MUSTER_POOL; MUSTER_TASK_INDEX=0; {}; seq 1000000; echo the end >&2",
        gate.wait()
    );
    apply(&cluster, json!({"prepare": [step("install", run)]}));
    let agent = cluster.spawn_agent("a", Launch::default());

    cluster.wait_for_words(&["node", "logs", "a"], r#"step "install": for a of default"#);
    wait_for_reason(&cluster, "a", "preparing", r#"step "install""#);
    gate.open();
    cluster.wait_for_words(&["node", "logs", "a"], "the end");
    agent.kill();
    cluster.muster(&["node", "remove", "a"]).success();
    cluster.restart_server();

    let log = cluster.muster(&["node", "logs", "a"]).success().text();
    assert!(log.contains("for a of default") && log.contains(": 1000000\n") && log.contains("left out"), "{log}");
    assert!(log.len() < 100_000, "{} bytes", log.len());
}

#[test]
fn no_token_reaches_a_step_or_a_check() {
    let cluster = Cluster::start(MUSTER, &[]);
    let seen = Note::new(&cluster, "seen");
    let look = step("look", format!(r"{{ env; tr '\0' '\n' < /proc/$PPID/environ; }} >> {seen}"));
    apply(&cluster, json!({"prepare": [look], "checks": [look]}));

    cluster.agent_with("a", Launch::default().env("COPY", &cluster.token("join")));

    let lines = seen.lines();
    assert!(lines.iter().filter(|line| *line == "MUSTER_POOL=default").count() >= 2, "{lines:?}");
    assert!(!lines.iter().any(|line| line.contains("muster1_")), "{lines:?}");
}

#[test]
fn a_daemon_outlives_its_step_and_the_agent_and_nothing_is_prepared_twice() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (daemons, beats) = (Note::new(&cluster, "daemons"), Note::new(&cluster, "beats"));
    let daemon = format!("while head -c 300000 /dev/zero; do echo >> {beats}; sleep 0.1; done & echo $! >> {daemons}");
    apply(&cluster, json!({"prepare": [step("daemon", daemon)]}));
    let agent = cluster.agent_with("a", Launch::default().wrapper(&["setsid"]));
    let writes_on = || {
        let before = beats.lines().len();
        wait_for("the daemon to write on", || beats.lines().len() > before + 3);
    };

    // Ctrl-C goes to the whole process group.
    cluster.spawn(cluster.program("sh").args(["-c", &format!("kill -INT -{}", agent.pid())])).finish().success();
    agent.wait_for_exit();
    writes_on();
    agent.start();
    cluster.wait(&cluster.submit_script(&[], "true")).success();
    agent.restart();
    cluster.wait(&cluster.submit_script(&[], "true")).success();

    writes_on();
    assert!(matches!(daemons.pids()[..], [daemon] if process::is_alive(daemon)), "{:?}", daemons.pids());
}

#[test]
fn a_damaged_record_of_the_preparation_costs_only_another() {
    let cluster = Cluster::start(MUSTER, &[]);
    let runs = Note::new(&cluster, "runs");
    apply(&cluster, json!({"prepare": [step("count", format!("echo >> {runs}"))]}));
    let agent = cluster.agent("a", &[]);
    let memo = memo_of(&agent);

    agent.kill();
    fs::remove_file(&memo).and_then(|()| fs::create_dir(&memo)).unwrap();
    agent.start();

    cluster.wait(&cluster.submit_script(&[], "true")).success();
    assert_eq!(runs.lines().len(), 2);
}

#[test]
fn a_step_past_its_timeout_is_killed_with_its_children() {
    let cluster = Cluster::start(MUSTER, &[]);
    let children = Note::new(&cluster, "children");
    let run = format!("trap '' TERM; sleep 600 & echo $! >> {children}; wait");
    apply(&cluster, json!({"prepare": [{"name": "slow", "run": run, "timeout": "2s"}]}));

    cluster.spawn_agent("a", Launch::default());

    wait_for_reason(&cluster, "a", "preparing", r#"step "slow" timed out after 2s"#);
    wait_for("another try", || children.pids().len() >= 2);
    assert!(!process::is_alive(children.pids()[0]));
}

#[test]
fn a_step_never_runs_beside_an_earlier_copy() {
    let cluster = Cluster::start(MUSTER, &[]);
    let (copies, overlaps) = (Note::new(&cluster, "copies"), Note::new(&cluster, "overlaps"));
    // The lock lasts while any process of a copy does.
    let run = format!("exec 9>> {copies}; flock -w 10 9 || echo >> {overlaps}; echo $$ >&9; sleep 600");
    apply(&cluster, json!({"prepare": [step("endless", &run)]}));
    let agent = cluster.spawn_agent("a", Launch::default());
    let copy = |number: usize| wait_for_some("the step to start", || copies.pids().get(number).copied());

    let first = copy(0);
    agent.kill();
    wait_for("the step to end with its agent", || !process::is_alive(first));
    agent.start();

    // Someone kills all of Muster's processes at once.
    let second = copy(1);
    let memo = memo_of(&agent);
    wait_for("the step to be on record", || {
        fs::read_to_string(&memo).is_ok_and(|it| it.contains(&format!(":{second},")))
    });
    agent.freeze();
    process::signal(process::parent(second).unwrap(), Signal::KILL);
    agent.restart();

    // The pool changes under it.
    copy(2);
    apply(&cluster, json!({"prepare": [step("changed", &run)]}));
    copy(3);
    assert_eq!(overlaps.lines().len(), 0);
}

#[test]
fn a_changed_pool_is_prepared_node_by_node_and_stops_no_task() {
    let cluster = Cluster::start(MUSTER, &[]);
    apply(&cluster, json!({"prepare": [step("old", "true")]}));
    join(&cluster, &NODES);
    let (ledger, gate, tasks) = (cluster.ledger("starts"), cluster.gate("go"), NODES.len() * SLOTS);
    let job = cluster.submit_script(&[&array(tasks)], &format!("{}; {}", ledger.record(), gate.wait()));
    wait_for("every slot to be busy", || ledger.len() == tasks);
    let (turns, leave) = (Note::new(&cluster, "turns"), Note::new(&cluster, "leave-$MUSTER_NODE"));
    let run = format!("echo $MUSTER_NODE >> {turns}; until [ -e {leave} ]; do sleep 0.1; done");

    apply(&cluster, json!({"prepare": [step("new", run)]}));

    for turn in 0..NODES.len() {
        let node = wait_for_some("the next node's turn", || turns.lines().get(turn).cloned());
        cluster.wait_for_node(&node, "preparing");
        let nodes = cluster.json(&["node", "list"]);
        assert_eq!(nodes.as_array().unwrap().iter().filter(|node| node["state"] == "ready").count(), 2, "{nodes}");
        assert_eq!(turns.lines().len(), turn + 1);
        Note::new(&cluster, &format!("leave-{node}")).set();
    }
    NODES.iter().for_each(|node| cluster.wait_for_node(node, "ready"));
    assert!(ledger.starts().iter().all(|start| process::is_alive(start.pid)));
    gate.open();
    cluster.wait(&job).success();
    ledger.assert_once_each(tasks);
    assert_eq!(turns.lines().len(), NODES.len());
}
