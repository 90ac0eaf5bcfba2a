use muster_model::{AssignmentId, IndexSet, JobId, JobState, Stream, TaskState, records::Batch};
use muster_store::{Chunk, Remaining, Store, StreamId};

use crate::samples::*;

const TASKS: u32 = 30_000;

/// Each task is handed out in one commit and ends in the next, not quite in order.
fn run_job(store: &Store) {
    store.commit(&submit(JOB, IndexSet::counting(TASKS), progress(JobState::Succeeded, TASKS))).unwrap();
    for first in (0..TASKS).step_by(500) {
        let (mut starts, mut ends) = (Batch::default(), Batch::default());
        for index in first..first + 500 {
            hand_out(&mut starts, index, true);
            end(&mut ends, index, TaskState::Succeeded, u64::from(index ^ 3) + 1);
        }
        store.commit(&starts).unwrap();
        store.commit(&ends).unwrap();
    }
}

#[test]
fn a_finished_task_takes_under_150_bytes() {
    let folder = Folder::sqlite();
    let store = folder.open();
    run_job(&store);
    store.fold_log().unwrap();
    let each = folder.bytes() / u64::from(TASKS);
    assert!(each < 150, "{each} bytes for each task");
}

#[test]
fn a_deleted_job_goes_at_once_and_its_space_follows_even_after_a_restart() {
    let folder = Folder::new();
    let store = folder.open();
    run_job(&store);
    let stream = |job, id| StreamId { job, assignment: AssignmentId(id), stream: Stream::Stdout };
    let chunk = Chunk { start: 0, length: 9, position: 16, segment: 0 };
    store.add_chunks(&(0..2500).map(|id| (stream(JOB, id), chunk)).collect::<Vec<_>>()).unwrap();
    store.commit(&submit(JobId(2), IndexSet::counting(1), progress(JobState::Pending, 0))).unwrap();
    store.add_chunks(&[(stream(JobId(2), 1), chunk)]).unwrap();

    store.commit(&Batch { deleted: vec![JOB], ..Batch::default() }).unwrap();
    assert_eq!(store.read(|view| view.job(JOB)).unwrap(), None);
    let deleted = store.read(|view| view.deleted_job()).unwrap().unwrap();
    assert_eq!(store.purge_some(&deleted).unwrap(), Remaining::More);
    drop(store);

    let store = folder.open();
    assert!(store.snapshot().unwrap().ended_jobs.is_empty());
    assert_eq!(store.read(|view| view.deleted_job()).unwrap().as_ref(), Some(&deleted));
    while store.purge_some(&deleted).unwrap() == Remaining::More {}
    while store.shrink_some().unwrap() == Remaining::More {}

    assert_eq!(store.read(|view| view.deleted_job()).unwrap(), None);
    assert_eq!(store.read(|view| view.stream_length(stream(JOB, 2499))).unwrap(), 0);
    assert_eq!(store.read(|view| view.stream_length(stream(JobId(2), 1))).unwrap(), 9);
    match &folder.1 {
        Some(postgres) => {
            assert_eq!(postgres.sql("SELECT count(*) FROM muster.tasks FULL JOIN muster.attempts USING (idx)"), "0")
        }
        None => assert!(folder.bytes() < 300_000, "{} bytes are left", folder.bytes()),
    }
}
