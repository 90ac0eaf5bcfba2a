use muster_model::{IndexSet, JobId, JobState, Outcome, TaskIndex, records::*};

use crate::samples::*;

fn job_with(attempts: &[(u32, u32, Outcome, &str)]) -> Batch {
    let mut batch = submit(JOB, IndexSet::counting(9), progress(JobState::Running, 9));
    for &(index, number, outcome, reason) in attempts {
        hand_out(&mut batch, index, false);
        let record = AttemptRecord { outcome, reason: Some(reason.into()), ..attempt(1) };
        batch.attempts.insert((task(index), number), Some(record));
    }
    batch
}

#[test]
fn a_verdict_changes_its_attempt_in_the_same_commit_or_a_later_one() {
    let folder = Folder::new();
    let store = folder.open();
    let mut batch = job_with(&[1, 2, 3].map(|number| (0, number, Outcome::Failed, "exit 1")));
    batch.verdicts.insert((task(0), 1), Verdict::Charged);
    store.commit(&batch).unwrap();
    let verdicts = [((task(0), 2), Verdict::Refunded("it worked elsewhere".into())), ((task(7), 1), Verdict::Charged)];
    store.commit(&Batch { verdicts: verdicts.into(), ..Batch::default() }).unwrap();

    let attempts = store.read(|view| view.task(&view.job(JOB)?.unwrap(), TaskIndex(0))).unwrap().unwrap().attempts;
    let seen = attempts.iter().map(|one| (one.record.outcome, one.record.charged, one.record.reason.as_deref()));
    let expected = [
        (Outcome::Failed, true, Some("exit 1")),
        (Outcome::NodeFault, false, Some("it worked elsewhere")),
        (Outcome::Failed, false, Some("exit 1")),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

#[test]
fn failures_are_grouped_by_outcome_and_reason() {
    use Outcome::*;
    let folder = Folder::new();
    let store = folder.open();
    let attempts = [
        (0, 1, Failed, "exit 2"),
        (0, 2, Succeeded, ""),
        (1, 1, Failed, "exit 1"),
        (1, 2, NodeFault, "exit 1"),
        (1, 3, Failed, "exit 1"),
        (2, 1, Failed, "exit 1"),
        (3, 1, Canceled, "canceled by ada"),
        (4, 1, Superseded, "another copy won"),
    ];
    store.commit(&job_with(&attempts)).unwrap();

    let groups = |job, task: Option<u32>, limit| {
        let groups = store.read(|view| view.failures(job, task.map(TaskIndex), limit)).unwrap();
        groups
            .iter()
            .map(|one| (one.count, one.example.record.outcome, one.task.0, one.example.number))
            .collect::<Vec<_>>()
    };
    assert_eq!(groups(JOB, None, 9), [(3, Failed, 2, 1), (1, Failed, 0, 1), (1, NodeFault, 1, 2)]);
    assert_eq!(groups(JOB, None, 1), [(3, Failed, 2, 1)]);
    assert_eq!(groups(JOB, Some(1), 9), [(2, Failed, 1, 3), (1, NodeFault, 1, 2)]);
    assert_eq!(groups(JobId(u64::MAX), None, 9), []);
}
