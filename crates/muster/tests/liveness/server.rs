//! The server's own trouble counts against no node.

use std::{collections::BTreeSet, thread};

use muster_testkit::{Cluster, Launch, Postgres, SmallDisk, require_root_and, wait_for};

use crate::{
    GENEROUS, MUSTER, SHORT, SHORT_LOST_AFTER,
    scene::{HeldJob, assert_no_event, wait_for_events},
};

#[test]
fn server_frozen() {
    let cluster = Cluster::start(MUSTER, SHORT);
    // Too few to pass for a mass silence, which would excuse them anyway.
    let agents = ["a", "b"].map(|name| cluster.agent(name, &["--cpus", "2"]));
    let job = HeldJob::start(&cluster, "held", 3, &[]);

    cluster.server().freeze();
    agents.iter().for_each(|agent| agent.wait_to_log("nothing was heard from the server"));
    job.end(&job.ledger.starts()[0]);
    thread::sleep(SHORT_LOST_AFTER * 3);
    cluster.server().thaw();

    if Postgres::is_asked_for() {
        // So long a freeze costs it the lead, which it then takes again.
        wait_for("the server to lead again", || cluster.server().log().matches("this server leads").count() > 1);
    } else {
        wait_for_events(&cluster, "server_stalled", 1);
    }
    cluster.wait_for_tasks(&job.id, "succeeded", 1);
    job.finish_unharmed();
    assert_no_event(&cluster, "node_lost");
}

#[test]
fn server_disk_full() {
    require_root_and!(["mount", "umount"]);
    let disk = SmallDisk::mount();
    let cluster = Cluster::new(MUSTER);
    let server = cluster.start_server(Launch::flags(GENEROUS).data_dir(disk.path().join("server")));
    cluster.agent("a", &["--cpus", "4"]);
    let held = HeldJob::start(&cluster, "held", 3, &[]);
    let ledger = cluster.ledger("submitted");
    let mut acknowledged = BTreeSet::from([cluster.submit_script(&[], &ledger.record())]);

    disk.fill();
    held.end(&held.ledger.starts()[0]);
    // The database may have room for a few more in the space that it has already.
    let unanswered = loop {
        let mut submit = cluster.muster_in_background(&["submit", "--command", &ledger.record()]);
        wait_for("an answer, or the server's exit", || !submit.is_running() || !server.is_running());
        if !server.is_running() || submit.stdout().is_empty() {
            break submit;
        }
        acknowledged.insert(submit.finish().success().text().trim().to_owned());
        assert!(acknowledged.len() < 1000, "the server acknowledges jobs on a full disk");
    };
    assert_eq!(server.wait_for_exit().code(), Some(1));
    let log = server.log();
    assert!(log.lines().any(|line| line.contains("exiting: ") && line.contains("disk is full")), "{log}");
    held.end(&held.ledger.starts()[1]);

    disk.free();
    cluster.restart_server();

    // It has asked again, or has given up and said so.
    let last = unanswered.finish();
    acknowledged.extend((last.code == Some(0)).then(|| last.text().trim().to_owned()));
    held.finish_unharmed();
    for job in &acknowledged {
        cluster.wait(job).success();
    }
    let mut started: Vec<_> = ledger.starts().into_iter().map(|start| start.job).collect();
    started.sort();
    assert_eq!(started, Vec::from_iter(acknowledged));
}
