//! Tasks in containers, on a real Docker daemon. Every image is made here, and every registry is on loopback.

/// Skips the test unless it can use Docker, and has these programs.
macro_rules! require_docker {
    ($($program:literal),*) => {
        muster_testkit::require!(muster_testkit::is_root(), "it needs root");
        muster_testkit::require!(crate::yard::has_docker(), "it needs `docker`, and a daemon that answers");
        muster_testkit::require!(crate::yard::has_static_busybox(), "it needs the package busybox-static");
        $(muster_testkit::require!(muster_testkit::has_program($program), "it needs `{}`", $program);)*
    };
}

mod checkpoints;
mod crashes;
mod daemon;
mod exec;
mod folders;
mod gangs;
mod gpus;
mod images;
mod metrics;
mod mounts;
mod registry;
mod running;
mod task_user;
mod yard;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
