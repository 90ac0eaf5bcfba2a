//! The cluster that starts and stops by itself.

use std::{fs, os::unix::fs::PermissionsExt};

use muster_testkit::{Signal, process, wait_for};

use crate::{assert_refused, local, shell, sorted_lines, words};

#[test]
fn racing_clients_start_one_cluster() {
    let cluster = local();
    let clients: Vec<_> = (0..20).map(|_| cluster.muster_in_background(&words("submit -- true"))).collect();
    let mut ids: Vec<u32> =
        clients.into_iter().map(|it| it.finish().success().text().trim().parse().unwrap()).collect();

    ids.sort_unstable();
    assert_eq!(ids, (1..=20).collect::<Vec<_>>());
    let folder = cluster.local_folder().unwrap();
    let log = fs::read_to_string(folder.join("log")).unwrap();
    assert_eq!((log.matches("the local cluster is at").count(), log.matches("exiting").count()), (1, 0), "{log}");
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn it_keeps_no_pipe_or_folder_of_its_first_client() {
    let cluster = local();
    let finished = shell(&cluster, r#"id=$(muster submit -- true 2>&1 7>&1); echo "job $id""#).success();

    assert_eq!(finished.text(), "job 1\n");
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", cluster.local_pid().unwrap())).unwrap().to_str(), Some("/"));
}

#[test]
fn its_tasks_get_the_limit_on_open_files_that_it_began_with() {
    let cluster = local();
    assert_eq!(shell(&cluster, "ulimit -Sn 321; muster run --command 'ulimit -Sn'").success().text(), "321\n");

    cluster.write("here.yaml", "{name: here, provider: {type: local}, max: 1}");
    cluster.muster(&words("pool apply -f here.yaml")).success();
    assert_eq!(shell(&cluster, "muster run --pool here --command 'ulimit -Sn'").success().text(), "321\n");
}

#[test]
fn it_leaves_when_idle_and_remembers_its_jobs() {
    let cluster = local();
    let gate = cluster.gate("go");
    let mut submit = cluster.command(&["submit", "--command", &gate.wait()]);
    cluster.spawn(submit.env("MUSTER_LOCAL_IDLE", "100ms")).finish().success();
    let first = cluster.local_pid().unwrap();
    cluster.wait_for_tasks("1", "running", 1);
    assert_eq!(cluster.local_pid(), Some(first));

    gate.open();
    wait_for("the cluster and its keepers to leave", || cluster.processes().is_empty());

    assert!(!cluster.local_folder().unwrap().join("pid").exists());
    assert_eq!(cluster.job("1")["state"], "succeeded");
}

#[test]
fn leaving_never_fails_a_client_that_arrives() {
    let finished = shell(
        &local(),
        "export MUSTER_LOCAL_IDLE=1ms; for i in $(seq 30); do muster run -- echo $i || exit; sleep 0.0$((i % 5)); done",
    );
    let finished = finished.success();
    assert!(finished.text().lines().count() == 30 && !finished.errors().contains("trying again"), "{finished:?}");
}

#[test]
fn a_waiting_client_starts_a_killed_cluster_again() {
    let cluster = local();
    let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; echo before; {}; echo after", ledger.record(), gate.wait());
    let run = cluster.muster_in_background(&["run", "--command", &script]);
    wait_for("the first line", || run.stdout() == "before\n");

    let first = cluster.local_pid().unwrap();
    process::signal(first, Signal::KILL);
    wait_for("another cluster", || cluster.local_pid().is_some_and(|pid| pid != first));
    gate.open();

    assert_eq!(run.finish().success().text(), "before\nafter\n");
    ledger.assert_once_each(1);
}

#[test]
fn stale_records_are_harmless() {
    let cluster = local();
    cluster.muster(&["status"]).success();
    process::signal(cluster.local_pid().unwrap(), Signal::KILL);
    fs::write(cluster.local_folder().unwrap().join("pid"), "nonsense").unwrap();

    assert_eq!(cluster.muster(&words("run -- echo again")).success().text(), "again\n");
}

#[test]
fn a_start_that_fails_says_why() {
    let cluster = local();
    cluster.muster(&["status"]).success();
    let (pid, server) = (cluster.local_pid().unwrap(), cluster.local_folder().unwrap().join("server"));
    process::signal(pid, Signal::TERM);
    wait_for("the cluster to leave", || !process::is_alive(pid));
    fs::remove_dir_all(&server).unwrap();
    fs::write(&server, "in the way").unwrap();

    assert_refused(cluster.muster(&["status"]), 4, "File exists");
}

#[test]
fn a_task_gets_the_folder_and_environment_of_its_own_caller() {
    let cluster = local();
    cluster.write("second/inner/file", "");
    let script = r#"
        FIRST=1 muster run -- true
        cd second
        SECOND=2 muster run --command 'echo "${FIRST-unset} $SECOND ${PWD#*/work/}"'
        SECOND=2 muster run --env SECOND=3 --workdir inner --command 'echo "$SECOND $(ls)"'
        echo "$PWD/inner" | muster run --each - --workdir '{{line}}' -- ls 2> /dev/null"#;

    assert_eq!(sorted_lines(&shell(&cluster, script).success().text()), ["3 file", "file", "unset 2 second"]);
    assert!(!cluster.job("2").to_string().contains("SECOND=") && cluster.job("2")["spec"]["base_env"].is_null());
}
