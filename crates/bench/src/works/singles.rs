//! Many jobs of one task, beside one job of as many tasks.

use std::time::Duration;

use muster_testkit::{Value, json};

use crate::{
    api::Api,
    report::Figures,
    rig::{Rig, TRUE, range, time_until},
};

pub fn measure(rig: &Rig) -> Figures {
    let tasks = rig.size(10_000);
    let singles = drain_queue(rig, tasks, &json!({"command": [TRUE]}));
    let array = drain_queue(rig, 1, &json!({"command": [TRUE], "array": range(tasks)}));
    Figures::default()
        .with("As jobs, tasks a second", f64::from(tasks) / singles)
        .with("As one array, tasks a second", f64::from(tasks) / array)
        .with("Times as slow", singles / array)
}

/// The jobs queue up while the one node is drained. Gives the seconds from its return to the last success.
fn drain_queue(rig: &Rig, jobs: u32, spec: &Value) -> f64 {
    let cluster = rig.cluster(rig.slots);
    let api = Api::of(&cluster);
    api.post("/nodes/bench/drain", None);
    (0..jobs).for_each(|_| api.post("/jobs", Some(spec)));
    api.post("/nodes/bench/resume", None);
    let seconds = time_until("the last job", Duration::ZERO, || {
        !api.get(&format!("/jobs/{jobs}?wait_ms=10000"))["ended"].is_null()
    });
    seconds + time_until("every job", Duration::from_millis(1), || api.count("jobs", "succeeded") == jobs)
}
