use muster_model::{
    AssignmentId, IndexRun, IndexSet, JobId, JobState, NodeId, Outcome, Role, Stream, TaskIndex,
    TaskState::{self, *},
    exit::{Output, Status, StreamSizes},
    records::*,
};
use muster_store::{Chunk, EVENTS_KEPT, EventFilter, NODE_LOG_BYTES, Store, StreamId, TokenRecord};

use crate::samples::*;

/// Ten million even indexes. The first six have been handed out, and are in every state.
fn mixed_job() -> Batch {
    let indexes = IndexSet::from(vec![IndexRun { first: 0, count: 10_000_000, step: 2 }]);
    let mut batch = submit(JOB, indexes, progress(JobState::Running, 6));
    end(&mut batch, 0, Succeeded, 3);
    hand_out(&mut batch, 2, true);
    end(&mut batch, 4, Canceled, 1);
    hand_out(&mut batch, 6, false);
    end(&mut batch, 8, Failed, 2);
    hand_out(&mut batch, 10, true);
    batch
}

fn page(store: &Store, state: Option<TaskState>, after: Option<u32>, limit: usize) -> Vec<(u32, TaskState)> {
    let tasks = store.read(|view| {
        view.tasks(&view.job(JOB)?.unwrap(), &view.spec(JOB)?.unwrap().indexes, state, after.map(TaskIndex), limit)
    });
    tasks.unwrap().into_iter().map(|task| (task.index.0, task.state)).collect()
}

#[test]
fn a_snapshot_holds_what_is_open_and_nothing_that_has_ended() {
    let folder = Folder::new();
    let mut batch = mixed_job();
    batch.counters = Some(Counters { job: JobId(2), node: NodeId(1), assignment: AssignmentId(11), machine: 5 });
    batch.tasks.get_mut(&task(6)).unwrap().history = TaskHistory {
        rungs_passed: 2,
        charged: 2,
        avoid: Some(NodeId(1)),
        deaths: vec![NodeId(4)],
        keeper_deaths: 1,
        last_chance: Some(2),
        suspicion: Some(Suspicion { node: NodeId(1), attempts: vec![2], reason: "exit 1".into(), contested: true }),
    };
    let store = folder.open();
    store.commit(&batch).unwrap();
    let failed = JobProgress { round: 2, ..progress(JobState::Failed, 0) };
    store.commit(&submit(JobId(2), IndexSet::counting(1), failed)).unwrap();
    drop(store);

    let snapshot = folder.open().snapshot().unwrap();
    assert_eq!(Some(snapshot.counters), batch.counters);
    assert_eq!(snapshot.nodes, [node()]);
    assert_eq!(snapshot.assignments, batch.assignments.into_values().flatten().collect::<Vec<_>>());
    let ([job], [ended]) = (&snapshot.jobs[..], &snapshot.ended_jobs[..]) else { panic!("{snapshot:?}") };
    assert_eq!((&job.header, &job.progress), (&batch.submitted[0], &batch.progress[&JOB]));
    assert_eq!(job.tasks, [2, 6, 10].map(|index| batch.tasks[&task(index)].clone()));
    assert_eq!((ended.id, ended.state, ended.round), (JobId(2), JobState::Failed, 2));
    assert_eq!(ended.request_key, Some(Digest([9; 32])));
}

#[test]
fn a_listing_merges_rows_assignments_and_untouched_tasks() {
    let folder = Folder::new();
    let store = folder.open();
    store.commit(&mixed_job()).unwrap();

    let all = [(0, Succeeded), (2, Running), (4, Canceled), (6, Pending), (8, Failed), (10, Running), (12, Pending)];
    assert_eq!(page(&store, None, None, 7), all);
    assert_eq!(page(&store, None, Some(7), 3), all[4..]);
    assert_eq!(page(&store, Some(Pending), None, 3), [(6, Pending), (12, Pending), (14, Pending)]);
    assert_eq!(page(&store, Some(Running), Some(2), 9), [(10, Running)]);
    assert_eq!(page(&store, Some(Succeeded), None, 9), [(0, Succeeded)]);
    assert_eq!(page(&store, Some(Failed), None, 9), [(8, Failed)]);
    assert_eq!(page(&store, Some(Canceled), None, 9), [(4, Canceled)]);
    assert_eq!(page(&store, None, Some(19_999_996), 9), [(19_999_998, Pending)]);
    assert_eq!(page(&store, None, Some(u32::MAX), 9), []);

    let one = |index| store.read(|view| view.task(&view.job(JOB)?.unwrap(), TaskIndex(index))).unwrap();
    let running = &one(2).unwrap().attempts[0];
    assert_eq!((running.record.outcome, running.node.as_str()), (Outcome::Running, "n1"));
    assert_eq!(one(6).unwrap().attempts, []);
    assert_eq!(one(500).unwrap().state, Pending);
    assert_eq!(one(501), None);

    let canceled = JobProgress { canceled: Some(CancelCause::User("ada".into())), ..progress(JobState::Running, 6) };
    store.commit(&Batch { progress: [(JOB, canceled)].into(), ..Batch::default() }).unwrap();
    assert_eq!(page(&store, Some(Canceled), None, 2), [(4, Canceled), (12, Canceled)]);
}

