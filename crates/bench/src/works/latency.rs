//! How long one task takes, from the command's start to its exit.

use std::{thread, time::Duration};

use muster_testkit::Cluster;

use crate::{
    hyperqueue::HyperQueue,
    report::{Figures, quantile},
    rig::{Rig, TRUE, time},
};

/// So that neither runner is still busy with the run before.
const REST: Duration = Duration::from_millis(600);

pub fn measure(rig: &Rig) -> Figures {
    let median_ms = |run: &dyn Fn() -> f64| {
        run();
        let rested = (0..rig.size(10).max(3)).map(|_| thread::sleep(REST));
        quantile(rested.map(|()| run() * 1000.0).collect(), 0.5)
    };
    let run_on = |cluster: &Cluster| time(&mut cluster.command(&["run", "--", TRUE]));
    let cold = run_on(&Cluster::new(&rig.muster)) * 1000.0;
    let cluster = rig.cluster(rig.slots);
    let figures = (Figures::default().with("Muster with nothing running, ms", cold))
        .with("Muster on a warm cluster, ms", median_ms(&|| run_on(&cluster)));
    let Some(peer) = rig.hyperqueue.map(|shape| HyperQueue::start(rig, shape)) else { return figures };
    figures.with("HyperQueue on a warm cluster, ms", median_ms(&|| peer.run(1, &[TRUE])))
}
