//! What goes in and out of S3 when nothing breaks.

use std::{fs, os::unix::fs::FileExt, path::PathBuf, time::Duration};

use muster_testkit::{Cluster, files_under, process, wait_for};

use crate::{
    MUSTER,
    minio::{PASSWORD, Scene, USER, aimed_at, authorized, require_minio},
    reason,
    relay::Relay,
};

#[test]
fn one_task_for_each_object_whatever_its_name() {
    require_minio!();
    let scene = Scene::new(&[]);
    scene.join("a", "2");
    let names = ["100%", "a b", "a..b", "deep/%2e%2e", "q?x=1#top", "{{index}}", "é+&"];
    names.iter().for_each(|name| scene.put(&format!("in/{name}"), name));
    scene.put("in/empty folder/", "");
    scene.put("in-other/x", "");
    scene.write("project/mark", "!");
    scene.write(
        "job.yaml",
        "each: s3://data/in/\nupload: project\ninputs: {sub/text: '{{url}}'}\n\
         command: cat sub/text mark > 'r#1'; printf %s {{name}}\noutputs: r*\noutput_to: s3://data/out/{{name}}",
    );

    let submit = scene.spawn(&mut scene.command_with(&authorized(scene.store, &["submit", "-f", "job.yaml"])));
    let job = submit.finish().success().text().trim().to_owned();

    scene.wait(&job).success();
    assert_eq!(scene.tasks(&job).len(), names.len());
    for (index, name) in (0..).zip(names) {
        assert_eq!(scene.logs(&job, index).text(), name);
        assert_eq!(scene.get(&format!("out/{name}/r#1")), Some(format!("{name}!")));
    }
    assert_eq!(scene.job(&job)["spec"]["output_to"], "s3://data/out/{{name}}");
    assert!(scene.muster(&["fetch", &job, "here"]).exits_with(2).errors().contains("s3://data/out/{{name}}"));
}

#[test]
fn a_listing_goes_past_its_first_page() {
    require_minio!();
    let scene = Scene::around(Cluster::new(MUSTER));
    let file = scene.write("x", "x");
    assert!(scene.curl("/many/[0001-1005]", &["-T", &file, "--parallel", "--parallel-max", "8"]).status.success());

    let flags = ["submit", "--dry-run", "--json", "--each", "s3://data/many/", "--", "true"];
    let preview = scene.spawn(&mut scene.command_with(&authorized(scene.store, &flags))).finish().success().json();

    assert_eq!(preview["tasks"], 1005);
    assert_eq!(preview["first"][1]["params"]["url"], "s3://data/many/0002");
}

#[test]
fn a_shared_input_is_downloaded_once_and_no_task_spoils_it() {
    require_minio!();
    const SIZE: usize = 4 << 20;
    let scene = Scene::new(&[]);
    let relay = Relay::to(scene.store);
    scene.agent_with("a", authorized(relay.address, &["--cpus", "4"]));
    scene.put("model/weights", "1".repeat(SIZE));
    let flags = ["--array", "0-11", "--input", "m=s3://data/model/", "--input", "w=s3://data/model/weights"];
    let run = || {
        let job = scene.submit_script(&flags, "head -qc2 w m/weights; for f in w m/weights; do echo xx 1<>$f; done");
        scene.wait(&job).success();
        (0..12).map(|index| scene.logs(&job, index).text()).collect::<String>()
    };

    assert_eq!(run(), "1111".repeat(12));
    assert_eq!(relay.received() / SIZE, 1);
    scene.put("model/weights", "2".repeat(SIZE));
    assert_eq!(run(), "2222".repeat(12));
    assert_eq!(relay.received() / SIZE, 2);
}

#[test]
fn credentials_come_from_a_profile_and_on_the_local_cluster_from_the_caller() {
    require_minio!();
    let scene = Scene::around(Cluster::new(MUSTER));
    scene.put("greeting", "hello");
    let file = scene.write("keys", format!("[lab]\naws_access_key_id={USER}\naws_secret_access_key={PASSWORD}\n"));
    let run = |profile: &str| {
        let launch = aimed_at(scene.store, &["run", "--input", "g=s3://data/greeting", "--", "cat", "g"]);
        let launch = launch.env("AWS_SHARED_CREDENTIALS_FILE", &file).env("AWS_PROFILE", profile);
        scene.spawn(&mut scene.command_with(&launch)).finish()
    };

    assert!(run("other").exits_with(1).errors().contains("cannot read the input s3://data/greeting"));
    assert_eq!(run("lab").success().text(), "hello");
}

#[test]
fn a_failed_attempt_stores_nothing_and_a_missing_input_is_the_tasks_failure() {
    require_minio!();
    let scene = Scene::new(&[]);
    scene.join("a", "1");

    let failing = scene.submit_script(&["--output", "r", "--output-to", "s3://data/out"], "echo half > r; exit 3");
    let lacking = scene.submit_script(&["--input", "x=s3://data/nothing"], "true");
    let astray = scene.submit_script(&["--output", "r", "--output-to", "s3://mistyped/out"], "echo whole > r");

    [&failing, &lacking, &astray].iter().for_each(|job| drop(scene.wait(job).exits_with(1)));
    assert_eq!(scene.get("out/r"), None);
    assert_eq!(reason(&scene, &lacking), "cannot read the input s3://data/nothing: it does not exist");
    assert!(reason(&scene, &astray).contains("NoSuchBucket"), "{}", reason(&scene, &astray));
    assert_eq!(scene.node("a").unwrap()["state"], "ready");
}

#[test]
fn two_gigabytes_go_in_and_out_in_little_memory() {
    require_minio!();
    const SIZE: u64 = 2 << 30;
    let scene = Scene::new(&[]);
    let agent = scene.join("a", "1");
    let (original, copy) = (scene.write("original", ""), scene.write("copy", ""));
    let file = fs::File::options().write(true).open(&original).unwrap();
    (0..SIZE).step_by(1 << 20).for_each(|at| file.write_all_at(&at.to_be_bytes(), at).unwrap());
    file.set_len(SIZE).unwrap();
    assert!(scene.curl("/big", &["-T", &original]).status.success());

    let job =
        scene.submit(&["--input", "b=s3://data/big", "--output", "b", "--output-to", "s3://data/out", "--", "true"]);

    scene.muster_in_background(&["wait", &job]).finish_within(Duration::from_secs(600)).success();
    let processes = scene.keepers().into_iter().chain([agent.pid()]);
    let peak = processes.filter_map(process::peak_resident_bytes).max().unwrap();
    println!("the largest process of the node peaked at {} MB", peak / 1_000_000);
    assert!(peak < 100_000_000, "{peak}");
    assert!(scene.curl("/out/b", &["-o", &copy]).status.success());
    assert!(scene.program("cmp").args([&original, &copy]).status().unwrap().success());
    let is_archive = |path: &PathBuf| path.to_string_lossy().contains(".outputs");
    wait_for("the node to drop its archive", || !files_under(agent.data_dir()).iter().any(is_archive));
}
