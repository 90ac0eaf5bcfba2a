//! `muster exec` beside tasks that are processes. `tests/containers` tells the same stories of containers.

mod endings;
mod refusals;
mod stories;

use muster_testkit::{Cluster, Daemon, Gate, Launch, sorted_lines};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Job 1 runs until the gate opens. The agent ignores SIGQUIT, as one does that a script starts with `&`.
fn with_a_task() -> (Cluster, Daemon, Gate) {
    let cluster = Cluster::start(MUSTER, &[]);
    let launch = Launch::flags(&["--cpus", "4"]).wrapper(&["sh", "-c", r#"trap '' QUIT; exec "$@""#, "sh"]);
    let (agent, gate) = (cluster.agent_with("a", launch), cluster.gate("go"));
    cluster.submit_script(&[], &gate.wait());
    cluster.wait_for_tasks("1", "running", 1);
    (cluster, agent, gate)
}

#[test]
fn a_command_has_the_folder_and_the_variables_of_its_task_and_no_token() {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", "2", "--gpus", "2"]);
    let script = format!("env > seen.new; mv seen.new seen; cd /; export LATER=1; {}", cluster.gate("never").wait());
    let job = cluster.submit_script(&["--array", "4-5", "--gpus", "1", "--env", "OWN=a {{index}}"], &script);
    cluster.wait_for_tasks(&job, "running", 2);
    // Keepers that a new agent has adopted know it too.
    agent.restart();
    let exec = |script| cluster.muster(&["exec", &job, "--task", "5", "--", "sh", "-c", script]);
    muster_testkit::wait_for("the task's file", || exec("test -e seen").code == Some(0));

    let [tasks, sessions] = ["cat seen", "env"].map(|script| exec(script).success().text());

    let shared = |text| Vec::from_iter(sorted_lines(text).into_iter().filter(|line| !line.starts_with("MUSTER_EXEC=")));
    assert_eq!(shared(&sessions), shared(&tasks));
    assert!(sessions.contains("OWN=a 5\n") && !sessions.contains("CUDA_VISIBLE_DEVICES=\n"), "{sessions}");
    assert!(!sessions.contains("muster1_"), "{sessions}");
    assert_eq!(exec("cat /proc/self/oom_score_adj").text(), "1000\n");
    let events = cluster.json(&["events", "--job", &job, "--node", "a", "--last", "1"]);
    assert_eq!(events[0]["kind"], "exec_opened");
    assert_eq!(events[0]["message"], "admin opened a session beside task 5 of job 1, on node a");
}

#[test]
fn the_local_cluster_has_sessions_and_a_closed_pipe_ends_one_quietly() {
    let cluster = Cluster::new(MUSTER);
    let job = cluster.submit_script(&[], &cluster.gate("never").wait());
    cluster.wait_for_tasks(&job, "running", 1);
    let script = r#"{ "$0" exec 1 -- yes; echo $? > code; } | head -n 1; cat code"#;

    let piped = cluster.spawn(cluster.program("sh").args(["-c", script, MUSTER])).finish().success();

    assert_eq!((piped.text().as_str(), piped.errors().as_str()), ("y\n141\n", ""));
}

#[test]
fn bytes_and_codes_pass_unchanged() {
    let (cluster, ..) = with_a_task();
    stories::bytes_and_codes_pass_unchanged(&cluster, "1");
    cluster.muster(&["exec", "1", "--", "sh", "-c", "ulimit -c 0; kill -QUIT $$"]).exits_with(131);
}

#[test]
fn a_slow_reader_holds_the_command_back_and_loses_nothing() {
    stories::a_slow_reader_holds_the_command_back_and_loses_nothing(&with_a_task().0, "1");
}

#[test]
fn a_terminal_has_its_size_and_its_keys() {
    stories::a_terminal_has_its_size_and_its_keys(&with_a_task().0, "1");
}

#[test]
fn no_process_outlives_its_session_and_no_session_its_task() {
    let (cluster, _, gate) = with_a_task();
    stories::no_process_outlives_its_command_or_its_client(&cluster, "1");
    stories::a_session_ends_with_its_task_which_took_no_harm(&cluster, "1", || gate.open());
}
