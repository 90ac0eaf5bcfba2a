//! What a machine is launched with: its variables, its token and its script.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use muster_testkit::{
    Cluster, Launch, Signal, Work, has_program, is_root, json, process, require, text, wait_for, wait_for_some,
};

use crate::{
    MUSTER,
    cloud::{Act, Call, Cloud},
};

/// The launch of a machine on which the test starts what it likes.
fn bare_machine(cloud: &Cloud, pool: muster_testkit::Value) -> Call {
    cloud.on("launch", |_| Act::Dud);
    cloud.apply(pool);
    cloud.wait_for_calls("launch", 1).remove(0)
}

fn script(cloud: &Cloud, launch: &Call) -> String {
    cloud.write(&format!("{}.sh", launch.id()), text(&launch.input["user_data"]))
}

fn user_data(cloud: &Cloud, launch: &Call) -> Command {
    let mut command = cloud.program_on(&launch.id(), "/bin/sh");
    command.arg(script(cloud, launch));
    command
}

/// A folder with what the script needs, and this one program to download with.
fn tools_with(cloud: &Cloud, downloader: &str) -> PathBuf {
    let (tools, path) = (cloud.work().join(format!("tools-{downloader}")), env::var_os("PATH").unwrap());
    fs::create_dir(&tools).unwrap();
    for tool in [downloader, "sha256sum", "chmod", "mkdir", "mv", "rm", "sleep", "head", "tr", "uname"] {
        let found = env::split_paths(&path).map(|folder| folder.join(tool)).find(|path| path.exists());
        symlink(found.unwrap(), tools.join(tool)).unwrap();
    }
    tools
}

#[test]
fn user_data_starts_one_agent_that_is_started_again() {
    let scratch = Cluster::new(MUSTER);
    let installed = scratch.work().join("muster");
    scratch.spawn(scratch.program("cp").arg(MUSTER).arg(&installed)).finish().success();
    let cloud = Cloud::with_server(Launch::default().binary(&installed));
    fs::rename(scratch.write("next", "half of a newer release"), &installed).unwrap();
    let launch = bare_machine(&cloud, json!({"min": 1, "node": {"cpus": 1.5, "memory": "3GiB"}}));
    let name = launch.id();
    assert!(text(&launch.input["user_data"]).len() < 8 << 10);

    let together = [(); 2].map(|()| cloud.spawn(&mut user_data(&cloud, &launch)));
    together.into_iter().for_each(|run| drop(run.finish().success()));
    let work = Work::submit(&cloud, "work", 1, &[]);
    work.wait_until_running();
    assert!(cloud.spawn(&mut user_data(&cloud, &launch)).finish().success().errors().contains("runs already"));

    let node = cloud.node(&name).unwrap();
    assert_eq!(
        [&node["pool"], &node["cpus"], &node["memory_bytes"]],
        [&json!("cloud"), &json!(1.5), &json!(3u64 << 30)]
    );
    let mut agents = cloud.processes_on(&name, "agent");
    agents.sort_by_key(|pid| process::arguments(*pid).len());
    let [agent, supervisor] = agents[..] else { panic!("{agents:?}") };
    process::signal(agent, Signal::KILL);
    wait_for("another agent", || {
        cloud.processes_on(&name, "agent").iter().any(|pid| ![agent, supervisor].contains(pid))
    });
    work.ends_undisturbed(&cloud);
}

#[test]
fn user_data_needs_no_root_no_home_and_no_curl() {
    require!(has_program("wget"), "it needs `wget`");
    let cloud = Cloud::start();
    let launch = bare_machine(&cloud, json!({"min": 1}));
    let tools = tools_with(&cloud, "wget");
    let mut command = cloud.program_on(&launch.id(), "env");
    if is_root() {
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env"]);
    }
    command.arg(format!("PATH={}", tools.display())).args(["/bin/sh", &script(&cloud, &launch)]);

    cloud.spawn(command.env_remove("HOME").env("MUSTER_HOME", cloud.work().join("state"))).finish().success();

    let user = cloud.muster(&["run", "--", "/usr/bin/id", "-u"]).success().text();
    assert_ne!(user.trim(), "0");
}

#[test]
fn user_data_gets_past_the_users_certificate_and_a_wrong_clock() {
    let programs = ["curl", "wget", "openssl", "faketime"];
    require!(programs.into_iter().all(has_program), "it needs {programs:?}");
    let scratch = Cluster::new(MUSTER);
    let pair = "req -x509 -nodes -subj /CN=site -newkey ec -pkeyopt ec_paramgen_curve:P-256 -out site -keyout key";
    scratch.spawn(scratch.program("openssl").args(pair.split(' '))).finish().success();
    let [site, key] = ["site", "key"].map(|name| scratch.work().join(name).to_string_lossy().into_owned());

    for (flags, clock) in [(&["--tls-cert", &site, "--tls-key", &key][..], "+0d"), (&[], "-400d")] {
        let cloud = Cloud::with_server(Launch::flags(flags));
        cloud.write("cloud/own", "#!/bin/sh\necho muster has arrived\n");
        let launch = bare_machine(&cloud, json!({"min": 1, "agent": "own"}));
        for downloader in ["curl", "wget"] {
            let mut command = cloud.program_on(&launch.id(), "faketime");
            command.args(["-f", clock, "env", &format!("PATH={}", tools_with(&cloud, downloader).display())]);
            command.args(["/bin/sh", &script(&cloud, &launch)]).env("MUSTER_DATA_DIR", downloader);
            // As clouds often set them. Nothing listens at this proxy.
            command.env("no_proxy", ".internal").env("https_proxy", format!("http://{}:1", cloud.address().ip()));
            assert!(cloud.spawn(&mut command).finish().success().errors().contains("muster has arrived"));
        }
    }
}

