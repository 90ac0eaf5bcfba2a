//! What a gang outlives, and what it starts again after.

use std::fs::File;

use muster_testkit::{Cluster, Launch, Network, json, require_root_and, sorted_lines, text, wait_for};

use crate::{MUSTER, attempts, restart, wait_for_checkpoint};

#[test]
fn member_lost() {
    require_root_and!(Network::PROGRAMS);
    let cluster = Cluster::start(MUSTER, &["--lost-after", "8s"]);
    let agents = ["a", "b", "c", "spare"].map(|name| cluster.agent_with(name, Launch::default().in_pid_namespace()));
    let (starts, peer_is_gone) = (cluster.ledger("starts"), cluster.gate("gone"));
    let script = format!(
        r#"cd "$MUSTER_CHECKPOINT_DIR"
           if [ $MUSTER_ATTEMPT = 2 ]; then cat state; exit; fi
           if [ $MUSTER_NODE_RANK = 0 ]; then echo step 7 > state.tmp; mv state.tmp state; fi
           echo working on $MUSTER_NODE; {}; {}; echo connection reset >&2; exit 1"#,
        starts.record(),
        peer_is_gone.wait()
    );
    let job = cluster.submit_script(&["--nodes", "3"], &script);
    wait_for("every member to start", || starts.len() == 3);
    cluster.wait_for_words(&["logs", &job], "[rank 1] working on b");
    wait_for_checkpoint(&cluster, &job);

    agents[1].kill();
    peer_is_gone.open_for(0);

    cluster.wait(&job).success();
    let outcomes = [["node_fault", "succeeded"], ["lost", "succeeded"], ["superseded", "succeeded"]];
    assert_eq!(cluster.outcomes(&job), outcomes);
    assert_eq!(attempts(&cluster, &job, 1)[0]["exit_code"], 1);
    cluster.assert_uncharged(&job);
    let nodes: Vec<_> = attempts(&cluster, &job, 2).iter().map(|attempt| text(&attempt["node"])).collect();
    assert_eq!(nodes, ["a", "c", "spare"]);
    assert_eq!(cluster.muster(&["logs", &job]).text(), "[rank 0] step 7\n[rank 1] step 7\n[rank 2] step 7\n");
    let failures = &cluster.json(&["why", &job])["failures"];
    let examples = [0, 1].map(|at| json!([failures[at]["example"]["task"], failures[at]["example"]["last_lines"]]));
    assert_eq!(examples, [json!([1, ["working on b"]]), json!([0, ["connection reset"]])]);
}

#[test]
fn no_fate_sharing() {
    const SIZE: usize = 64;
    let _turn = crate::turn_to_be_heavy();
    let cluster = Cluster::new(MUSTER);
    // Linux shares the CPUs out by session. In that of its agents, the server would get next to nothing.
    cluster.start_server(Launch::default().wrapper(&["setsid"]));
    let agents: Vec<_> =
        (0..SIZE).map(|number| cluster.spawn_agent(&format!("n{number}"), Launch::default())).collect();
    // A command that has never reached its server gives up after 20 s, which 64 starts on two cores can take.
    for agent in &agents {
        wait_for(&format!("{} to join", agent.name()), || agent.log().contains("connected as node"));
    }
    // Unlike a gate, a lock costs its 64 waiters no time.
    let (starts, path) = (cluster.ledger("starts"), cluster.write("lock", ""));
    let lock = File::open(&path).unwrap();
    lock.lock().unwrap();
    let script = format!("{}; echo before; flock --shared {path} echo after", starts.record());
    let mut run = cluster.muster_in_background(&["run", "--nodes", &SIZE.to_string(), "--command", &script]);
    wait_for("every member to be heard", || {
        assert!(run.is_running(), "`run` has exited: {}", run.stderr());
        run.stdout().lines().count() == SIZE
    });

    restart(&agents);
    agents[0].terminate();
    agents[1].freeze();
    lock.unlock().unwrap();
    wait_for("the others to end", || run.stdout().lines().count() >= 2 * SIZE - 2);
    agents[0].start();
    agents[1].thaw();

    let expected: String = (0..SIZE).map(|rank| format!("[rank {rank}] before\n[rank {rank}] after\n")).collect();
    assert_eq!(sorted_lines(&run.finish().success().text()), sorted_lines(&expected));
    starts.assert_once_each(SIZE);
    assert_eq!(cluster.outcomes("1"), [["succeeded"]; SIZE]);
}
