//! Runs many seeds, or replays one.

use std::{
    io::{self, Write},
    ops::Range,
    panic,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use clap::Parser;
use muster_core::{Mark, Marks};
use muster_sim::{scenario, study};

/// Drives Muster's cores through seeded faults, and checks its promises after every step.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 2000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay this seed alone, and print its trace
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Measure this instead
    #[arg(long, conflicts_with_all = ["seeds", "from", "seed"])]
    study: Option<study::Study>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(study) = arguments.study {
        return if study::run(study) { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    // A broken invariant is a panic, which the scenario catches and we report.
    panic::set_hook(Box::new(|_| {}));
    let passed = match arguments.seed {
        Some(seed) => replay(seed),
        None => sweep(arguments.from..arguments.from.saturating_add(arguments.seeds)),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let report = scenario::run(seed, true);
    let verdict = report.failure.as_deref().unwrap_or("every invariant held");
    // A reader that has seen enough may close the pipe.
    let _ = writeln!(io::stdout(), "{}\nseed {seed}: {verdict}", report.trace.join("\n"));
    report.failure.is_none()
}

fn sweep(seeds: Range<u64>) -> bool {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let failed = AtomicBool::new(false);
    let run_share = |first: usize| {
        let mut marks = Marks::default();
        for seed in seeds.clone().skip(first).step_by(threads).take_while(|_| !failed.load(Ordering::Relaxed)) {
            let report = scenario::run(seed, false);
            marks.absorb(&report.marks);
            if let Some(failure) = report.failure {
                failed.store(true, Ordering::Relaxed);
                println!("seed {seed}: {failure}\n  replay it: cargo run --release -p muster-sim -- --seed {seed}");
            }
        }
        marks
    };
    let mut marks = Marks::default();
    thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || run_share(first))).collect();
        shares.into_iter().for_each(|share| marks.absorb(&share.join().expect("a scenario catches its panics")));
    });
    if failed.into_inner() {
        return false;
    }
    for mark in Mark::ALL {
        let hits = marks.hits(*mark);
        println!("{hits:>10}  {mark:?}{}", if hits == 0 { "  NEVER REACHED" } else { "" });
    }
    println!("every invariant held on {} seeds", seeds.count());
    Mark::ALL.iter().all(|mark| marks.hits(*mark) > 0)
}