#[test]
fn user_data_takes_nothing_from_another_clusters_server() {
    let (cloud, other) = (Cloud::start(), Cluster::start(MUSTER, &[]));
    let mut launch = bare_machine(&cloud, json!({"min": 1}));
    launch.input["user_data"] = text(&launch.input["user_data"]).replace(&cloud.url(), &other.url()).into();

    let run = cloud.spawn(&mut user_data(&cloud, &launch));

    wait_for("a second try", || run.stderr().matches("trying again").count() >= 2);
    assert!(run.stderr().contains("certificate"), "{}", run.stderr());
}

#[test]
fn user_data_runs_the_pools_own_agent_only_once_it_is_whole() {
    let cloud = Cloud::start();
    let own = [fs::read(MUSTER).unwrap(), b"another build".to_vec()].concat();
    cloud.write("cloud/own", &own);
    let launch = bare_machine(&cloud, json!({"min": 1, "agent": "own"}));
    let stored = fs::read_dir(cloud.server().data_dir().join("programs")).unwrap().next().unwrap().unwrap();
    let (stored, folder) = (stored.path().join("muster"), cloud.work().join("node"));
    let intact = cloud.work().join("intact");
    fs::rename(&stored, &intact).unwrap();
    fs::write(&stored, &own[..1000]).unwrap();

    let run = cloud.spawn(user_data(&cloud, &launch).env("MUSTER_DATA_DIR", &folder));

    wait_for("the damage to be found", || run.stderr().contains("does not have the SHA-256"));
    fs::rename(intact, stored).unwrap();
    run.finish().success();
    cloud.wait_for_node(&launch.id(), "ready");
    assert!(fs::read(folder.join("muster")).unwrap() == own);
}

#[test]
fn an_agent_that_cannot_run_is_reported_with_the_cause() {
    let cloud = Cloud::start();
    cloud.write("cloud/for-another-cpu", [b"\x7fELF\x02\x01\x01".as_slice(), &[0; 200]].concat());
    let launch = bare_machine(&cloud, json!({"min": 1, "agent": "for-another-cpu"}));

    cloud.spawn(&mut user_data(&cloud, &launch)).finish();

    cloud.wait_for_words(&["why", "--pool", "cloud"], "the agent's program cannot run on this Linux");
    assert_eq!(cloud.wait_for_calls("terminate", 1)[0].id(), launch.id());
    let again = cloud.spawn(&mut user_data(&cloud, &launch)).finish().exits_with(1);
    assert!(again.errors().contains("410"), "{again:?}");
}

#[test]
fn a_machines_token_is_good_for_one_machine_and_one_join() {
    let cloud = Cloud::start();
    bare_machine(&cloud, json!({"min": 2}));
    let launches = cloud.wait_for_calls("launch", 2);
    let (own, other) = (&launches[0], launches[1].id());
    let with_token = |words: &[&str]| cloud.spawn(cloud.program(MUSTER).args(words).envs(own.env()));
    let is_refused = |words: &[&str], cause: &str| {
        let agent = with_token(words);
        wait_for(&format!("{words:?} to be refused for {cause:?}"), || agent.stderr().contains(cause));
    };

    with_token(&["status"]).finish().exits_with(4);
    is_refused(&["agent", "--name", &other], "join token");
    is_refused(&["agent", "--name", "stranger"], "join token");
    let mut as_other = own.clone();
    as_other.input["user_data"] = text(&own.input["user_data"]).replace(&own.id(), &other).into();
    let run = cloud.spawn(&mut user_data(&cloud, &as_other));
    wait_for("the download to be refused", || run.stderr().contains("401"));
    assert_eq!(cloud.nodes_in("provisioning").len(), 2);

    let first = with_token(&["agent"]);
    cloud.wait_for_node(&own.id(), "ready");
    drop(first);
    is_refused(&["agent", "--data-dir", "copy"], "good for one join");
    let _restarted = with_token(&["agent"]);
    cloud.muster(&["run", "--", "true"]).success();
}

#[test]
fn tasks_steps_and_checks_see_none_of_the_agents_variables() {
    let cloud = Cloud::start();
    let note = |name: &str| format!("env > {}/{name}.env", cloud.work().display());
    let pool =
        json!({"min": 1, "node": {"cpus": 1, "memory": "1GiB"}, "prepare": [note("step")], "checks": [note("check")]});
    let launch = bare_machine(&cloud, pool);
    let mut variables = launch.env();
    variables.insert("MUSTER_DATA_DIR".into(), cloud.work().join("data").display().to_string());
    let _agent = cloud.spawn(cloud.program(MUSTER).arg("agent").envs(&variables));

    cloud.muster(&["run", "--command", &note("task")]).success();

    assert!(cloud.work().join("data").is_dir() && variables.len() == 7);
    for name in ["step", "check", "task"] {
        let read = || fs::read_to_string(cloud.work().join(format!("{name}.env"))).ok();
        let seen = wait_for_some(name, || read().filter(|seen| seen.contains("MUSTER_NODE=")));
        assert!(!variables.keys().any(|variable| seen.contains(variable)), "{name}: {seen}");
    }
}
