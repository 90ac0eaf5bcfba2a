use muster_model::{
    AssignmentId, IndexSet, JobId, JobState, NodeId, Stream, TaskState,
    exit::Output,
    records::{Batch, Intent, JobProgress, NodeRecord},
};
use muster_store::{Chunk, Figures, Store, StreamId};

use crate::samples::*;

fn kept(store: &Store) -> Vec<(u64, u64)> {
    let mut jobs = Vec::new();
    store.read(|view| view.kept_jobs(|job| jobs.push((job.job.0, job.noticed_ms)))).unwrap();
    jobs
}

fn measure(store: &Store, now_ms: u64) -> Vec<u64> {
    let sizes = store.read(|view| view.measure_jobs(JobId(0), 9)).unwrap();
    store.note_job_sizes(&sizes, now_ms).unwrap();
    sizes.iter().map(|size| size.bytes).collect()
}

#[test]
fn an_ended_job_is_measured_once_for_each_round() {
    let folder = Folder::new();
    let store = folder.open();
    let job = |id, state, round| submit(JobId(id), IndexSet::counting(1), JobProgress { round, ..progress(state, 1) });
    let mut first = job(1, JobState::Failed, 0);
    end(&mut first, 0, TaskState::Failed, 1);
    first.attempts.values_mut().flatten().next().unwrap().output =
        Some(Output::Inline { stdout: vec![0; 30], stderr: vec![0; 4] });
    [first, job(2, JobState::Canceled, 0), job(3, JobState::Running, 0)]
        .iter()
        .for_each(|batch| drop(store.commit(batch).unwrap()));
    let stream = StreamId { job: JOB, assignment: AssignmentId(9), stream: Stream::Stdout };
    store.add_chunks(&[(stream, Chunk { start: 0, length: 5000, position: 16, segment: 0 })]).unwrap();

    let sizes = measure(&store, 10);
    assert_eq!((sizes.len(), sizes[0] - sizes[1]), (2, 5000 + 34 + 100));
    assert!(measure(&store, 20).is_empty());
    assert_eq!(kept(&store), [(2, 10), (1, 10)]);

    store.commit(&job(1, JobState::Running, 1)).unwrap();
    assert_eq!(kept(&store), [(2, 10)]);
    store.commit(&job(1, JobState::Succeeded, 1)).unwrap();
    assert_eq!((kept(&store).len(), measure(&store, 30).len()), (1, 1));
    assert_eq!(kept(&store), [(1, 30), (2, 10)]);
}

#[test]
fn only_the_logs_of_names_that_are_gone_grow_old() {
    let folder = Folder::new();
    let store = folder.open();
    let mut batch = Batch::default();
    for (id, name, is_removed) in [(1, "back", true), (2, "old", true), (3, "newer", true), (4, "back", false)] {
        let intent = if is_removed { Intent::Removed("ada".into()) } else { Intent::Active };
        batch.nodes.insert(NodeId(id), NodeRecord { id: NodeId(id), name: name.into(), intent, ..node() });
        store.append_node_log(name, "line\n").unwrap();
    }
    store.commit(&batch).unwrap();
    let old = |kept| store.read(|view| view.old_node_logs(kept)).unwrap();

    assert_eq!((old(0), old(1), old(9)), (vec!["newer".into(), "old".into()], vec!["old".into()], vec![]));
    store.forget_node_log("old").unwrap();
    assert_eq!((old(0), store.read(|view| view.node_log("old")).unwrap()), (vec!["newer".into()], String::new()));
}

#[test]
fn figures_add_up_and_outlast_a_copy() {
    let (folder, other) = (Folder::new(), Folder::new());
    let (store, copy) = (folder.open(), other.open());
    let figures = Figures { samples: 1, running: 7, ..Figures::default() };
    (0..2).for_each(|_| store.add_figures(NOW, &figures).unwrap());
    copy.replace_with(&store).unwrap();
    let (_, steps) = copy.read(|view| view.history(NOW, 60, 12)).unwrap();
    assert_eq!(steps, [(NOW, Figures { samples: 2, running: 14, ..Figures::default() })]);
}
