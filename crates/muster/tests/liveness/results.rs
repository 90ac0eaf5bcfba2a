//! Results that arrive around the deadline, or after it.

use muster_testkit::{Cluster, wait_for};

use crate::{
    MUSTER, SHORT,
    scene::{HeldJob, attempts, wait_for_end, wait_for_outcomes},
};

#[test]
fn late_result() {
    let cluster = Cluster::start(MUSTER, SHORT);
    let agent = cluster.agent("late", &["--cpus", "2"]);
    let (ledger, gates) = (cluster.ledger("starts"), [cluster.gate("first"), cluster.gate("second")]);
    // On the late node, task 0 succeeds and task 1 fails.
    let first = format!("{}; exit $MUSTER_TASK_INDEX", gates[0].wait());
    let script = format!("{}; if [ $MUSTER_NODE = late ]; then {first}; fi; {}", ledger.record(), gates[1].wait());
    let job = cluster.submit_script(&["--array", "0-1"], &script);
    cluster.wait_for_tasks(&job, "running", 2);
    wait_for("both tasks to start", || ledger.len() == 2);
    cluster.agent("spare", &["--cpus", "2"]);

    agent.freeze();
    gates[0].open();
    ledger.starts()[..2].iter().for_each(wait_for_end);
    (0..2).for_each(|index| wait_for_outcomes(&cluster, &job, index, &["lost", "running"]));
    wait_for("both second copies to start", || ledger.len() == 4);
    agent.thaw();

    wait_for_outcomes(&cluster, &job, 0, &["succeeded", "superseded"]);
    wait_for("the late failure to arrive", || attempts(&cluster, &job, 1)[0]["exit_code"] == 1);
    gates[1].open();
    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job)[1], ["lost", "succeeded"]);
    assert_eq!(ledger.counts(2), [2, 2]);
}

#[test]
fn late_result_at_the_deadline() {
    let cluster = Cluster::start(MUSTER, SHORT);
    let agent = cluster.agent("late", &["--cpus", "8"]);
    // The results leave together, when the first deadline has passed and the others are about to.
    let jobs = [0, 100, 200, 300, 450, 600, 900, 1500].map(|millis| {
        HeldJob::start(&cluster, &format!("after-{millis}"), 1, &["--lost-after", &format!("{}ms", 3000 + millis)])
    });

    agent.freeze();
    jobs.iter().for_each(|job| job.end(&job.ledger.starts()[0]));
    wait_for_outcomes(&cluster, &jobs[0].id, 0, &["lost"]);
    agent.thaw();

    jobs.iter().for_each(HeldJob::finish_unharmed);
}
