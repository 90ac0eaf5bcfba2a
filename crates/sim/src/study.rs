//! The figures of `docs/blame.md` and `docs/scaling.md`.

use muster_model::{Cpus, JobId, JobState, NodeState, Resources, Size, Span};

use crate::{Fault, Plan, Sim, elastic_pool, mounting_pool, tasks};

const NODES: usize = 500;
const TASKS: u32 = 400_000;
const DIES_AFTER: u32 = 15_000;
const OWN_FAULT_JOBS: u64 = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Study {
    /// A mount that dies on 500 nodes, and 1,000 jobs that fail by their own fault; about two minutes
    Blame,
    /// A day on 500 spot nodes; about ten minutes
    Spot,
}

/// Returns whether every target was met.
pub fn run(study: Study) -> bool {
    match study {
        Study::Blame => [dead_mount(Span::ZERO), dead_mount(Span::minutes(10)), own_faults()] == [true; 3],
        Study::Spot => spot_fleet(Span::minutes(2)),
    }
}

fn cluster(seed: u64, nodes: usize, cpus: u64) -> Sim {
    let mut sim = Sim::new(seed, Span::minutes(2), false);
    sim.apply(mounting_pool("default", "mount", None));
    for _ in 0..nodes {
        sim.add_machine("default", Resources::new(Cpus::whole(cpus), Size::gib(16)));
    }
    sim.run_for(Span::seconds(10));
    sim
}

/// No check is configured, and the job does not name the mount, so there is nothing to go by but the failures.
fn dead_mount(file_server_down: Span) -> bool {
    let mut sim = cluster(0, NODES, 4);
    let job = sim.submit(Plan { shortest: Span::seconds(10), longest: Span::seconds(30), ..tasks(TASKS) });
    let hour = Span::minutes(60);
    sim.run_until(hour, |sim| sim.counts(job).succeeded >= DIES_AFTER);
    (0..NODES).for_each(|machine| sim.inject(Fault::KillMount(machine, file_server_down)));
    let paused = sim.run_until(hour, |sim| sim.state(job) == JobState::Paused);
    let resumed = paused + sim.run_until(hour, |sim| sim.state(job) == JobState::Running);
    let full = resumed + sim.run_until(hour, |sim| sim.counts(job).running as usize >= NODES * 4 * 95 / 100);
    sim.run_until_idle();

    let spoiled: Vec<_> = (0..NODES).map(|machine| sim.spoiled(machine)).collect();
    let (counts, most) = (sim.counts(job), spoiled.iter().max().unwrap_or(&0));
    println!(
        "dead mount, file server down for {file_server_down}: {} of {TASKS} tasks failed; {} attempts spoiled, at most \
         {most} on a node; paused after {paused}, running after {resumed}, 95% of slots busy after {full}; {} quarantines",
        counts.failed,
        spoiled.iter().sum::<usize>(),
        sim.events("node_quarantined"),
    );
    counts.succeeded == TASKS
}

/// The pool starts and ends empty. 5% of its machines are taken away each hour.
fn spot_fleet(notice: Span) -> bool {
    const SLOTS: u64 = 16;
    let mut sim = Sim::new(0, Span::minutes(2), false);
    let cloud = sim.cloud();
    (cloud.boot, cloud.lag, cloud.preemption) =
        (Span::minutes(2), Span::seconds(30), Some((Span::minutes(20 * 60), notice)));
    sim.apply(elastic_pool("spot", SLOTS, |scaling| scaling.max = NODES as u32));
    let job = sim.submit(tasks(TASKS).lasting(Span::minutes(30)));
    while !sim.state(job).has_ended() {
        sim.run_for(Span::minutes(1));
    }
    sim.run_until_idle();

    let hours = |span: Span| span.0 as f64 / 3.6e6;
    let (paid, booting, worked) =
        (hours(sim.cloud.paid), hours(sim.cloud.booting), hours(sim.truth.worked) / SLOTS as f64);
    let useful = f64::from(TASKS) / 2.0 / SLOTS as f64;
    let above = |needed: f64| (paid / (needed + booting) - 1.0) * 100.0;
    println!(
        "spot fleet, {notice} of notice: {} of {TASKS} tasks failed; {} machines launched, {} left; {paid:.0} hours paid, \
         {booting:.0} booting: {:.1}% above the attempts and boots, {:.1}% above the successes and boots",
        sim.counts(job).failed,
        sim.cloud.launches,
        sim.paid_for(),
        above(worked),
        above(useful),
    );
    sim.counts(job).succeeded == TASKS && sim.paid_for() == 0 && above(useful) <= 5.0
}

fn own_faults() -> bool {
    let (mut quarantining, mut held, mut paused, mut total, mut extra) = (0, 0, 0, 0, 0);
    for seed in 0..OWN_FAULT_JOBS {
        let (sim, job) = own_fault_job(seed);
        quarantining += u64::from(sim.events("node_quarantined") > 0);
        held += u64::from(sim.events("job_held") > 0);
        paused += u64::from(sim.events("job_paused") > 0);
        total += sim.counts(job).total() as usize;
        extra += sim.attempts(job).len() - sim.counts(job).total() as usize;
    }
    println!(
        "{OWN_FAULT_JOBS} jobs that fail by their own fault: {quarantining} quarantined a node, {held} were held, \
         {paused} paused for a while; {extra} extra attempts for {total} tasks"
    );
    quarantining * 100 < OWN_FAULT_JOBS && held == 0
}

/// The rates rise evenly on a log scale from 0.1% to 50%. Every third job has its bad tasks in one block.
fn own_fault_job(seed: u64) -> (Sim, JobId) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut sim = cluster(seed, [1, 1, 2, 3, 8, 20][rng.usize(..6)], rng.u64(1..=8));
    let rate = 0.001 * 500_f64.powf(seed as f64 / (OWN_FAULT_JOBS - 1) as f64);
    let (count, longest) =
        (rng.u32(200..=3000), [Span::millis(50), Span::seconds(2), Span::seconds(30)][rng.usize(..3)]);
    let plan =
        Plan { shortest: longest / 2, longest, fails_after: rng.bool().then_some(Span::millis(10)), ..tasks(count) };
    let bad = (f64::from(count) * rate).ceil() as u32;
    let first = rng.u32(..=count - bad);
    let job =
        sim.submit(if seed.is_multiple_of(3) { plan.with_bad_inputs(first..first + bad) } else { plan.failing(rate) });
    sim.run_until_idle();
    assert!(sim.core().nodes().iter().all(|node| node.state == NodeState::Ready));
    (sim, job)
}
