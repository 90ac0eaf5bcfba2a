//! What a checkpoint holds, whose it is, and for how long.

use muster_testkit::{Cluster, files_under, wait_for};

use crate::{FOR_EVER, MUSTER, archives, by_attempt, wait_for_checkpoint, wait_for_remark};

#[test]
fn a_retry_resumes_and_a_success_or_a_delete_frees_the_space() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "1"]);
    let first = format!("[ -z \"$(ls -A)\" ] && save own-$MUSTER_TASK_INDEX; {FOR_EVER}");
    let script = by_attempt(&[&first, "cat state; save later; exit $MUSTER_TASK_INDEX"]);
    let job = cluster.submit_script(&["--array", "0-1", "--timeout", "2s"], &script);
    cluster.wait(&job).exits_with(1);
    assert_eq!(archives(&cluster).len(), 2);
    cluster.restart_server();

    cluster.muster(&["job", "retry", &job]).success();

    cluster.wait(&job).exits_with(1);
    assert_eq!([0, 1].map(|index| cluster.logs(&job, index).text()), ["own-0\n", "own-1\n"]);
    let tasks = cluster.tasks(&job);
    assert!(tasks[0].get("checkpoint").unwrap().is_null() && tasks[1]["checkpoint"]["attempt"] == 2, "{tasks:#?}");
    wait_for("one archive to be left", || archives(&cluster).len() == 1);
    cluster.muster(&["job", "delete", &job]).success();
    wait_for("none to be left", || archives(&cluster).is_empty());
    let is_litter = |path: &std::path::PathBuf| path.to_string_lossy().contains("checkpoint");
    wait_for("the node to hold none", || !files_under(agent.data_dir()).iter().any(is_litter));
}

#[test]
fn names_modes_and_inner_links_come_back_and_nothing_outside_does() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let secret = cluster.write("outside/secret", "secret\n");
    let first = format!(
        r#"mkdir -p step/deep empty; echo a > step/deep/$(printf 'x%.0s' $(seq 200)); echo b > "$(printf 'odd\n\377 --')"
           echo 'echo c' > run; chmod 750 run; head -c 9000000 /dev/urandom > big; cksum < big > sum; mkfifo pipe
           ln -s step latest; ln -s ../../run step/deep/up; ln -s "$PWD/run" step/absolute
           ln -s {secret} out; ln -s .. parent; ln -s step/deep/../../.. around; false"#
    );
    let second = r#"ls -A | grep -ac .; cat latest/deep/x* odd*; ./step/deep/up; ./step/absolute; ls -d empty
                    [ "$(cksum < big)" = "$(cat sum)" ] && [ ! -L out ] && [ ! -L parent ] && [ ! -L around ]"#;

    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, second]));

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "8\na\nb\nc\nc\nempty\n");
    assert!(cluster.muster(&["events"]).text().contains("which leads out of it"));
}

#[test]
fn a_link_in_the_place_of_the_folder_is_not_followed() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "1"]);
    let secret = cluster.write("outside/secret", "secret\n");
    let first = format!("rmdir $PWD; ln -s $(dirname {secret}) $MUSTER_CHECKPOINT_DIR; false");

    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, "ls -A"]));

    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "");
    assert!(std::fs::exists(secret).unwrap());
}

#[test]
fn one_over_the_limit_is_named_and_the_one_before_stays() {
    let cluster = Cluster::start(MUSTER, &["--checkpoint-limit", "1MiB"]);
    cluster.agent("a", &[]);
    let [grows, ends] = ["grows", "ends"].map(|name| cluster.gate(name));
    let first = format!("save small; {}; head -c 2097152 /dev/zero > big; {}; false", grows.wait(), ends.wait());
    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[&first, "ls"]));
    wait_for_checkpoint(&cluster, &job, 0, 1);

    grows.open();

    wait_for_remark(&cluster, &job, "are over the server's limit of 1");
    cluster.wait_for_words(&["events"], "--checkpoint-limit");
    ends.open();
    cluster.wait(&job).success();
    assert_eq!(cluster.logs(&job, 0).text(), "state\n");
}

