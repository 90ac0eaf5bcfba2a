//! Muster's speed and size, beside a bare spawn loop, `xargs` and HyperQueue. `docs/performance.md` gives the method.

mod api;
mod chart;
mod hyperqueue;
mod light;
mod report;
mod rig;
mod works;

use std::{env, fs, path::PathBuf, thread};

use clap::{Parser, builder::PossibleValuesParser, value_parser};
use muster_testkit::has_program;

use crate::{hyperqueue::Shape, rig::Rig, works::WORKS};

#[derive(Parser)]
struct Arguments {
    /// The binary to measure [default: the one beside this program]
    #[arg(long)]
    muster: Option<PathBuf>,
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only these
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(WORKS.iter().map(|work| work.name)))]
    only: Vec<String>,
    /// Each work is measured at its size divided by each of these
    #[arg(long, value_delimiter = ',', default_value = "10,1", value_parser = value_parser!(u32).range(1..))]
    divisors: Vec<u32>,
    /// Leave out HyperQueue, even if `hq` is on PATH
    #[arg(long)]
    alone: bool,
    /// Draw the rates of `short` in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() {
    let Arguments { muster, rounds, only, divisors, alone, chart } = Arguments::parse();
    let muster =
        muster.unwrap_or_else(|| env::current_exe().expect("this program has a path").with_file_name("muster"));
    let slots = thread::available_parallelism().map_or(1, usize::from);
    let mut rig = Rig { muster, slots, divisor: 1, hyperqueue: None };
    rig.hyperqueue = (!alone && has_program("hq")).then(|| Shape::fastest(&rig));

    println!("The median of {rounds} rounds, and the range, on {slots} cores.");
    rig.hyperqueue.inspect(|shape| println!("HyperQueue runs short tasks fastest with {shape}."));
    for work in WORKS.iter().filter(|work| only.is_empty() || only.iter().any(|name| name == work.name)) {
        let mut columns = vec![Vec::new(); divisors.len()];
        // Round by round, so that a slow minute of the machine hits every size alike.
        for round in 1..=rounds {
            eprintln!("{}: round {round} of {rounds}", work.name);
            for (column, &divisor) in columns.iter_mut().zip(&divisors) {
                column.push((work.measure)(&Rig { divisor, ..rig.clone() }));
            }
        }
        println!("\n{}", report::table(work.title, &divisors, &columns));
        if let (Some(file), Some(rounds), "short") = (&chart, columns.last(), work.name) {
            fs::write(file, chart::bars(work.title, works::RATE, rounds)).expect("the chart can be written");
        }
    }
}
