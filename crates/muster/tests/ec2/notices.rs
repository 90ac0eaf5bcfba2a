//! An agent that knows its platform asks that platform's metadata service.

use muster_protocol::boot;
use muster_testkit::{Cluster, Launch, wait_for};

use crate::clouds::{MUSTER, metadata::Metadata};

fn heeds_its_notice_and_outlasts_trouble(platform: &str, words: &str) {
    let (cluster, metadata) = (Cluster::start(MUSTER, &[]), Metadata::start());
    let launch = Launch::default().env(boot::PLATFORM, platform).env(boot::METADATA_URL, &metadata.url());
    let agent = cluster.agent_with("a", launch.env("http_proxy", "http://127.0.0.1:1"));
    wait_for("a first look", || metadata.polls() >= 1);

    metadata.set_broken(true);
    let requests = metadata.requests();
    wait_for("two failures", || metadata.requests() >= requests + 2);
    metadata.hang_once();
    metadata.set_broken(false);
    wait_for("it to recover", || agent.log().contains("answers again"));
    assert_eq!(agent.log().matches("cannot ask").count(), 1);
    assert_eq!(cluster.node("a").unwrap()["state"], "ready");

    metadata.give_notice();
    cluster.wait_for_words(&["node", "show", "a"], "about to be taken away");
    assert!(agent.is_running() && agent.log().contains(words), "{}", agent.log());
}

#[test]
fn of_ec2() {
    heeds_its_notice_and_outlasts_trouble("ec2", "EC2 will terminate");
}

#[test]
fn of_gce() {
    heeds_its_notice_and_outlasts_trouble("gce", "has preempted");
}

#[test]
fn of_azure() {
    heeds_its_notice_and_outlasts_trouble("azure", "the event Preempt");
}

#[test]
fn another_machine_asks_nobody() {
    let (cluster, metadata) = (Cluster::start(MUSTER, &[]), Metadata::start());
    cluster.agent_with("a", Launch::default().env(boot::METADATA_URL, &metadata.url()));

    cluster.muster(&["run", "--", "true"]).success();

    assert_eq!(metadata.requests(), 0);
}
