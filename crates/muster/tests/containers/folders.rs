//! The working folder and volumes, under any user.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use muster_testkit::wait_for;

use crate::yard::{MACHINE_SOCKET, Yard};

fn fetched(yard: &Yard, job: &str, path: &str) -> String {
    yard.muster(&["fetch", job, "results"]).success();
    fs::read_to_string(yard.work().join("results/0").join(path)).unwrap()
}

#[test]
fn an_images_user_gets_inputs_and_its_outputs_are_stored() {
    require_docker!();
    let (yard, _) = Yard::ready(1);
    let image = yard.image("user", &["USER 1234"]);
    let input = format!("sub/text=file://{}", yard.write("text", "given\n"));
    let out = format!("file://{}/out", yard.work().display());

    let flags = ["--input", &input, "--output", "sub/*", "--output-to", &out];
    yard.wait(&yard.submit_in(&image, &flags, "echo added >> sub/text")).success();

    assert_eq!(fs::read_to_string(yard.work().join("out/sub/text")).unwrap(), "given\nadded\n");
}

#[test]
fn an_images_user_can_write_in_a_lent_folder_and_gains_no_right_to_a_workdir() {
    require_docker!();
    let (yard, _) = Yard::ready(1);
    let image = yard.image("user", &["USER 1234"]);
    yard.write("project/data/log", "uploaded\n");
    let (closed, open) = (yard.folder("closed", 0o755), yard.folder("open", 0o777));
    std::os::unix::fs::chown(&closed, Some(4321), Some(4321)).unwrap();
    let run = |flags: &[&str], script| {
        let job = yard.submit_script(&[&["--image", &image, "--output", "data"], flags].concat(), script);
        yard.wait(&job).success();
        fetched(&yard, &job, "data/log")
    };
    let fresh = "[ -z \"$(ls -A)\" ] && mkdir data && echo $PWD $(id -u) > data/log";

    assert_eq!(run(&["--upload", "project"], "id -u >> data/log && touch data/new"), "uploaded\n1234\n");
    assert_eq!(run(&[], fresh), "/muster/work 1234\n");
    assert_eq!(run(&["--workdir", &open], fresh), format!("{open} 1234\n"));
    yard.wait(&yard.submit_script(&["--image", &image, "--workdir", &closed], "[ $(id -u) = 1234 ] && ! mkdir data"))
        .success();
    assert_eq!(fs::metadata(&closed).unwrap().mode() & 0o777, 0o755);
}

#[test]
fn an_agent_that_is_not_root_keeps_and_clears_what_root_wrote() {
    require_docker!("setpriv");
    let yard = Yard::new(&[]);
    let group = format!("--groups={}", fs::metadata(MACHINE_SOCKET).unwrap().gid());
    let launch =
        yard.launch(1).binary(yard.public_binary()).wrapper(&["setpriv", "--reuid=65534", "--regid=65534", &group]);
    let agent = yard.agent_with("a", launch);
    let data = yard.folder("data", 0o755);
    yard.write("data/input", "");
    let script = "umask 077; mkdir -p out/deep; echo secret > out/deep/file; chmod 700 .";

    let flags = ["--output", "out", "--volume", &format!("{data}:/muster/work/in/data")];
    let job = yard.submit_in(&yard.image("plain", &[]), &flags, script);

    yard.wait(&job).success();
    assert_eq!(fetched(&yard, &job, "out/deep/file"), "secret\n");
    let left = || yard.run_program(&["find", agent.data_dir().to_str().unwrap(), "-user", "root"]);
    wait_for("root's files to be removed", || left().is_empty());
    assert_eq!(fs::metadata(&data).unwrap().mode() & 0o777, 0o755);
}

#[test]
fn a_container_sees_its_volumes_and_nothing_beside_them() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let (input, output) = (yard.folder("host/in", 0o755), yard.folder("host/out", 0o755));
    let setting = yard.write("host/setting", "one file\n");
    yard.write("host/in/text", "text\n");
    let script = format!("cat /in/text /etc/setting > {output}/copy; ls {output}/..; ! touch /in/new");
    let volumes =
        [format!("--volume={input}:/in:ro"), format!("--volume={output}"), format!("--volume={setting}:/etc/setting")];

    let job = yard.submit_script(&["--image", &image, &volumes[0], &volumes[1], &volumes[2]], &script);

    yard.wait(&job).success();
    assert_eq!(yard.logs(&job, 0).text(), "out\n");
    assert_eq!(fs::read_to_string(format!("{output}/copy")).unwrap(), "text\none file\n");
}

#[test]
fn own_mistake() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let (typo, folder) = (format!("{}/typo", yard.work().display()), yard.folder("data", 0o755));

    for (flag, cause) in [
        (format!("--volume={typo}:/data"), typo.as_str()),
        (format!("--workdir={typo}"), &typo),
        (format!("--volume={folder}:/maker"), "not a directory"),
    ] {
        let job = yard.submit_script(&["--image", &image, &flag], "true");
        wait_for("the job to stop", || matches!(yard.job(&job)["state"].as_str(), Some("failed" | "held")));
        yard.wait_for_why(&job, cause);
    }

    assert!(!Path::new(&typo).exists());
    assert_eq!(yard.node_state("a"), "ready");
    yard.wait(&yard.submit_in(&image, &[], "true")).success();
    yard.wait_for_no_container();
}
