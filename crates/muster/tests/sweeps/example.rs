//! `examples/sweep`, with the real PyTorch.

use std::{env, time::Duration};

use muster_testkit::{Cluster, Launch, Value, installed, require, wait_until};

use crate::{MUSTER, results};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/sweep");
const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sweeps");
const SLOW: Duration = Duration::from_secs(900);
/// Trains every trial to its end in one process, and prints the last metrics of each.
const FULL_SWEEP: &str = "import json, sys, train
trials = [(float(p['lr']), float(p['momentum']), int(p['width']), p['activation']) for p in json.loads(sys.argv[1])]
print(json.dumps([list(train.train(*trial))[-1] for trial in trials]))";

fn best<'a>(metrics: impl Iterator<Item = &'a Value>) -> f64 {
    metrics.map(|metrics| metrics["accuracy"].as_f64().unwrap()).fold(0.0, f64::max)
}

#[test]
fn early_stopping_finds_a_trial_within_2_percent_of_the_best_for_under_half_the_steps() {
    require!(installed("torch/bin/torchrun").is_some(), "it needs PyTorch, which scripts/tools installs");
    let (cluster, programs) = (Cluster::start(MUSTER, &[]), installed("torch/bin").unwrap());
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
    cluster.agent_with("a", Launch::flags(&["--cpus", "4"]).env("PATH", &path).env("PYTHONDONTWRITEBYTECODE", "1"));
    let variables = [format!("PYTHONPATH={HERE}"), format!("PASSES={}", cluster.work().display())];
    let file = format!("{EXAMPLE}/job.yaml");
    let job = cluster.submit(&["-f", &file, "--env=HOLD_AT=2 6 18", "--env", &variables[0], "--env", &variables[1]]);
    let params: Value = results(&cluster, &job).iter().map(|row| row["params"].clone()).collect();
    let mut python = cluster.program(programs.join("python"));
    let full = cluster.spawn(python.args(["-B", "-c", FULL_SWEEP, &params.to_string()]).current_dir(EXAMPLE));

    // A decision is stored before the metrics that caused it.
    wait_until("the trials to end", SLOW, || {
        let rows = results(&cluster, &job);
        for row in rows.iter().filter(|row| row["state"] == "running" && row["stopped_early"].is_null()) {
            cluster.write(&format!("{}-{}", row["index"], row["metrics"]["epoch"]), "");
        }
        rows.iter().all(|row| row["state"] == "succeeded") || rows.iter().any(|row| row["state"] == "failed")
    });

    cluster.wait(&job).success();
    let full = full.finish_within(SLOW).success().json();
    let full = full.as_array().unwrap();
    let steps_of = |index| -> f64 {
        let printed = cluster.logs(&job, index).text();
        printed.lines().last().unwrap().split(' ').nth(2).unwrap().parse().unwrap()
    };
    let steps: f64 = (0..32).map(steps_of).sum();
    let all_steps: f64 = full.iter().map(|last| last["steps"].as_f64().unwrap()).sum();
    let rows = results(&cluster, &job);
    let finished: Vec<_> = rows.iter().zip(full).filter(|(row, _)| row["stopped_early"].is_null()).collect();
    let (found, possible) = (best(finished.iter().map(|(row, _)| &row["metrics"])), best(full.iter()));
    println!("accuracy {found} of {possible}, in {steps} of {all_steps} steps; {} trials finished", finished.len());
    assert!(full.len() == 32 && found >= 0.98 * possible && steps < all_steps / 2.0);
    assert!(finished.iter().all(|(row, alone)| row["metrics"] == **alone), "the two sweeps trained differently");
}
