//! The providers, by themselves and under a real server. Every host, image and daemon is on this machine.

macro_rules! require_docker {
    () => {
        muster_testkit::require!(muster_testkit::is_root(), "it needs root");
        muster_testkit::require!(crate::images::can_be_made(), "it needs a Docker daemon, and busybox-static");
    };
}

macro_rules! require_sshd {
    () => {
        muster_testkit::require!(crate::sshd::is_unpacked(), "it needs `ssh`, and the sshd that scripts/test unpacks");
    };
}

macro_rules! require_jq {
    () => {
        muster_testkit::require!(muster_testkit::has_program("jq"), "it needs `jq`");
    };
}

mod command;
mod conformance;
mod conforming;
mod docker;
mod images;
mod local;
mod pools;
mod rig;
mod ssh;
mod sshd;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/provider");
