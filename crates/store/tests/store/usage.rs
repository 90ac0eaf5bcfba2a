use muster_model::{IndexSet, JobState, Outcome, Size, TaskState, exit::Usage, records::Batch};
use muster_store::{Measure, Remaining, Spread, Store};

use crate::samples::*;

fn store_ends(store: &Store, ends: impl IntoIterator<Item = (u32, Outcome, Usage)>) {
    let mut batch = Batch::default();
    for (index, outcome, usage) in ends {
        end(&mut batch, index, TaskState::Succeeded, u64::from(index) + 1);
        let attempt = batch.attempts.get_mut(&(task(index), 1)).unwrap().as_mut().unwrap();
        (attempt.outcome, attempt.usage) = (outcome, usage);
    }
    store.commit(&batch).unwrap();
}

fn spread(store: &Store, measure: Measure) -> Option<Spread> {
    store.read(|view| view.spread(JOB, measure)).unwrap()
}

#[test]
fn the_spread_has_exact_ends_and_close_middles_over_many_commits() {
    const TASKS: u32 = 10_000;
    let folder = Folder::new();
    let store = folder.open();
    store.commit(&submit(JOB, IndexSet::counting(TASKS), progress(JobState::Succeeded, TASKS))).unwrap();
    // The cubes of 1 to 10,000, out of order.
    let bytes = |index: u32| u64::from(index * 7919 % TASKS + 1).pow(3);
    let usage = |index| Usage { elapsed_us: 2000, cpu_us: 3000, peak_memory: Size(bytes(index)) };

    for first in (0..TASKS).step_by(1000) {
        store_ends(&store, (first..first + 1000).map(|index| (index, Outcome::Succeeded, usage(index))));
    }

    let memory = spread(&store, Measure::PeakMemoryBytes).unwrap();
    assert_eq!((memory.count, memory.min, memory.max), (10_000, 1, 10_000_u64.pow(3)));
    for (found, exact) in [(memory.median, 5000_u64.pow(3)), (memory.p95, 9500_u64.pow(3))] {
        assert!(found.abs_diff(exact) < exact / 32, "{found} for {exact}");
    }
    assert_eq!(spread(&store, Measure::MilliCpus).unwrap().median, 1500);
}

#[test]
fn only_measured_successes_count_and_they_go_with_their_job() {
    let folder = Folder::new();
    let store = folder.open();
    store.commit(&submit(JOB, IndexSet::counting(3), progress(JobState::Succeeded, 3))).unwrap();
    let usage = |elapsed_us, bytes| Usage { elapsed_us, cpu_us: 0, peak_memory: Size(bytes) };
    assert_eq!(spread(&store, Measure::ElapsedMicros), None);

    let (unsampled, failed) = ((1, Outcome::Succeeded, usage(20, 0)), (2, Outcome::Failed, usage(1, 1)));
    store_ends(&store, [(0, Outcome::Succeeded, usage(u64::MAX, 7)), unsampled, failed]);

    let longest = i64::MAX as u64;
    let [elapsed, memory] = [Measure::ElapsedMicros, Measure::PeakMemoryBytes].map(|it| spread(&store, it).unwrap());
    assert_eq!(elapsed, Spread { count: 2, min: 20, median: 20, p95: longest, max: longest });
    assert_eq!(memory, Spread { count: 1, min: 7, median: 7, p95: 7, max: 7 });
    store.commit(&Batch { deleted: vec![JOB], ..Batch::default() }).unwrap();
    let deleted = store.read(|view| view.deleted_job()).unwrap().unwrap();
    while store.purge_some(&deleted).unwrap() == Remaining::More {}
    assert_eq!(spread(&store, Measure::ElapsedMicros), None);
}
