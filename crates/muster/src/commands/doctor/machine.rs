//! What an agent that was started here, by this user, would have to work with.

use std::{env, process::Stdio};

use muster_agent::Glance;
use muster_docker::Engine;
use muster_keeper::cgroups::{self, Cgroups};
use muster_model::{Span, counted};
use rustix::process::{Resource, getrlimit};
use tokio::process::Command;

use super::{
    aside,
    finding::{Check, Finding},
    within,
};

const SHELL: &str = "/bin/sh";
const ENOUGH_OPEN_FILES: u64 = 4096;
const OWN_CGROUP: &str = "give the agent a cgroup of its own: a systemd unit with Delegate=yes, or \
                          `systemd-run --user --scope -p Delegate=yes muster agent`";

pub async fn check(deadline: Span) -> Vec<Finding> {
    let (docker, gpus, shell) = tokio::join!(docker(deadline), gpus(deadline), shell(deadline));
    cgroups().into_iter().chain([open_files(), docker, gpus, shell]).collect()
}

fn cgroups() -> [Finding; 2] {
    let (trees, memory) = (Check("cgroups"), Check("memory"));
    let (base, limits) = Cgroups::foresee();
    let ceiling = cgroups::memory_ceiling().filter(|ceiling| ceiling.0 < 1 << 60);
    let ceiling = ceiling.map(|ceiling| format!("; all tasks together may use {ceiling}")).unwrap_or_default();
    [
        match base {
            Ok(base) => trees.ok(format!("tasks get cgroups of their own under {}", base.display())),
            Err(cause) => trees.warning(format!("a task's daemon can outlive a killed keeper, as {cause}"), OWN_CGROUP),
        },
        match limits {
            Ok(()) => memory.ok(format!("a task's `memory` is enforced{ceiling}")),
            Err(cause) => memory.warning(format!("a task's `memory` is not enforced, as {cause}"), OWN_CGROUP),
        },
    ]
}

/// An agent raises its own limit to the hard one.
fn open_files() -> Finding {
    let check = Check("open_files");
    match getrlimit(Resource::Nofile).maximum {
        None => check.ok("there is no hard limit"),
        Some(limit @ ENOUGH_OPEN_FILES..) => check.ok(format!("the hard limit is {limit}")),
        Some(limit) => check.warning(
            format!("the hard limit is {limit}; an agent needs two for each task, and a server several for each node"),
            format!("raise it to {ENOUGH_OPEN_FILES} or more: LimitNOFILE in a systemd unit, or nofile in limits.conf"),
        ),
    }
}

async fn docker(deadline: Span) -> Finding {
    let check = Check("docker");
    let ask = || {
        let answer = Engine::connect().and_then(|engine| engine.has_live_restore());
        let is_named = env::var_os("DOCKER_HOST").is_some_and(|host| !host.is_empty());
        let is_installed =
            || env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|it| it.join("docker").exists());
        (answer.is_err() && (is_named || is_installed()), answer)
    };
    let advice = "jobs with `image` need a running Docker that this user may call; other jobs do not";
    match aside(deadline, ask).await {
        Ok((_, Ok(true))) => check.ok("Docker answers, and its containers outlive its restart"),
        Ok((_, Ok(false))) => check.ok("Docker answers; without live-restore, its restart ends its containers"),
        Ok((true, Err(error))) => check.warning(error, advice),
        Ok((false, Err(_))) => check.skipped("Docker is not installed; only jobs with `image` need it"),
        Err(error) => check.warning(format!("Docker hangs, with {error}"), advice),
    }
}

async fn gpus(deadline: Span) -> Finding {
    let check = Check("gpus");
    let advice = "see what `nvidia-smi` says; the driver may need to be loaded, or the machine rebooted";
    match within(deadline, Glance::take()).await {
        Ok(Glance::NoDriver) => check.skipped("NVIDIA's driver is not installed; only jobs with `gpus` need it"),
        Ok(Glance::Seen { faults, .. }) if !faults.is_empty() => check.warning(faults.join("; "), advice),
        Ok(Glance::Seen { unknown_entry: Some(entry), .. }) => check.warning(
            format!("{entry:?} in CUDA_VISIBLE_DEVICES names no GPU, so it and those after it are not offered"),
            "correct or unset that variable",
        ),
        Ok(Glance::Seen { offered, found, .. }) => {
            let mut models: Vec<_> = offered.iter().map(|gpu| format!(", {}", gpu.model)).collect();
            models.dedup();
            let found = counted(found as u64, "GPU");
            check.ok(format!("an agent would offer {} of {found}{}", offered.len(), models.concat()))
        }
        Err(error) => check.warning(format!("NVIDIA's driver cannot be asked about GPUs: {error}"), advice),
    }
}

async fn shell(deadline: Span) -> Finding {
    let check = Check("shell");
    let mut command = Command::new(SHELL);
    command.args(["-c", "exit 0"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let advice = "install a POSIX shell there; commands that are strings, and a pool's steps and checks, run in it";
    match within(deadline, async { command.status().await }).await {
        Ok(status) if status.success() => check.ok(format!("{SHELL} runs")),
        Ok(status) => check.failed(format!("`{SHELL} -c 'exit 0'` ended with {status}"), advice),
        Err(error) => check.failed(format!("{SHELL} cannot be run: {error}"), advice),
    }
}
