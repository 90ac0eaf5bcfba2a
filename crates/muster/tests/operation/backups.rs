use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use muster_testkit::{Cluster, Daemon, Launch, Postgres, files_under, json, wait_for};

use crate::{
    MUSTER,
    belongings::Belongings,
    cloud::Cloud,
    minio::{Scene, authorized, require_minio},
};

fn restored(cluster: &Cluster, name: &str, flags: &[&str], launch: Launch) -> Daemon {
    let folder = cluster.root().join(name);
    let mut restore = cluster.command_with(&launch);
    restore.args(["restore", "backup.tar", "--data-dir"]).arg(&folder).args(flags);
    cluster.spawn(&mut restore).finish().success();
    // The storage is noted in the database, so the server needs no flag for it.
    let db = flags.iter().position(|flag| *flag == "--db").map_or(&[][..], |at| &flags[at..at + 2]);
    cluster.start_server(launch.with_flags(db).data_dir(folder))
}

fn number(id: &str) -> u64 {
    id.parse().unwrap()
}

#[test]
fn restore() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "2"]);
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let known = cluster.submit_script(&[], &format!("{}; {}; echo known", starts.record(), gate.wait()));
    cluster.wait_for_tasks(&known, "running", 1);
    let once = cluster.submit_script(&["--on-node-fault", "fail", "--cpus", "64"], "true");
    cluster.muster(&["backup", "backup.tar"]).success();

    cluster.agent("late", &["--cpus", "1"]);
    let forgotten = cluster.submit_script(&["--array", "1-2"], &format!("{}; {}", starts.record(), gate.wait()));
    wait_for("all three to start", || starts.len() == 3);
    cluster.server().kill();
    restored(&cluster, "restored", &[], Launch::default());

    wait_for("both strangers to be named", || cluster.messages("unknown_attempt").len() == 2);
    let strangers = || starts.starts().into_iter().filter(|start| start.job == forgotten);
    wait_for("them to be stopped", || strangers().all(|start| !muster_testkit::process::is_alive(start.pid)));
    gate.open();
    cluster.wait(&known).success();
    assert_eq!((starts.counts(1 + 2), cluster.logs(&known, 0).text().as_str()), (vec![1, 1, 1], "known\n"));
    assert_eq!(cluster.job(&once)["state"], "held");
    assert_eq!(cluster.messages("restored").len(), 1);

    let next = cluster.submit_script(&["--array", "1-6"], "true");
    cluster.wait(&next).success();
    assert!(number(&next) > number(&forgotten));
    cluster.muster(&["job", "show", &forgotten]).exits_with(2);
    cluster.wait_for_node("late", "ready");
}

#[test]
fn a_machine_from_after_the_backup_is_named_as_it_is_deleted_and_its_name_is_not_reused() {
    let cloud = Cloud::start();
    cloud.apply(json!({"min": 0, "max": 1}));
    cloud.muster(&["backup", "backup.tar"]).success();
    let job = cloud.submit_script(&[], &cloud.gate("never").wait());
    cloud.wait_for_tasks(&job, "running", 1);
    let stranger = cloud.machines().remove(0);

    cloud.server().kill();
    restored(&cloud, "restored", &[], Launch::default());

    cloud.wait_until_empty();
    assert!(cloud.muster(&["events"]).text().contains(&stranger));
    cloud.muster(&["run", "--", "true"]).success();
    assert_eq!(cloud.asked("launch").len(), 2);
}

#[test]
fn a_cluster_moves_to_postgres_to_object_storage_and_back() {
    require_postgres!();
    require_minio!();
    let scene = Scene::new(&[]);
    let agent = scene.agent("a", &["--cpus", "1"]);
    let belongings = Belongings::leave(&scene);
    let viewer = scene.create_token("ada", "viewer");
    scene.muster(&["node", "drain", "a"]).success();
    agent.kill();
    let (jobs, with_keys) = (scene.json(&["job", "list"]), || authorized(scene.store, &[]));
    let folder = scene.server().data_dir().to_string_lossy().into_owned();
    let refused = scene.muster(&["backup", "backup.tar", "--data-dir", &folder]).exits_with(2);
    assert!(refused.errors().contains("leave out --data-dir"), "{refused:?}");

    scene.server().terminate();
    scene.muster(&["backup", "backup.tar", "--data-dir", &folder]).success();
    let (first, second) = (Postgres::start(), Postgres::start());
    let homes: [&[&str]; 3] = [&["--db", &first.url()], &["--db", &second.url(), "--storage", "s3://data/moved"], &[]];
    for (step, flags) in homes.into_iter().enumerate() {
        let server = restored(&scene, &format!("home{step}"), flags, with_keys());
        assert_eq!(scene.json(&["job", "list"]), jobs);
        scene.spawn(scene.command(&["status"]).env("MUSTER_TOKEN", &viewer)).finish().success();
        if !flags.is_empty() {
            if step == 1 {
                scene.muster(&["backup", "backup.tar"]).success();
            }
            server.kill();
            if step == 0 {
                let words =
                    ["backup", "backup.tar", "--data-dir", server.data_dir().to_str().unwrap(), "--db", flags[1]];
                wait_for("the lock to go", || {
                    first.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
                });
                scene.muster(&words).success();
            }
        }
    }
    scene.stop_store();
    scene.agent("b", &["--cpus", "1"]);
    belongings.prove(&scene);
}

