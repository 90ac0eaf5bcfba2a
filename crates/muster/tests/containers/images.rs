//! Registries that lack an image, are down, or want a login.

use std::env;

use muster_testkit::json;

use crate::{registry::Registry, yard::Yard};

#[test]
fn bad_image() {
    require_docker!("docker-registry");
    let yard = Yard::new(&[]);
    let registry = Registry::new(&yard, 0);
    ["a", "b"].iter().for_each(|name| drop(yard.join(name, 2)));
    let image = format!("{}/team/absent:1", registry.address);

    let job = yard.submit_in(&image, &["--array", "0-999"], "true");

    yard.wait(&job).exits_with(1);
    assert_eq!(yard.job(&job)["state"], "failed");
    yard.wait_for_why(&job, &format!("no registry has the image {image:?}"));
    assert!(yard.attempts(&job).len() < 100);
    assert!(!yard.json(&["events"]).to_string().contains("quarantined"));
}

#[test]
fn bad_image_is_not_a_registry_that_is_down() {
    require_docker!("docker-registry");
    let (yard, image) = Yard::ready(4);
    let mut registry = Registry::new(&yard, 0);
    registry.take(&image);
    registry.stop();

    let job = yard.submit_in(&image, &["--array", "0-2"], "true");
    let canceled = yard.submit_in(&image, &[], "true");

    [&job, &canceled].iter().for_each(|job| yard.wait_for_why(job, "connection refused"));
    yard.muster(&["job", "cancel", &canceled]).success();
    yard.wait(&canceled).exits_with(1);
    registry.start();
    yard.wait(&job).success();
    assert_eq!(yard.outcomes(&job), [["succeeded"]; 3]);
    assert_eq!(registry.pulls("plain"), 1);
}

#[test]
fn an_image_comes_from_a_mirror_and_is_found_again() {
    require_docker!("docker-registry");
    let yard = Yard::new(&[]);
    let (empty, mut mirror) = (Registry::new(&yard, 1), Registry::new(&yard, 2));
    let (tagged, other) = (yard.image("tagged", &[]), yard.image("pinned", &["ENV OTHER=1"]));
    mirror.take(&tagged);
    let pinned = format!("{other}@{}", mirror.take(&other));
    let pool = json!({"name": "default", "mirrors": [empty.address.to_string(), mirror.address.to_string()]});
    yard.apply_pool(pool).success();
    yard.join("a", 2);
    let run_both =
        || [&tagged, &pinned].map(|image| yard.submit_in(image, &[], "true")).map(|job| yard.wait(&job).success());

    run_both();
    mirror.stop();
    run_both();

    yard.docker(&["image", "inspect", &tagged]);
}

#[test]
fn a_private_registry_gets_the_nodes_login() {
    require_docker!("docker-registry");
    let yard = Yard::new(&[]);
    let mut registry = Registry::new(&yard, 0);
    let [saved, helped, stored] =
        ["saved", "helped", "stored"].map(|name| yard.image(name, &[&format!("ENV NAME={name}")]));
    [&saved, &helped, &stored].iter().for_each(|image| drop(registry.take(image)));
    registry.make_private();
    let server = registry.address.to_string();
    let answer = r#"echo '{"Username": "ali", "Secret": "sesame"}'"#;
    let helper = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {server}' ] && {answer}\n");
    yard.executable("bin/docker-credential-test", helper);
    let path = format!("{}/bin:{}", yard.work().display(), env::var("PATH").unwrap());
    let agent =
        yard.agent_with("a", yard.launch(1).env("PATH", &path).env("DOCKER_CONFIG", &yard.folder("login", 0o700)));
    let submit = |image, config: muster_testkit::Value| {
        yard.write("login/config.json", config.to_string());
        yard.submit_in(image, &[], "true")
    };

    assert!(yard.failure(&submit(&saved, json!({}))).contains("docker login"));
    // They are "ali:wrong" and "ali:sesame".
    assert!(
        yard.failure(&submit(&saved, json!({"auths": {&server: {"auth": "YWxpOndyb25n"}}})))
            .contains("no registry has")
    );
    yard.wait(&submit(&saved, json!({"auths": {&server: {"auth": "YWxpOnNlc2FtZQ=="}}}))).success();
    yard.wait(&submit(&helped, json!({"credHelpers": {&server: "test"}, "credsStore": "absent"}))).success();
    // A helper that is broken is not the job's mistake.
    let waiting = submit(&stored, json!({"credsStore": "absent"}));
    yard.wait_for_why(&waiting, "cannot run docker-credential-absent");
    yard.write("login/config.json", json!({"credsStore": "test"}).to_string());
    yard.wait(&waiting).success();
    assert!(!agent.log().contains("sesame"));
}
