//! A root agent in a pool whose `user` is `nobody`. `tests/containers` has the same for containers.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use muster_testkit::{Cluster, Daemon, Launch, entries, is_root, require, tool, wait_for, wait_for_some};

use crate::MUSTER;

const PRECIOUS: &str = "only-for-root";

fn apply(cluster: &Cluster, keys: &str) {
    cluster.apply_pool(format!("name: default\n{keys}")).success();
}

fn with_nobody(launch: Launch) -> (Cluster, Daemon) {
    let cluster = Cluster::start(MUSTER, &[]);
    apply(&cluster, "user: nobody");
    let agent = cluster.agent_with("a", launch);
    (cluster, agent)
}

fn two_cpus() -> Launch {
    Launch::flags(&["--cpus", "2"])
}

#[track_caller]
fn run(cluster: &Cluster, flags: &[&str], script: &str) -> String {
    cluster.muster(&[&["run"], flags, &["--command", script]].concat()).success().text()
}

fn folder(cluster: &Cluster, name: &str, mode: u32) -> PathBuf {
    let path = cluster.work().join(name);
    fs::create_dir_all(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    path
}

/// A file that only root can read, in a folder that only root can write.
fn precious(cluster: &Cluster) -> String {
    folder(cluster, "roots", 0o755);
    let file = cluster.write("roots/key", PRECIOUS);
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    file
}

fn nobody(flag: &str) -> String {
    tool::run(&["id", flag, "nobody"]).trim().to_owned()
}

#[track_caller]
fn wait_for_reason(cluster: &Cluster, words: &str) {
    let says_so = |node: muster_testkit::Value| node["reason"].as_str().is_some_and(|reason| reason.contains(words));
    wait_for(&format!("the node's reason to say {words:?}"), || cluster.node("a").is_some_and(says_so));
}

#[test]
fn tasks_and_sessions_are_the_users_and_steps_are_the_agents() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    let seen = cluster.work().join("seen").display().to_string();
    apply(&cluster, &format!("user: nobody\nprepare: [{{run: 'id -u >{seen}'}}]\nchecks: [{{run: 'id -u >{seen}2'}}]"));
    let launch = two_cpus().env("AWS_SECRET_ACCESS_KEY", PRECIOUS).wrapper(&["setpriv", "--groups", "4,6"]);
    let agent = cluster.agent_with("a", launch);
    let script = r#"echo $(id -ru) $(id -u) $(id -g) $(id -G) $USER $LOGNAME $HOME "[$AWS_SECRET_ACCESS_KEY]" >/dev/stdout
                    grep CapPrm /proc/self/status; touch made"#;
    let home = tool::run(&["getent", "passwd", "nobody"]).split(':').nth(5).unwrap().to_owned();
    let [uid, gid, groups] = ["-u", "-g", "-G"].map(nobody);
    let expected = format!("{uid} {uid} {gid} {groups} nobody nobody {home} []\nCapPrm:\t0000000000000000\n");

    assert_eq!(run(&cluster, &["--memory", "64MiB"], script), expected);

    let job = cluster.submit_script(&[], &cluster.gate("never").wait());
    cluster.wait_for_tasks(&job, "running", 1);
    // A new agent has it from the keeper.
    agent.restart();
    let session = || Some(cluster.muster(&["exec", &job, "--", "sh", "-c", script])).filter(|it| it.code == Some(0));
    assert_eq!(wait_for_some("a session", session).text(), expected);
    assert_eq!([seen.clone(), seen + "2"].map(|file| fs::read_to_string(file).unwrap()), ["0\n", "0\n"]);
    cluster.muster(&["job", "cancel", &job]).success();
    cluster.wait(&job).exits_with(1);
}

#[test]
fn a_task_has_the_users_other_groups() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    let groups = cluster.write("group", fs::read_to_string("/etc/group").unwrap() + "lab:x:54321:nobody\n");
    let script = format!(r#"mount --bind {groups} /etc/group && exec "$@""#);
    apply(&cluster, "user: nobody");
    cluster.agent_with("a", two_cpus().wrapper(&["unshare", "--mount", "sh", "-c", &script, "sh"]));

    assert_eq!(run(&cluster, &[], "id -G"), nobody("-G") + " 54321\n");
}

