//! The ways in which training code writes: in place, beside its logs, and slowly.

use muster_testkit::Cluster;

use crate::{FOR_EVER, MUSTER, by_attempt, wait_for_checkpoint};

/// The pause puts the last write in a later tick of the clock than the making of the file.
fn in_place(start: &str, zeros: u32, end: &str) -> String {
    format!("{{ printf '{start}'; sleep 0.1; head -c {zeros} /dev/zero; printf '{end}'; }} > state")
}

#[test]
fn a_file_that_a_launchers_worker_abandoned_does_not_replace_the_one_before() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "6"]);
    let (zip, zip_end) = (r"PK\003\004", r"PK\005\006");
    let (plain, torn) = (in_place("", 90_000, ""), in_place("", 9000, ""));
    let (zipped, torn_zip) = (in_place(zip, 89_992, zip_end), in_place(zip, 9000, ""));
    // The pauses are the task's own: between two saves, and until the launcher leaves.
    let stories = [
        (format!("{plain}; sleep 5; {torn}; exit 1"), "90000"),
        (format!("{plain}; sleep 5; {torn}; sleep 4; exit 1"), "90000"),
        (format!("{zipped}; sleep 5; {torn_zip}; sleep 4; exit 1"), "90000"),
        (format!("{zipped}; exit 1"), "90000"),
        (format!("{torn}; exit 1"), "none"),
        (format!("{}; exit 1", in_place("", 7, "")), "7"),
    ];

    let second = "[ -e state ] && wc -c < state || echo none";
    let jobs =
        stories.each_ref().map(|(first, _)| cluster.submit_script(&["--retries", "1"], &by_attempt(&[first, second])));

    for (job, (first, found)) in jobs.iter().zip(&stories) {
        cluster.wait(job).success();
        assert_eq!(cluster.logs(job, 0).text().trim(), *found, "{first}");
    }
    assert!(cluster.muster(&["events"]).text().contains("may be incomplete"));
}

#[test]
fn open_and_growing_logs_keep_nothing_from_being_saved() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let first = format!(
        "exec 3>> train.log 4> events.out.tfevents.1.host; trap 'save last; exit 143' TERM; save first
         while :; do echo line >&3; echo event >&4; echo row >> metrics.csv; sleep 0.01; done & {FOR_EVER}"
    );
    let job = cluster.submit_script(&[], &by_attempt(&[&first, "head -qn1 state train.log events* metrics.csv"]));
    assert_eq!(wait_for_checkpoint(&cluster, &job, 0, 1)["files"], 4);

    cluster.muster(&["job", "cancel", &job]).success();
    cluster.wait(&job).exits_with(1);
    cluster.muster(&["job", "retry", &job]).success();

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "last\nline\nevent\nrow\n");
}

#[test]
fn a_slow_save_of_many_files_is_not_copied_halfway() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let gate = cluster.gate("next");
    let first = format!(
        "mkdir all.tmp; for n in $(seq 41); do echo old > all.tmp/$n; done; mv all.tmp all; {}
         for n in $(seq 40); do echo new > next.tmp; mv next.tmp all/$n; sleep 0.2; done; kill -9 $$",
        gate.wait()
    );
    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, "sort -u all/*"]));
    wait_for_checkpoint(&cluster, &job, 0, 1);

    gate.open();

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "old\n");
}
