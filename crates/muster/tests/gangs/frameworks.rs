//! `examples/pytorch` and `examples/ray`, on the CPU. Both listen on every address, so each node is a network namespace.

use std::{env, fs, path::Path, time::Duration};

use muster_testkit::{
    Cluster, Daemon, Launch, Machine, Network, Running, installed, require, require_root_and, sorted_lines, tool,
    wait_until,
};

use crate::{MUSTER, attempts, restart, wait_for_checkpoint};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gangs");
/// Several interpreters import a large framework at once.
const SLOW: Duration = Duration::from_secs(400);

/// An agent whose tasks find the framework first.
fn with_programs(machine: &Machine, programs: &Path) -> Launch {
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
    machine.launch(&["--cpus", "1"]).env("PATH", &path).env("PYTHONDONTWRITEBYTECODE", "1")
}

/// A `muster run` whose rank 0 has printed `line`, and goes no further until the file is removed.
fn run_until(cluster: &Cluster, example: &str, line: &str) -> (Running, String) {
    let hold = cluster.write("hold", "");
    let variables = [format!("PYTHONPATH={HERE}"), format!("HOLD_AT={line}"), format!("HOLD_WHILE={hold}")];
    let mut command = cluster.command(&["run", "-f", &format!("{EXAMPLES}/{example}/job.yaml")]);
    let mut run = cluster.spawn(command.args(variables.map(|variable| format!("--env={variable}"))));
    wait_until(&format!("rank 0 to print {line:?}"), SLOW, || {
        assert!(run.is_running(), "{}\n{}", run.stdout(), run.stderr());
        run.stdout().contains(&format!("[rank 0] {line}"))
    });
    (run, hold)
}

fn lines_with<'a>(text: &'a str, words: &str) -> Vec<&'a str> {
    sorted_lines(text).into_iter().filter(|line| line.contains(words)).collect()
}

#[test]
fn pytorch_resumes_on_a_spare_and_ends_with_the_same_weights() {
    require_root_and!(Network::PROGRAMS);
    require!(installed("torch/bin/torchrun").is_some(), "it needs PyTorch, which scripts/tools installs");
    let _turn = crate::turn_to_be_heavy();
    let (network, cluster) = Network::with_server(MUSTER, &["--lost-after", "10s"]);
    let join = |name| {
        let machine = network.machine();
        let launch = with_programs(&machine, &installed("torch/bin").unwrap());
        let launch = launch.env("GLOO_SOCKET_IFNAME", "eth0").env("OMP_NUM_THREADS", "1");
        (cluster.agent_with(name, launch.env("TMPDIR", &cluster.work().to_string_lossy()).in_pid_namespace()), machine)
    };
    let nodes = ["a", "b", "c", "spare"].map(join);
    let (run, hold) = run_until(&cluster, "pytorch", "saved step 50,");
    wait_for_checkpoint(&cluster, "1");

    nodes[1].0.kill();
    fs::remove_file(hold).unwrap();

    let disturbed = run.finish_within(SLOW).success().text();
    assert_eq!(lines_with(&disturbed, "one of 3, starting after step 50").len(), 3, "{disturbed}");
    assert_eq!(cluster.outcomes("1")[1], ["lost", "succeeded"]);
    assert_eq!(attempts(&cluster, "1", 2)[2]["node"], "spare");
    cluster.assert_uncharged("1");

    let again = cluster.muster_in_background(&["run", "-f", &format!("{EXAMPLES}/pytorch/job.yaml")]);
    let undisturbed = again.finish_within(SLOW).success().text();
    assert_eq!(cluster.outcomes("2"), [["succeeded"]; 3]);
    let weights = lines_with(&undisturbed, "] weights ");
    assert!(weights.len() == 3 && weights.iter().all(|line| line[8..] == weights[0][8..]), "{undisturbed}");
    assert_eq!(lines_with(&disturbed, "] weights "), weights);
    let loss = lines_with(&undisturbed, "saved step 200,")[0].rsplit(' ').next().unwrap();
    assert!(loss.parse::<f64>().unwrap() < 0.1, "{undisturbed}");
    cluster.muster(&["fetch", "1", "results"]).success();
    assert!(cluster.work().join("results/0/model.pt").exists());
}

/// No setting keeps Ray from asking metadata services and reporting its use.
fn shut_ray_in(_inside: &Network, programs: &Path) {
    assert_eq!(tool::run(&["ip", "route", "show", "default"]), "");
    tool::run(&[&programs.join("python").to_string_lossy(), "-I", &format!("{HERE}/inert_ray.py")]);
}

#[test]
fn ray_runs_on_through_a_restart_of_every_agent() {
    require_root_and!(Network::PROGRAMS);
    require!(installed("ray/bin/ray").is_some(), "it needs Ray, which scripts/tools installs");
    let _turn = crate::turn_to_be_heavy();
    let ((network, cluster), programs) = (Network::with_server(MUSTER, &[]), installed("ray/bin").unwrap());
    shut_ray_in(&network, &programs);
    let folder = cluster.root().join("r");
    fs::create_dir(&folder).unwrap();
    let machines = [(); 3].map(|()| network.machine());
    let join = |(name, machine): (&str, &Machine)| {
        let launch = with_programs(machine, &programs).env("OWN_ADDRESS", &machine.address().to_string());
        // In one folder, the nodes would race for the names of their sockets.
        let own_folder = r#"mount -t tmpfs ray "$RAY_TMPDIR" && exec "$@""#;
        let launch = launch.wrapper(&["unshare", "--mount", "sh", "-c", own_folder, "sh"]);
        let launch = launch.env("RAY_TMPDIR", &folder.to_string_lossy());
        cluster.agent_with(name, launch.env("RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", "100000000"))
    };
    let agents: Vec<Daemon> = ["a", "b", "c"].into_iter().zip(&machines).map(join).collect();
    let (run, hold) = run_until(&cluster, "ray", "round 2:");

    restart(&agents);
    fs::remove_file(hold).unwrap();

    let printed = run.finish_within(SLOW).success().text();
    assert!(printed.contains("[rank 0] throwing on a b c\n"), "{printed}");
    // An actor that had started again would have forgotten half of its hits.
    assert!(printed.contains("[rank 0] round 4: pi is about 3.14"), "{printed}");
    assert_eq!(cluster.outcomes("1"), [["succeeded"], ["superseded"], ["superseded"]]);
    let is_rays = |pid: &u32| muster_testkit::process::arguments(*pid).iter().any(|word| word.contains("tools/ray"));
    assert_eq!(cluster.processes().into_iter().filter(is_rays).count(), 0);
}
