//! `FORMER_MUSTER` names the binary of an earlier release. Without it, a copy of this build plays that part.

use std::{env, fs, path::Path};

use muster_testkit::{Cluster, Daemon, Launch, process, wait_for};

use crate::{MUSTER, wait_for_line};

/// By another process, as a file that this one has written may still be open in a child of another test.
fn install(cluster: &Cluster, from: &str, to: &Path) {
    let _ = fs::remove_file(to);
    assert!(cluster.program("cp").arg(from).arg(to).status().unwrap().success());
}

fn upgrade_in_order(server_first: bool) {
    let cluster = Cluster::new(MUSTER);
    let [for_server, for_agent] = ["muster-of-server", "muster-of-agent"].map(|name| cluster.root().join(name));
    let former = env::var("FORMER_MUSTER").unwrap_or(MUSTER.to_owned());
    [&for_server, &for_agent].into_iter().for_each(|path| install(&cluster, &former, path));
    let server = cluster.start_server(Launch::default().binary(&for_server));
    let agent = cluster.agent_with("a", Launch::flags(&["--cpus", "3"]).binary(&for_agent));
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script =
        format!("{}; seq 5000; {}; echo end; exit $((MUSTER_TASK_INDEX == 2 ? 7 : 0))", starts.record(), gate.wait());
    let job = cluster.submit_script(&["--array", "0-5"], &script);
    wait_for("three tasks to start", || starts.len() == 3);

    let mut steps: [(&Daemon, &Path); 2] = [(&server, &for_server), (&agent, &for_agent)];
    steps.rotate_left(usize::from(!server_first));
    for (index, (daemon, path)) in (0..).zip(steps) {
        let joins = agent.log().matches("connected as node").count();
        install(&cluster, MUSTER, path);
        daemon.terminate();
        daemon.start();
        wait_for_line(&agent, "connected as node", joins + 1);
        // One task ends and one starts between the steps, while the two are of different builds.
        gate.open_for(index);
        wait_for("the next task to start", || starts.len() == 4 + index as usize);
    }
    let oldest = starts.starts().into_iter().find(|start| start.index == 2).unwrap();
    let keeper = fs::read_link(format!("/proc/{}/exe", process::parent(oldest.pid).unwrap())).unwrap();
    assert!(keeper.to_string_lossy().ends_with("(deleted)"), "{keeper:?}");
    gate.open();

    cluster.wait(&job).exits_with(1);
    starts.assert_once_each(6);
    let codes: Vec<_> = cluster.tasks(&job).iter().map(|task| task["attempts"][0]["exit_code"].clone()).collect();
    assert_eq!(codes, [0, 0, 7, 0, 0, 0]);
    let whole: String = (1..=5000).map(|number| format!("{number}\n")).chain(["end\n".to_owned()]).collect();
    assert!((0..6).all(|index| cluster.logs(&job, index).text() == whole));
}

#[test]
fn upgrade() {
    upgrade_in_order(true);
}

#[test]
fn upgrade_of_the_agents_first() {
    upgrade_in_order(false);
}
