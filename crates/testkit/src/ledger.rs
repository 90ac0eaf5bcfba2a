//! Files through which tasks report to a test, and a test holds tasks back.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

fn shell_quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

/// Tasks count their own starts here, so that "once" never rests on Muster's records.
#[derive(Clone, Debug)]
pub struct Ledger(PathBuf);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub job: String,
    pub index: u32,
    pub attempt: u32,
    pub node: String,
    /// Of the task's shell.
    pub pid: u32,
}

impl Ledger {
    pub(crate) fn create(path: PathBuf) -> Self {
        fs::File::options().create(true).append(true).open(&path).expect("the ledger can be made");
        fs::set_permissions(&path, Permissions::from_mode(0o666)).expect("the ledger can be opened to all users");
        Self(path)
    }

    /// A shell command that adds a line for the task that runs it.
    pub fn record(&self) -> String {
        format!("echo $MUSTER_JOB_ID $MUSTER_TASK_INDEX $MUSTER_ATTEMPT $MUSTER_NODE $$ >> {}", shell_quoted(&self.0))
    }

    /// In the order in which they were recorded.
    pub fn starts(&self) -> Vec<Start> {
        let text = fs::read_to_string(&self.0).expect("the ledger can be read");
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| Start::read(line).unwrap_or_else(|| panic!("a task recorded {line:?}"))).collect()
    }

    pub fn len(&self) -> usize {
        fs::read_to_string(&self.0).expect("the ledger can be read").matches('\n').count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How often each of the indexes `0..tasks` has started.
    pub fn counts(&self, tasks: usize) -> Vec<u32> {
        let mut counts = vec![0; tasks];
        for start in self.starts() {
            counts[start.index as usize] += 1;
        }
        counts
    }

    #[track_caller]
    pub fn assert_once_each(&self, tasks: usize) {
        let wrong: Vec<_> = self.counts(tasks).into_iter().enumerate().filter(|(_, starts)| *starts != 1).collect();
        assert!(
            wrong.is_empty(),
            "{} tasks did not start once; (index, starts): {:?}",
            wrong.len(),
            &wrong[..wrong.len().min(20)]
        );
    }
}

impl Start {
    fn read(line: &str) -> Option<Self> {
        let [job, index, attempt, node, pid] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let (index, attempt, pid) = (index.parse().ok()?, attempt.parse().ok()?, pid.parse().ok()?);
        Some(Self { job: job.to_owned(), index, attempt, node: node.to_owned(), pid })
    }
}

/// Holds tasks until the test opens it.
#[derive(Clone, Debug)]
pub struct Gate(PathBuf);

impl Gate {
    pub(crate) fn create(folder: PathBuf) -> Self {
        fs::create_dir_all(&folder).expect("the gate can be made");
        Self(folder)
    }

    /// A shell command that ends when the gate opens, or when it is gone with its test.
    pub fn wait(&self) -> String {
        let gate = shell_quoted(&self.0);
        format!("until [ -e {gate}/all ] || [ -e {gate}/$MUSTER_TASK_INDEX ] || [ ! -d {gate} ]; do sleep 0.1; done")
    }

    pub fn open(&self) {
        fs::write(self.0.join("all"), "").expect("the gate can be opened");
    }

    pub fn open_for(&self, index: u32) {
        fs::write(self.0.join(index.to_string()), "").expect("the gate can be opened");
    }
}
