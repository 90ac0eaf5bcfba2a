//! How fast one node gets through short tasks.

use std::{
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::Instant,
};

use muster_testkit::Cluster;

use crate::{
    hyperqueue::{HyperQueue, Shape},
    report::Figures,
    rig::{Rig, TRUE, time},
};

pub const RATE: &str = ", tasks a second";

pub fn short(rig: &Rig) -> Figures {
    let tasks = rig.size(20_000);
    let rate = |seconds: f64| f64::from(tasks) / seconds;
    let xargs = rate(xargs(rig, tasks));
    let bare = rate(bare_loop(rig, tasks));
    let muster = rate(rig.run(rig.slots, tasks, &[TRUE]));
    let figures = [("Bare loop", bare), ("`xargs -P`", xargs), ("Muster", muster)].into_iter();
    let mut figures = figures.fold(Figures::default(), |all, (name, rate)| all.with(&format!("{name}{RATE}"), rate));
    if let Some(shape) = rig.hyperqueue {
        let peer = rate(HyperQueue::start(rig, shape).run(tasks, &[TRUE]));
        figures = figures.with(&format!("HyperQueue{RATE}"), peer).with("Muster over HyperQueue", muster / peer);
    }
    figures.with("Muster over the bare loop", muster / bare)
}

/// A slot counts as busy only for the 100 ms that its task sleeps.
pub fn busy(rig: &Rig) -> Figures {
    const SLOTS: usize = 64;
    const TASK: [&str; 2] = ["/bin/sleep", "0.1"];
    let tasks = rig.size(20_000);
    let percent = |slots: usize, seconds: f64| f64::from(tasks) * 0.1 / slots as f64 / seconds * 100.0;
    let figures = Figures::default().with("Muster, % of the time busy", percent(SLOTS, rig.run(SLOTS, tasks, &TASK)));
    let Some(Shape { workers, .. }) = rig.hyperqueue else { return figures };
    let shape = Shape { workers, slots_each: SLOTS.div_ceil(workers) };
    let seconds = HyperQueue::start(rig, shape).run(tasks, &TASK);
    figures.with("HyperQueue, % of the time busy", percent(workers * shape.slots_each, seconds))
}

/// One thread a slot. With no hook to run in the child, the standard library starts a process by `posix_spawn`.
fn bare_loop(rig: &Rig, tasks: u32) -> f64 {
    let taken = AtomicU32::new(0);
    let work = || {
        let mut command = Command::new(TRUE);
        command.env_clear();
        while taken.fetch_add(1, Ordering::Relaxed) < tasks {
            assert!(command.status().expect("the task can be started").success());
        }
    };
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..rig.slots {
            scope.spawn(work);
        }
    });
    start.elapsed().as_secs_f64()
}

fn xargs(rig: &Rig, tasks: u32) -> f64 {
    let place = Cluster::new(&rig.muster);
    let lines = place.write("lines", (1..=tasks).map(|index| format!("{index}\n")).collect::<String>());
    time(place.program("xargs").args(["-a", &lines, "-n", "1", "-P", &rig.slots.to_string(), TRUE]))
}
