//! One task that prints as fast as it can.

use std::fs;

use muster_testkit::Cluster;

use crate::{
    report::Figures,
    rig::{Rig, peak_mb, time},
};

pub fn measure(rig: &Rig) -> Figures {
    let bytes = rig.size(1_000_000_000);
    let cluster = Cluster::start(&rig.muster, &["--output-limit", "2GiB"]);
    let agent = cluster.agent("bench", &[]);
    let script = format!("yes 'step 12345 of 99999: loss 0.0123, rate 0.0003' | head -c {bytes}");
    let seconds =
        time(&mut cluster.command(&["submit", "--command", &script])) + time(&mut cluster.command(&["wait", "1"]));

    let pack = fs::metadata(cluster.server().data_dir().join("output/1.pack")).expect("the server has the output");
    assert!(pack.len() >= bytes.into());
    Figures::default()
        .with("To the server's disk, MB a second", f64::from(bytes) / 1e6 / seconds)
        .with("The agent's peak, MB", peak_mb(agent.pid()))
        .with("The server's peak, MB", peak_mb(cluster.server().pid()))
}