#[test]
fn a_task_gets_at_nothing_of_the_agents() {
    require!(is_root(), "it needs root");
    let (cluster, agent) = with_nobody(two_cpus());
    let gate = cluster.gate("go");
    let neighbour = cluster.submit_script(&[], &gate.wait());
    cluster.wait_for_tasks(&neighbour, "running", 1);
    let records = entries(agent.data_dir()).into_iter().find(|path| path.join("identity.json").exists()).unwrap();
    let slot = entries(&records.join("slots")).remove(0);
    let (data, records, slot, pid) = (agent.data_dir().display(), records.display(), slot.display(), agent.pid());

    let tries = [
        format!("cat {records}/identity.json"),
        format!("cat /proc/{pid}/environ"),
        format!("kill -0 {pid}"),
        "cat /proc/$PPID/environ".to_owned(),
        "kill -0 $PPID".to_owned(),
        format!("cat {slot}/journal"),
        format!("touch {slot}/journal"),
        format!("ls {data}"),
        "ls ../..".to_owned(),
        "touch ../beside".to_owned(),
        "rmdir $MUSTER_CHECKPOINT_DIR".to_owned(),
        "ln -sf /etc/passwd $MUSTER_METRICS_FILE".to_owned(),
    ];
    let script = tries.iter().map(|line| format!("{line} 2>&1 >/dev/null | grep -qi 'permi' || echo '{line}'\n"));

    assert_eq!(run(&cluster, &[], &script.collect::<String>()), "");
    gate.open();
    cluster.wait(&neighbour).success();
}

