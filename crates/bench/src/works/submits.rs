//! What it costs to hand in a large job.

use std::time::Duration;

use muster_testkit::process;

use crate::{
    hyperqueue::HyperQueue,
    report::Figures,
    rig::{Rig, peak_mb, range, resident_mb, time, time_until},
};

const TASK: [&str; 2] = ["sleep", "60"];

pub fn array(rig: &Rig) -> Figures {
    let tasks = rig.size(1_000_000);
    let mut figures = Figures::default();
    for (name, tasks) in [("Muster", tasks), ("Muster with ten times as many", 10 * tasks)] {
        let cluster = rig.cluster(rig.slots);
        let before = resident_mb(cluster.server().pid());
        let seconds = time(cluster.command(&["submit", "--array", &range(tasks), "--"]).args(TASK));
        cluster.wait_for_tasks("1", "running", rig.slots as u64);
        figures = with_cost(figures, name, seconds, peak_mb(cluster.server().pid()) - before);
    }
    let Some(peer) = rig.hyperqueue.map(|shape| HyperQueue::start(rig, shape)) else { return figures };
    let before = resident_mb(peer.server());
    let seconds = peer.submit(tasks, &TASK);
    with_cost(figures, "HyperQueue", seconds, peak_mb(peer.server()) - before)
}

fn with_cost(figures: Figures, name: &str, seconds: f64, growth_mb: f64) -> Figures {
    figures.with(&format!("{name}, ms"), seconds * 1000.0).with(&format!("{name}, the server's growth, MB"), growth_mb)
}

pub fn each(rig: &Rig) -> Figures {
    let (cluster, tasks) = (rig.cluster(rig.slots), rig.size(1_000_000));
    let lines: String =
        (0..tasks).map(|line| format!("/mnt/data/images/{:04}/frame-{line:08}.png\n", line % 977)).collect();
    let file = cluster.write("lines.txt", lines);

    let mut submit = cluster.spawn(cluster.command(&["submit", "--each", &file, "--"]).args(TASK));
    let mut client_bytes = 0;
    let seconds = time_until("the submit", Duration::from_millis(2), || {
        client_bytes = process::peak_resident_bytes(submit.pid()).unwrap_or(client_bytes);
        !submit.is_running()
    });
    submit.finish().success();
    cluster.wait_for_tasks("1", "pending", u64::from(tasks) - rig.slots as u64);
    Figures::default()
        .with("Seconds", seconds)
        .with("The client's peak, MB", client_bytes as f64 / 1e6)
        .with("The server's peak, MB", peak_mb(cluster.server().pid()))
}
