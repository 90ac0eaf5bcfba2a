//! What the command line shows of a gang.

use muster_testkit::{Cluster, sorted_lines, wait_for};

use crate::{MUSTER, cluster_of};

#[test]
fn all_ranks_are_shown_live_in_whole_lines_and_through_a_restart() {
    let (cluster, _) = cluster_of(&["a", "b"]);
    let gate = cluster.gate("go");
    let script = format!(
        r#"if [ $MUSTER_ATTEMPT = 2 ]; then printf again; echo note >&2; exit; fi
           printf 'early\nhalf '; {}; echo and half
           [ $MUSTER_NODE_RANK = 0 ] && exit; {}; exit 3"#,
        gate.wait(),
        cluster.gate("fail").wait()
    );
    let run = cluster.muster_in_background(&["run", "--nodes", "2", "--retries", "1", "--command", &script]);
    let early = ["[rank 0] early", "[rank 1] early"];
    wait_for("the first lines of `run`", || sorted_lines(&run.stdout()) == early);
    let logs = cluster.muster_in_background(&["logs", "1", "--follow"]);
    wait_for("the first lines of `logs`", || sorted_lines(&logs.stdout()) == early);
    let so_far = cluster.muster(&["logs", "1"]).success().text();
    assert_eq!(so_far, "[rank 0] early\n[rank 0] half \n[rank 1] early\n[rank 1] half \n");

    cluster.restart_server();
    gate.open();
    wait_for("the lines' other halves", || run.stdout().matches("half and half").count() == 2);
    cluster.gate("fail").open();

    for shown in [run.finish().success(), logs.finish().success()] {
        let (lines, errors) = (shown.text(), shown.errors());
        let pairs: Vec<_> = lines.lines().collect::<Vec<_>>().chunks(2).map(|pair| pair.join("\n")).collect();
        let pairs: Vec<_> = pairs.iter().map(|pair| sorted_lines(pair).join(" ")).collect();
        assert_eq!(pairs, ["early", "half and half", "again"].map(|line| format!("[rank 0] {line} [rank 1] {line}")));
        assert!(errors.contains("rank 1 on b: exit code 3; the gang starts again, as attempt 2\n"), "{errors}");
        assert!(errors.contains("[rank 0] note\n") && errors.contains("[rank 1] note\n"), "{errors}");
    }
    assert_eq!(cluster.logs("1", 1).text(), "again");
    assert_eq!(cluster.muster(&["logs", "1"]).success().text(), "[rank 0] again\n[rank 1] again\n");
    assert!(cluster.muster(&["logs", "1", "--attempt", "1"]).success().text().ends_with("[rank 1] half and half\n"));
    assert!(cluster.muster(&["logs", "1", "--attempt", "3"]).exits_with(2).errors().contains("its newest is 2"));
    assert_eq!(cluster.json(&["logs", "1"])[0]["text"], "again");
}

#[test]
fn why_names_the_member_that_failed_first() {
    let (cluster, _) = cluster_of(&["a", "b", "c"]);
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    // The others fail with the same code, as a program does whose peer is gone, when they hear that the gang is ending.
    let script = format!(
        "trap 'echo connection reset >&2; exit 1' TERM; {}; {}; echo loading >&2; echo no such shard >&2; exit 1",
        starts.record(),
        gate.wait()
    );
    let run = cluster.muster_in_background(&["run", "--nodes", "3", "--command", &script]);
    wait_for("every member to start", || starts.len() == 3);
    cluster.wait_for_words(&["job", "show", "1"], "0 on a, 1 on b, 2 on c");

    gate.open_for(2);

    let summary = run.finish().exits_with(1).errors();
    let first = "rank 2 on node \"c\" failed first: exit code 1";
    assert!(summary.contains("job 1 failed: a gang of 3 in ") && summary.contains(first), "{summary}");
    assert!(summary.ends_with("muster why 1    muster logs 1 --task 2\n"), "{summary}");
    let why = cluster.muster(&["why", "1"]).success().text();
    let lines: Vec<_> = why.lines().collect();
    assert!(lines[0].starts_with(&format!("job 1 failed: {first}")), "{why}");
    assert_eq!(lines[1..4], ["  rank 2: exit code 1 (on c)", "    | loading", "    | no such shard"], "{why}");
    assert!(why.contains("muster logs 1 --task 2"), "{why}");
}

#[test]
fn a_gang_can_end_with_its_leader() {
    let (cluster, _) = cluster_of(&["a", "b"]);
    let script = "[ $MUSTER_NODE_RANK = 0 ] || sleep 600; echo done";

    let run = cluster.muster(&["run", "--nodes", "2", "--ends-with", "leader", "--command", script]).success();

    assert_eq!(run.text(), "[rank 0] done\n");
    assert!(run.errors().contains("job 1 succeeded: a gang of 2 in ") && !run.errors().contains("tasks/"), "{run:?}");
}

#[test]
fn a_dry_run_shows_the_ranks() {
    let flags = ["submit", "--dry-run", "--name", "train", "--nodes", "2", "--ends-with", "leader"];

    let shown = Cluster::new(MUSTER).muster(&[&flags[..], &["--", "echo", "{{index}}"]].concat()).success().text();

    assert!(shown.starts_with("train: a gang on 2 nodes with 1 CPU each\nends when rank 0 has succeeded\n"), "{shown}");
    assert!(shown.contains("  rank 0: echo 0\n  rank 1: echo 1\n"), "{shown}");
}
