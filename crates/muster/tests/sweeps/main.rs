//! Sweeps, metrics and early stopping, with real processes.

mod example;
mod metrics;
mod parameters;
mod results;
mod stopping;

use muster_testkit::{Cluster, Daemon, Value, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
/// Defines `report LINE` for the rest of a task's script.
const REPORT: &str = r#"report() { printf '%s\n' "$1" >> "$MUSTER_METRICS_FILE"; }"#;

fn cluster_with(cpus: &str) -> (Cluster, Daemon) {
    let cluster = Cluster::start(MUSTER, &[]);
    let agent = cluster.agent("a", &["--cpus", cpus]);
    (cluster, agent)
}

/// `keys` are lines of YAML.
fn submit(cluster: &Cluster, keys: &str, script: &str) -> String {
    let file = cluster.write("job.yaml", format!("name: sweep\n{keys}"));
    cluster.submit_script(&["-f", &file], &format!("{REPORT}\n{script}"))
}

/// By index.
fn results(cluster: &Cluster, job: &str) -> Vec<Value> {
    serde_json::from_value(cluster.json(&["job", "results", job, "--sort", "index"])).unwrap()
}

fn wait_for_step(cluster: &Cluster, job: &str, index: usize, step: u64) {
    wait_for(&format!("step {step} of task {index}"), || results(cluster, job)[index]["metrics"]["step"] == step);
}

/// A POST if there is a body.
fn api(cluster: &Cluster, path: &str, body: Option<&str>) -> Value {
    let flags = Vec::from_iter(body.into_iter().flat_map(|body| ["--data-binary", body]));
    cluster.curl(&cluster.token("admin"), &format!("/v1/{path}"), &flags).1.parse().unwrap()
}