#[test]
fn a_restore_that_failed_is_run_again_and_still_replaces_nothing() {
    require_postgres!();
    let (cluster, postgres) = (Cluster::start(MUSTER, &[]), Postgres::start());
    let job = cluster.submit_script(&["--each", &cluster.write("lines", "a\n")], "true");
    cluster.muster(&["backup", "backup.tar"]).success();
    cluster.server().terminate();
    let folder = cluster.root().join("restored").to_string_lossy().into_owned();
    let refusal = |flags: &[&str]| {
        cluster.muster(&[&["restore", "backup.tar", "--data-dir", &folder], flags].concat()).exits_with(2).errors()
    };

    refusal(&["--db", "sqlite:typo/muster.db"]);
    let other = format!("sqlite:{}/muster.db", cluster.server().data_dir().display());
    assert!(refusal(&["--db", &other]).contains("exists already"));

    // The first try makes the tables, and the second fails at its last step.
    assert!(refusal(&["--db", &postgres.url(), "--storage", "file:///dev/null/x"]).contains("storage"));
    postgres.sql("ALTER TABLE muster.jobs ADD CONSTRAINT never CHECK (false)");
    let flags = ["--db", &postgres.url(), "--storage", &format!("file://{}/files", cluster.root().display())];
    assert!(refusal(&flags).contains("cannot write to the database"));
    postgres.sql("ALTER TABLE muster.jobs DROP CONSTRAINT never");
    restored(&cluster, "restored", &flags, Launch::default());
    cluster.agent("a", &[]);
    cluster.wait(&job).success();
}

#[test]
fn a_token_whose_file_the_backup_lacks_stays_valid() {
    let cluster = Cluster::start(MUSTER, &[]);
    let join = cluster.token("join");
    fs::remove_file(cluster.server().data_dir().join("join.token")).unwrap();
    cluster.muster(&["backup", "backup.tar"]).success();
    cluster.server().kill();
    restored(&cluster, "restored", &[], Launch::default());
    cluster.agent_with("a", Launch::default().env("MUSTER_TOKEN", &join));
}

#[test]
fn no_file_goes_while_a_backup_is_being_sent() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "1"]);
    // More than the sockets hold, and before the other job's file in the archive.
    let jobs = ["head -c 40000000 /dev/zero", "seq 30000"].map(|script| cluster.submit_script(&[], script));
    jobs.iter().for_each(|job| drop(cluster.wait(job).success()));
    let (gate, folder) = (cluster.gate("go"), cluster.server().data_dir().to_owned());
    let download = format!(
        "curl -sSf --cacert {}/ca.pem -H 'Authorization: Bearer {}' {}/v1/backup | {{ {}; cat; }} > backup.tar",
        folder.display(),
        cluster.token("admin"),
        cluster.url(),
        gate.wait()
    );
    let download = cluster.spawn(cluster.program("sh").args(["-c", &download]).env("MUSTER_TASK_INDEX", "0"));
    crate::wait_for_line(&cluster.server(), "sending a backup", 1);

    cluster.muster(&["job", "delete", &jobs[1]]).success();
    cluster.muster(&["run", "--", "seq", "9000"]).success();
    gate.open();
    download.finish().success();

    wait_for("the deleted job's file to go", || !folder.join("output/2.pack").exists());
    cluster.server().kill();
    restored(&cluster, "restored", &[], Launch::default());
    assert!(cluster.logs(&jobs[1], 0).text().ends_with("\n30000\n"));
}

#[test]
fn a_restore_replaces_nothing_and_takes_only_a_whole_backup() {
    require_postgres!();
    let postgres = Postgres::start();
    let cluster = Cluster::start(MUSTER, &["--db", &postgres.url()]);
    cluster.muster(&["backup", "backup.tar"]).success();
    let path = cluster.work().join("backup.tar");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let whole = fs::read(&path).unwrap();
    let refusal = |file: &str, folder: &Path, flags: &[&str]| {
        let words = [&["restore", file, "--data-dir", folder.to_str().unwrap()], flags].concat();
        cluster.muster(&words).exits_with(2).errors()
    };

    let (mut flipped, fresh) = (whole.clone(), cluster.root().join("fresh"));
    flipped[20_000] ^= 1;
    let at = whole.windows(10).position(|bytes| bytes == br#""format":1"#).unwrap();
    let newer = [&whole[..at + 9], b"9", &whole[at + 10..]].concat();
    for (bytes, cause) in [
        (&flipped[..], "checksum of muster.db"),
        (&whole[..whole.len() / 2], "cut short"),
        (&whole[..0], "not a backup"),
        (b"name: a job\n", "not a backup"),
        (&newer, "format 9"),
    ] {
        let said = refusal(&cluster.write("bad.tar", bytes), &fresh, &[]);
        assert!(said.contains(cause) && !fresh.exists(), "{said}");
    }
    assert!(refusal("backup.tar", cluster.server().data_dir(), &[]).contains("is not empty"));
    assert!(refusal("backup.tar", &fresh, &["--db", &postgres.url()]).contains("holds a cluster already"));

    cluster.server().kill();
    cluster.muster(&["backup", "backup.tar"]).exits_with(4);
    assert!(fs::read(&path).unwrap() == whole && files_under(&cluster.work()).len() == 2);
    restored(&cluster, "fresh", &[], Launch::default());
}
