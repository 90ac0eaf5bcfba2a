//! The providers that need no cloud do what every provider must.

use muster_model::scaling::ProviderKind;
use muster_testkit::Cluster;

use crate::{EXAMPLE, MUSTER, conformance::conform, images::Images, rig::Rig, sshd::Sshd};

#[test]
fn local() {
    let cluster = Cluster::start(MUSTER, &[]);
    conform(&Rig::new(&cluster, ProviderKind::Local), "default");
}

#[test]
fn command() {
    require_jq!();
    let cluster = Cluster::start(MUSTER, &[]);
    let script = format!("#!/bin/sh\nEXAMPLE_CLOUD='{}/cloud' exec '{EXAMPLE}/cloud' \"$@\"", cluster.root().display());
    let program = cluster.executable("cloud", script);
    conform(&Rig::new(&cluster, ProviderKind::Command { program }), "default");
}

#[test]
fn ssh() {
    require_sshd!();
    let cluster = Cluster::start(MUSTER, &[]);
    let sshd = Sshd::start(&cluster);
    conform(&Rig::new(&cluster, sshd.kind()), "node1");
}

#[test]
fn docker() {
    require_docker!();
    let cluster = Cluster::start(MUSTER, &[]);
    let images = Images::of(&cluster);
    conform(&Rig::new(&cluster, images.kind(&images.with_libraries(&[]))), "default");
}