/// The first attempt saves a checkpoint and fails, and the second makes its outputs from all that it was given.
fn all_files_work(cluster: &Cluster) {
    let (input, store) = (cluster.write("in/text", "input\n"), folder(cluster, "store", 0o777));
    cluster.write("app/sub/file", "upload\n");
    let script = r#"saved=$MUSTER_CHECKPOINT_DIR/deep; set -e
        if [ ! -e $saved ]; then mkdir $saved; echo saved >$saved/state; exit 1; fi
        for file in $saved/state sub/file data/text; do touch $file $file.new; cat $file >>out; done
        echo '{"loss": 7}' >>$MUSTER_METRICS_FILE"#;
    let input = format!("data/text=file://{input}");
    let flags = ["--upload", "app", "--input", &input, "--output", "out", "--retries", "1"];

    let job = cluster.submit_script(&flags, script);
    cluster.wait(&job).success();
    cluster.muster(&["fetch", &job, "fetched"]).success();
    assert_eq!(fs::read_to_string(cluster.work().join("fetched/0/out")).unwrap(), "saved\nupload\ninput\n");
    assert!(cluster.json(&["job", "results", &job]).to_string().contains(r#""loss":7"#));

    let [to, saves] = ["outputs", "saves"].map(|name| format!("file://{}/{name}/", store.display()));
    run(cluster, &[&flags[..], &["--output-to", &to, "--checkpoint-to", &saves]].concat(), script);
    assert_eq!(fs::read_to_string(store.join("outputs/out")).unwrap(), "saved\nupload\ninput\n");
    for made in ["outputs/out", "saves"] {
        assert_eq!(fs::metadata(store.join(made)).unwrap().uid().to_string(), nobody("-u"));
    }
}

#[test]
fn uploads_inputs_outputs_checkpoints_and_metrics_work() {
    require!(is_root(), "it needs root");
    all_files_work(&with_nobody(two_cpus()).0);
}

#[test]
fn they_work_with_a_data_folder_that_the_user_cannot_reach_and_leave_nothing() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    apply(&cluster, "user: nobody");
    let agent = cluster.agent_with("a", two_cpus().data_dir(cluster.home().join("agent")));

    all_files_work(&cluster);

    let lent = PathBuf::from(run(&cluster, &[], "dirname $PWD").trim());
    assert_eq!([cluster.home(), agent.data_dir().into()].map(|it| fs::metadata(it).unwrap().mode() & 0o77), [0, 0]);
    agent.restart();
    wait_for("the tasks' folder to go", || !lent.exists());

    let lent = PathBuf::from(run(&cluster, &[], "dirname $PWD").trim());
    agent.kill();
    wait_for("the keepers to leave", || cluster.keepers().is_empty());
    assert!(!lent.exists(), "{lent:?} stays for an agent that may never come");
}

#[test]
fn an_input_that_root_has_cached_is_not_given_to_the_user() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent_with("a", two_cpus());
    let private = cluster.write("shared/private", "root's");
    fs::set_permissions(&private, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let inputs = [format!("x=file://{private}"), format!("x=file://{}/shared/", cluster.work().display())];
    inputs.iter().for_each(|input| drop(run(&cluster, &["--input", input], "true")));

    apply(&cluster, "user: nobody");

    for input in inputs {
        let job = cluster.submit_script(&["--input", &input], "true");
        cluster.wait(&job).exits_with(1);
        assert!(cluster.tasks(&job)[0]["attempts"][0]["reason"].to_string().contains("Permission denied"));
    }
}

#[test]
fn a_pools_files_are_within_reach_whatever_the_agents_umask() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    let (file, target) =
        (cluster.write("app.txt", "app"), cluster.root().join("opt/app/app.txt").display().to_string());
    apply(&cluster, &format!("user: nobody\nfiles: {{{target}: {file}}}"));
    cluster.agent_with("a", two_cpus().wrapper(&["sh", "-c", r#"umask 077 && exec "$@""#, "sh"]));
    assert_eq!(run(&cluster, &[], &format!("cat {target}")), "app");
}

#[test]
fn the_paths_of_a_job_have_the_users_rights() {
    require!(is_root(), "it needs root");
    let (cluster, agent) = with_nobody(two_cpus());
    let (key, roots) = (precious(&cluster), cluster.work().join("roots").display().to_string());
    let (open, closed) = (folder(&cluster, "open", 0o777), folder(&cluster, "closed", 0o700));
    std::os::unix::fs::symlink(&roots, open.join("door")).unwrap();
    let (open, closed, text) = (open.display().to_string(), closed.display().to_string(), cluster.write("text", "a"));
    let to_roots = format!("file://{roots}/");
    let assert_denied = |job: &str| {
        cluster.wait(job).exits_with(1);
        let reason = cluster.tasks(job)[0]["attempts"][0]["reason"].to_string();
        assert!(reason.contains("Permission denied"), "job {job}: {reason}");
    };

    for flags in [
        &["--input", &format!("stolen=file://{key}")][..],
        &["--input", "stolen=file:///proc/self/environ"],
        &["--input", "stolen=file:///proc/thread-self/environ"],
        &["--input", &format!("door/planted=file://{text}"), "--workdir", &open],
        &["--workdir", &closed],
        &["--output", "out", "--output-to", &to_roots],
    ] {
        assert_denied(&cluster.submit_script(flags, "touch out"));
    }

    let gate = cluster.gate("go");
    let adopted = cluster.submit_script(&["--output", "out", "--output-to", &to_roots], &(gate.wait() + "; touch out"));
    cluster.wait_for_tasks(&adopted, "running", 1);
    agent.restart();
    gate.open();
    assert_denied(&adopted);
    assert_eq!(entries(Path::new(&roots)), [PathBuf::from(key)]);
}

/// The test makes the hard links, as the kernel lets a task do where `fs.protected_hardlinks` is off.
#[test]
fn a_link_gets_no_file_of_roots_into_the_outputs_or_a_checkpoint() {
    require!(is_root(), "it needs root");
    let (cluster, agent) = with_nobody(two_cpus());
    let (key, gate) = (precious(&cluster), cluster.gate("go"));
    let script = format!(
        "[ $MUSTER_ATTEMPT = 1 ] || {{ cat $MUSTER_CHECKPOINT_DIR/*; exit 0; }}; ln -s {key} soft; echo mine >own; {}; exit 1",
        gate.wait()
    );
    let [packed, saved] = [["--output", "*"], ["--retries", "1"]].map(|flags| cluster.submit_script(&flags, &script));
    let lent = wait_for_some("both tasks to run", || {
        let lent = fs::read_dir(agent.data_dir().join("tasks")).ok()?.map(|entry| entry.unwrap().path());
        Some(lent.filter(|lent| lent.join("work/own").exists()).collect::<Vec<_>>()).filter(|lent| lent.len() == 2)
    });
    for place in lent.iter().flat_map(|lent| [lent.join("work/hard"), lent.join("checkpoint/hard")]) {
        fs::hard_link(&key, place).unwrap();
    }
    gate.open();

    cluster.wait(&packed).exits_with(1);
    cluster.muster(&["fetch", &packed, "fetched"]).success();
    assert_eq!(entries(&cluster.work().join("fetched/0")), [cluster.work().join("fetched/0/own")]);
    assert!(cluster.logs(&packed, 0).errors().contains("\"hard\" was not kept: Permission denied"));
    cluster.wait(&saved).success();
    assert_eq!(cluster.logs(&saved, 0).text(), "");
    assert!(cluster.muster(&["events", "--job", &saved]).text().contains("\"hard\" belongs to another user"));
    let found = fs::metadata(key).unwrap();
    assert_eq!((found.uid(), found.mode() & 0o777), (0, 0o600));
}

#[test]
fn an_unknown_user_takes_the_nodes_out_at_once_and_charges_no_task() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    let check = "checks: [{run: 'true'}]";
    apply(&cluster, check);
    let _agents = ["a", "b"].map(|name| cluster.agent(name, &["--cpus", "1"]));
    assert_eq!(run(&cluster, &["--array", "0-1"], "id -u"), "0\n0\n");

    apply(&cluster, &format!("{check}\nuser: no-such-user"));
    let job = cluster.submit_script(&["--array", "0-1"], "id -un");
    cluster.wait_for_node("a", "quarantined");
    cluster.wait_for_node("b", "quarantined");
    wait_for_reason(&cluster, "the pool's user \"no-such-user\": this machine has no such user");

    apply(&cluster, &format!("{check}\nuser: nobody"));
    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job), [["succeeded"], ["succeeded"]]);
    assert_eq!(cluster.muster(&["logs", &job]).text(), "nobody\nnobody\n");
}

