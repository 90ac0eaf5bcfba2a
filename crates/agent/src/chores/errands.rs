//! The agent's side of a [`crate::errand`].

use std::{
    io,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use muster_keeper::processes::Process;
use muster_model::Span;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::stragglers::Stragglers;
use crate::{
    children,
    disk::Disk,
    errand::{Errand, Order, Outcome, Report},
    slots::Site,
};

/// An errand keeps its own deadline. This is for one that is frozen, or cannot even be loaded.
const GRACE: Span = Span::seconds(30);
/// An agent that wakes from a freeze may see a deadline before it sees the answer.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// An errand that is still there this long after its end holds something that cannot be killed.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

pub struct Errands {
    node: String,
    pool: String,
    open_files: Option<u64>,
    spawner: Disk,
    /// Apart, so that jobs' paths cannot use up what the node's own chores may leave.
    of_node: Stragglers,
    of_jobs: Stragglers,
}

/// Dropping it ends the errand.
struct Run {
    child: Option<Child>,
    shell: Option<Process>,
    outcome: Option<Outcome>,
    subject: String,
    stragglers: Stragglers,
}

impl Errands {
    pub fn new(site: &Site, pool: &str) -> Self {
        Self {
            node: site.node.clone(),
            pool: pool.to_owned(),
            open_files: site.open_files,
            spawner: Disk::with_threads(4),
            of_node: Stragglers::default(),
            of_jobs: Stragglers::default(),
        }
    }

    pub async fn run(
        &self,
        title: &str,
        errand: Errand,
        archive: Option<PathBuf>,
        hear: impl FnMut(Report),
    ) -> Outcome {
        let (stragglers, subject) = match &errand {
            Errand::Paths(paths) => (self.of_jobs.clone(), paths.join("\n")),
            Errand::Step(step) | Errand::Check(step) => (self.of_node.clone(), format!("{title} {}", step.run)),
            Errand::Copy(_) => (self.of_node.clone(), title.to_owned()),
        };
        stragglers.admit(&subject, title, Instant::now())?;
        let (deadline, node, pool) = (errand.deadline() + GRACE, self.node.clone(), self.pool.clone());
        let order = Order { title: title.to_owned(), errand, node, pool, open_files: self.open_files };
        let mut run = Run { child: None, shell: None, outcome: None, subject, stragglers };
        let mut talk = std::pin::pin!(async {
            run.child = Some(self.spawner.run(move || spawn(archive)).await?);
            run.converse(&order, hear).await
        });
        let answer = match timeout(deadline.into(), &mut talk).await {
            Err(_) => timeout(SECOND_LOOK, talk).await,
            answer => answer,
        };
        let answer = answer.map_err(|_| format!("{title} timed out: its process gave no answer in {deadline}"))?;
        answer.map_err(|error| format!("{title} could not be run: {error}"))?
    }
}

fn spawn(archive: Option<PathBuf>) -> io::Result<Child> {
    let mut command = Command::from(children::command("errand"));
    command.args(archive);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}

impl Run {
    async fn converse(&mut self, order: &Order, mut hear: impl FnMut(Report)) -> io::Result<Outcome> {
        let pipes = self.child.as_mut().and_then(|child| child.stdin.as_mut().zip(child.stdout.as_mut()));
        let (orders, reports) = pipes.expect("an errand is started with both pipes");
        orders.write_all((serde_json::to_string(order)? + "\n").as_bytes()).await?;
        let mut reports = BufReader::new(reports).lines();
        while let Some(line) = reports.next_line().await? {
            match serde_json::from_str(&line)? {
                Report::Ended(outcome) => return Ok(self.outcome.insert(outcome).clone()),
                Report::Shell(shell) => hear(Report::Shell(*self.shell.insert(shell))),
                report => hear(report),
            }
        }
        Err(io::Error::other("its `muster errand` process was killed"))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        // The errand does so too, unless it is dead. And the next chore may start before it gets to it.
        if let (Some(shell), None) = (self.shell, &self.outcome) {
            shell.kill_group();
        }
        let (outcome, subject) = (self.outcome.take(), std::mem::take(&mut self.subject));
        let stragglers = self.stragglers.clone();
        drop(child.stdin.take());
        tokio::spawn(async move {
            if timeout(TIME_TO_DIE, child.wait()).await.is_err() {
                stragglers.stuck(&subject, outcome.and_then(Result::err), Instant::now());
                let _ = child.wait().await;
                stragglers.gone(&subject);
            } else if outcome.is_some() {
                stragglers.ended_cleanly(&subject);
            }
        });
    }
}