#[test]
fn picked_tasks_take_their_place_among_the_untouched_on_every_page() {
    let folder = Folder::new();
    let store = folder.open();
    let progress = JobProgress {
        counts: muster_model::TaskCounts { pending: 7, running: 1, succeeded: 1, failed: 1, canceled: 0 },
        picked: [1, 4, 5, 9].into(),
        ..progress(JobState::Running, 1)
    };
    let mut batch = submit(JOB, IndexSet::from(vec![IndexRun { first: 10, count: 10, step: 10 }]), progress);
    end(&mut batch, 10, Succeeded, 1);
    hand_out(&mut batch, 20, false);
    end(&mut batch, 50, Failed, 2);
    hand_out(&mut batch, 60, true);
    hand_out(&mut batch, 100, false);
    store.commit(&batch).unwrap();

    let states = [Succeeded, Pending, Pending, Pending, Failed, Running, Pending, Pending, Pending, Pending];
    for filter in TaskState::ALL.iter().copied().map(Some).chain([None]) {
        let expected: Vec<_> =
            (10..).step_by(10).zip(states).filter(|(_, state)| filter.is_none_or(|only| only == *state)).collect();
        for limit in 1..=11 {
            let mut listed = page(&store, filter, None, limit);
            for full_pages in 1.. {
                if listed.len() != full_pages * limit {
                    break;
                }
                listed.extend(page(&store, filter, listed.last().map(|last| last.0), limit));
            }
            assert_eq!(listed, expected, "{filter:?} in pages of {limit}");
        }
    }
}

#[test]
fn ended_tasks_come_in_the_order_of_their_ends() {
    let folder = Folder::new();
    let store = folder.open();
    store.commit(&mixed_job()).unwrap();

    let ended = store.read(|view| view.ended_tasks(JOB, 1, 9)).unwrap();
    assert_eq!(ended.iter().map(|task| (task.sequence, task.index.0)).collect::<Vec<_>>(), [(2, 8), (3, 0)]);
    assert_eq!(store.read(|view| view.last_sequence(JOB)).unwrap(), 3);
    let retried = store.read(|view| view.job_to_retry(JOB)).unwrap().unwrap();
    assert_eq!(retried.tasks, [4, 8].map(|index| mixed_job().tasks[&task(index)].clone()));
}

