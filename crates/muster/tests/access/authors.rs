//! Each change is an event that names the token which asked for it.

use muster_testkit::{Cluster, Value};

use crate::MUSTER;

#[test]
fn every_change_is_an_event_with_its_author() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "1"]);
    for (name, role) in [("ada", "user"), ("ops", "admin")] {
        cluster.write(name, cluster.create_token(name, role));
    }
    cluster.write("job.yaml", format!("command: {:?}", cluster.gate("never").wait()));
    cluster.write("pool.yaml", "name: lab");
    let change = |author: &str, line: &str, kind: &str| {
        let before = cluster.events().len();
        let words: Vec<_> = ["--token-file", author].into_iter().chain(line.split(' ')).collect();
        cluster.muster(&words).success();
        let new = cluster.events().split_off(before);
        assert!(new.iter().any(|event| event["kind"] == kind && event["author"] == author), "{line}: {new:?}");
    };

    change("ada", "submit -f job.yaml", "job_submitted");
    cluster.wait_for_tasks("1", "running", 1);
    change("ops", "exec 1 -- true", "exec_opened");
    change("ada", "job hold 1", "job_held");
    change("ops", "job resume 1", "job_resumed");
    change("ops", "node drain a", "node_draining");
    change("ada", "job cancel 1", "job_canceling");
    cluster.wait("1").exits_with(1);
    change("ada", "job retry 1", "job_retried");
    change("ops", "job cancel 1", "job_canceling");
    change("ada", "job delete 1", "job_deleted");
    change("ops", "node resume a", "node_ready");
    change("ops", "node resume a", "node_resumed");
    change("ops", "node remove a", "node_terminating");
    change("ops", "pool apply -f pool.yaml", "pool_applied");
    change("ops", "pool delete lab", "pool_deleted");
    change("ops", "token create eve --role viewer", "token_created");
    change("ops", "token revoke eve", "token_revoked");
    change("ops", "secret set KEY --file pool.yaml", "secret_set");
    change("ops", "secret delete KEY", "secret_deleted");

    let before = cluster.events();
    cluster.restart_server();
    assert_eq!(cluster.events()[..before.len()], before);
    let author_of = |kind: &str| before.iter().find(|event| event["kind"] == kind).unwrap()["author"].clone();
    assert_eq!([author_of("node_joined"), author_of("node_removed")], [Value::Null, "ops".into()]);
    let text = cluster.muster(&["events", "--job", "1"]).text();
    assert!(text.contains("job_submitted     ada       ada submitted job 1"), "{text}");
}
