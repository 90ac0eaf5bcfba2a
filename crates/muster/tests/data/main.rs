//! Inputs and outputs in stores: a real MinIO, shared folders, and a fake of Google's and Azure's.

mod clouds;
mod faults;
mod files;
mod minio;
mod moving;
mod relay;

use muster_testkit::Cluster;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Of the first attempt of a job's first task.
fn reason(cluster: &Cluster, job: &str) -> String {
    cluster.tasks(job)[0]["attempts"][0]["reason"].as_str().unwrap().to_owned()
}