#[test]
fn attempts_come_back_as_they_went_in() {
    let folder = Folder::new();
    let store = folder.open();
    let inline = Output::Inline { stdout: vec![0, 255, 10], stderr: Vec::new() };
    let spooled = Output::Spooled(StreamSizes { stdout: 5, stderr: 0, outputs: 1 << 40, metrics: 0 });
    let mut records = vec![
        attempt(1),
        AttemptRecord { output: Some(inline), status: Some(Status::Signal(9)), charged: true, ..attempt(2) },
        AttemptRecord { output: Some(spooled), reason: Some("exit 3".into()), ..attempt(3) },
        AttemptRecord { output: None, status: None, started: None, outcome: Outcome::Lost, ..attempt(4) },
    ];
    let mut batch = mixed_job();
    batch.attempts.extend((1..).zip(&records).map(|(number, record)| ((task(0), number), Some(record.clone()))));
    store.commit(&batch).unwrap();
    let stored = || {
        let task = store.read(|view| view.task(&view.job(JOB)?.unwrap(), TaskIndex(0))).unwrap().unwrap();
        task.attempts.into_iter().map(|attempt| attempt.record).collect::<Vec<_>>()
    };
    assert_eq!(stored(), records);

    records.pop();
    records[0].usage.cpu_us = u64::MAX;
    let attempts = [((task(0), 4), None), ((task(0), 1), Some(records[0].clone()))].into();
    store.commit(&Batch { attempts, ..Batch::default() }).unwrap();
    records[0].usage.cpu_us = i64::MAX.cast_unsigned();
    assert_eq!(stored(), records);
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all_but_for_its_events() {
    let folder = Folder::new();
    let store = folder.open();

    folder.refuse("events");
    let batch = Batch { events: vec![event("job_submitted", Some(JOB), None)], ..mixed_job() };
    assert!(store.commit(&batch).unwrap().events_lost.is_some());
    folder.refuse("nodes");
    store.commit(&submit(JobId(2), IndexSet::counting(1), progress(JobState::Pending, 0))).unwrap_err();

    let jobs = store.read(|view| view.jobs(None, JobId(0), 9)).unwrap();
    assert_eq!(jobs.iter().map(|job| job.id).collect::<Vec<_>>(), [JOB]);
}

#[test]
fn only_the_newest_events_are_kept() {
    let folder = Folder::new();
    let store = folder.open();
    let mut events = vec![event("old", None, None); EVENTS_KEPT as usize];
    events.extend([event("a", Some(JOB), None), event("b", Some(JOB), Some("n1")), event("c", None, Some("n1"))]);
    store.commit(&Batch { events, ..Batch::default() }).unwrap();

    let ids = |job, node: Option<&str>, after, limit| {
        let filter = EventFilter { job, node: node.map(Into::into), pool: None };
        store.read(|view| view.events(&filter, after, limit)).unwrap().iter().map(|(id, _)| *id).collect::<Vec<_>>()
    };
    assert_eq!(ids(None, None, Some(0), 2), [4, 5]);
    assert_eq!(ids(None, None, None, 2), [EVENTS_KEPT + 2, EVENTS_KEPT + 3]);
    assert_eq!(ids(Some(JOB), None, None, 9), [EVENTS_KEPT + 1, EVENTS_KEPT + 2]);
    assert_eq!(ids(Some(JOB), Some("n1"), Some(0), 9), [EVENTS_KEPT + 2]);
}

#[test]
fn a_node_log_keeps_its_last_whole_lines() {
    let folder = Folder::new();
    let store = folder.open();
    store.append_node_log("n2", "other\n").unwrap();
    for piece in 0..40 {
        store.append_node_log("n1", &format!("piece {piece} é\n").repeat(1000)).unwrap();
    }
    let log = store.read(|view| view.node_log("n1")).unwrap();
    assert!(log.starts_with("piece") && log.ends_with("piece 39 é\n"));
    assert!((NODE_LOG_BYTES - 20..=NODE_LOG_BYTES).contains(&log.len()));
    assert_eq!(store.read(|view| view.node_log("n2")).unwrap(), "other\n");
}

#[test]
fn chunks_are_cut_to_the_range() {
    let folder = Folder::new();
    let store = folder.open();
    let id = StreamId { job: JOB, assignment: AssignmentId(1), stream: Stream::Stdout };
    let chunk = |start, length, position| Chunk { start, length, position, segment: 7 };
    store.add_chunks(&[chunk(0, 10, 100), chunk(10, 10, 300), chunk(20, 5, 500)].map(|chunk| (id, chunk))).unwrap();

    assert_eq!(store.read(|view| view.stream_length(id)).unwrap(), 25);
    assert_eq!(store.read(|view| view.chunks(id, 12, 22, 9)).unwrap(), [chunk(12, 8, 302), chunk(20, 2, 500)]);
    assert_eq!(store.read(|view| view.chunks(id, 25, u64::MAX, usize::MAX)).unwrap(), []);
    assert_eq!(store.read(|view| view.stream_length(StreamId { stream: Stream::Stderr, ..id })).unwrap(), 0);
}

#[test]
fn tokens_are_added_and_revoked() {
    let folder = Folder::new();
    let store = folder.open();
    let token = |name: &str| TokenRecord {
        name: name.into(),
        role: Role::Viewer,
        hash: Digest([1; 32]),
        created: NOW,
        in_data_folder: false,
        share: 3,
    };
    store.change_tokens(&[], &[token("b"), token("a")], &[]).unwrap();
    store.change_tokens(&["b".into()], &[token("c")], &[]).unwrap();
    assert_eq!(store.read(|view| view.tokens()).unwrap(), [token("a"), token("c")]);
}