#[test]
fn a_gang_finds_the_newest_of_what_each_member_saved() {
    let cluster = Cluster::start(MUSTER, &[]);
    let _agents = ["a", "b"].map(|name| cluster.agent(name, &["--cpus", "1"]));
    let met = cluster.write("met/file", "");
    // Rank 0 fails once both have written, and so rank 1 is stopped.
    let start = |leader: &str, other: &str| {
        format!(
            "if [ $MUSTER_NODE_RANK = 1 ]; then {other}; touch {met}$MUSTER_ATTEMPT; {FOR_EVER}; fi
             {leader}; until [ -e {met}$MUSTER_ATTEMPT ]; do sleep 0.05; done; false"
        )
    };
    let first = start("save 1; echo 0 > old; echo 0 > shared", "echo 1 > shard");
    let second = start("save 2; rm old", "echo 2 >> shard; echo 1 > shared");

    let job = cluster.submit_script(&["--nodes", "2", "--retries", "2"], &by_attempt(&[&first, &second, "grep . *"]));

    cluster.wait(&job).success();
    for rank in 0..2 {
        assert_eq!(cluster.logs(&job, rank).text(), "shard:1\nshard:2\nshared:1\nstate:2\n");
    }
    wait_for("the archives to be freed", || archives(&cluster).is_empty());
}

#[test]
fn a_file_that_lost_to_another_members_stays_gone_when_the_winner_is_removed() {
    let cluster = Cluster::start(MUSTER, &[]);
    let _agents = ["a", "b"].map(|name| cluster.agent(name, &["--cpus", "1"]));
    let met = cluster.write("met/file", "");
    let first = format!(
        "echo old > latest; if [ $MUSTER_NODE_RANK = 1 ]; then touch {met}1; {FOR_EVER}; fi
         save 1; until [ -e {met}1 ]; do sleep 0.05; done; false"
    );
    let leader = |does: &str| format!("if [ $MUSTER_NODE_RANK = 1 ]; then {FOR_EVER}; fi; {does}; false");
    let starts = [&first, &leader("echo new > latest"), &leader("rm latest"), &leader("save 4"), "grep -H . *"];

    let job = cluster.submit_script(&["--nodes", "2", "--retries", "4"], &by_attempt(&starts));

    cluster.wait(&job).success();
    assert_eq!([0, 1].map(|rank| cluster.logs(&job, rank).text()), ["state:4\n"; 2]);
}

#[test]
fn results_keep_what_an_earlier_attempt_reported() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let first = r#"echo '{"loss": 0.5, "epoch": 3}' >> "$MUSTER_METRICS_FILE"; save 3; false"#;
    let second = r#"echo '{"epoch": 4}' >> "$MUSTER_METRICS_FILE""#;

    let job = cluster.submit_script(&["--retries", "1"], &by_attempt(&[first, second]));

    cluster.wait(&job).success();
    let results = cluster.muster(&["job", "results", &job, "--json"]).json();
    assert_eq!(["loss", "epoch"].map(|name| results[0]["metrics"][name].as_f64()), [Some(0.5), Some(4.0)]);
}

#[test]
fn the_variable_and_the_key_are_checked() {
    let cluster = Cluster::new(MUSTER);
    for (flag, words) in [
        ("--env=MUSTER_CHECKPOINT_DIR=/tmp", "Muster sets"),
        ("--checkpoint-to=bucket/x", "does not start with s3://"),
        ("--checkpoint-to=s3://bucket/{{index}}", "a folder of its own"),
    ] {
        let said = cluster.muster(&["submit", flag, "--command", "true"]).exits_with(2).errors();
        assert!(said.contains(words), "{said}");
    }
}