#[test]
fn an_agent_that_is_not_root_runs_tasks_only_as_itself() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    apply(&cluster, "user: daemon");
    let wrapper = ["setpriv", "--reuid", &nobody("-u"), "--regid", &nobody("-g"), "--clear-groups"];
    cluster.spawn_agent("a", two_cpus().binary(cluster.public_binary()).wrapper(&wrapper));
    let job = cluster.submit_script(&[], "id -un");

    wait_for_reason(&cluster, "start it as root, or as that user");

    apply(&cluster, "user: nobody");
    cluster.wait(&job).success();
    assert_eq!(cluster.outcomes(&job), [["succeeded"]]);
    assert_eq!(cluster.logs(&job, 0).text(), "nobody\n");
}

#[test]
fn a_token_file_that_the_user_can_read_keeps_the_node_out() {
    require!(is_root(), "it needs root");
    let cluster = Cluster::start(MUSTER, &[]);
    apply(&cluster, "user: nobody");
    let file = cluster.write("join.token", cluster.token("join"));
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    cluster.spawn_agent("a", Launch::flags(&["--token-file", &file]));

    wait_for_reason(&cluster, "it could read the agent's token");

    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    assert!(run(&cluster, &[], &format!("cat {file} 2>&1 || true")).contains("Permission denied"));
}
