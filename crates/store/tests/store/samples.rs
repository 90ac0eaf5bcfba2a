//! Records as the core would make them.

use std::{path::PathBuf, sync::Arc};

use muster_model::{
    AssignmentId, Command, IndexSet, JobId, JobSpec, JobState, NodeId, Outcome, Place, Resources, Size, TaskCounts,
    TaskId, TaskIndex, TaskState, WallTime,
    exit::{Output, Status, Usage},
    records::*,
};
use muster_store::{Candidate, Error, OpenError, Store};
use muster_testkit::{Postgres, wait_for_some};
use tempfile::TempDir;

pub const NOW: WallTime = WallTime(1_790_000_000_000);
pub const JOB: JobId = JobId(1);

/// A database. With `TESTKIT_DB=postgres` it is on PostgreSQL, unless a test asks for one kind.
pub struct Folder(pub TempDir, pub Option<Postgres>);

impl Folder {
    pub fn new() -> Self {
        if Postgres::is_asked_for() { Self::postgres() } else { Self::sqlite() }
    }

    pub fn sqlite() -> Self {
        Self(TempDir::new().unwrap(), None)
    }

    pub fn postgres() -> Self {
        Self(TempDir::new().unwrap(), Some(Postgres::start()))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("muster.db")
    }

    pub fn open(&self) -> Store {
        self.1.as_ref().map_or_else(|| Store::open(&self.path()).unwrap(), |postgres| lead(&postgres.url()))
    }

    /// From here on the table takes no row.
    pub fn refuse(&self, table: &str) {
        let trigger =
            format!("CREATE TRIGGER no_{table} BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'no'); END");
        match &self.1 {
            Some(postgres) => drop(postgres.sql(&format!("ALTER TABLE muster.{table} ADD CHECK (false) NOT VALID"))),
            None => rusqlite::Connection::open(self.path()).unwrap().execute_batch(&trigger).unwrap(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
    }
}

pub fn lead(url: &str) -> Store {
    let mut candidate = Candidate::new(url.parse().unwrap());
    wait_for_some("the lead", || match candidate.try_to_lead() {
        Err(OpenError::Store(Error::Away(_))) => None,
        tried => tried.unwrap(),
    })
}

pub fn task(index: u32) -> TaskId {
    TaskId { job: JOB, index: TaskIndex(index) }
}

pub fn progress(state: JobState, handed_out: u32) -> JobProgress {
    JobProgress {
        state,
        counts: TaskCounts { succeeded: 1, pending: 9_999_999, ..TaskCounts::default() },
        handed_out,
        picked: Default::default(),
        was_good: true,
        has_stalled: false,
        cost: None,
        gang: None,
        stopped_early: 0,
        sequence: 0,
        round: 0,
        waiting_for: Vec::new(),
        held: None,
        canceled: None,
        first_failure: None,
        started: Some(NOW),
        ended: None,
    }
}

pub fn node() -> NodeRecord {
    NodeRecord {
        id: NodeId(1),
        name: "n1".into(),
        credential: Digest([7; 32]),
        place: Place { boot: u64::MAX, folder: 3 },
        offer: Offer::default(),
        contact: Contact::Connected,
        intent: Intent::Draining("ada".into()),
        joined: NOW,
        twins: Vec::new(),
        own_labels: Default::default(),
        health: Health::default(),
        doubt: Some(Doubt::Quarantined("it failed 8 tasks".into())),
        out_of_order_since: Some(NOW),
    }
}

/// A batch that holds a node and a new job.
pub fn submit(id: JobId, indexes: IndexSet, progress: JobProgress) -> Batch {
    let spec = Arc::new(JobSpec { indexes, ..JobSpec::new("sum", Command::Shell("true".into())) });
    let header = JobHeader { id, owner: "ada".into(), submitted: NOW, request_key: Some(Digest([9; 32])), spec };
    Batch {
        submitted: vec![header],
        progress: [(id, progress)].into(),
        nodes: [(NodeId(1), node())].into(),
        ..Batch::default()
    }
}

pub fn attempt(assignment: u64) -> AttemptRecord {
    AttemptRecord {
        assignment: AssignmentId(assignment),
        node: NodeId(1),
        outcome: Outcome::Succeeded,
        charged: false,
        status: Some(Status::Code(0)),
        reason: None,
        started: Some(NOW),
        usage: Usage { elapsed_us: 90_000_000, cpu_us: 80_000_000, peak_memory: Size::mib(300) },
        output: Some(Output::default()),
    }
}

pub fn hand_out(batch: &mut Batch, index: u32, started: bool) {
    let id = AssignmentId(u64::from(index) + 1);
    let assignment = Assignment {
        id,
        task: task(index),
        number: 1,
        node: NodeId(1),
        place: node().place,
        resources: Resources::default(),
        gpus: Vec::new(),
        ahead: true,
        started: started.then_some(NOW),
        stop: None,
        standing: Standing::Held,
        right: None,
    };
    batch.assignments.insert(id, Some(assignment));
    let record =
        TaskRecord { id: task(index), checkpoint: None, attempts: 0, history: TaskHistory::default(), end: None };
    batch.tasks.insert(task(index), record);
}

pub fn end(batch: &mut Batch, index: u32, state: TaskState, sequence: u64) {
    let end = Some(TaskEnd { state, sequence, attempt: Some(1) });
    batch.tasks.insert(
        task(index),
        TaskRecord { id: task(index), checkpoint: None, attempts: 1, history: TaskHistory::default(), end },
    );
    batch.attempts.insert((task(index), 1), Some(attempt(u64::from(index) + 1)));
    batch.assignments.insert(AssignmentId(u64::from(index) + 1), None);
}

pub fn event(kind: &str, job: Option<JobId>, node: Option<&str>) -> Event {
    Event {
        time: NOW,
        kind: kind.into(),
        message: "it's".into(),
        job,
        node: node.map(Into::into),
        pool: None,
        author: job.map(|_| "ada".into()),
    }
}
