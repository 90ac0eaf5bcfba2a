//! The output of all members of a gang at once, one start after the other.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_client::{LogQuery, Subject};
use muster_model::{JobId, TaskId, TaskIndex, TaskState};
use muster_protocol::api::{Job, Task};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Output, lines::Lines, roster, task};
use crate::{
    cluster::{Cluster, LONG_POLL},
    failure::{Failure, Result},
    terminal,
};

/// Each holds a connection. The streams of a larger gang take turns, and wait less long for news.
const READS_AT_ONCE: usize = 64;
const TURN: Duration = Duration::from_millis(250);

/// The number of members. One member alone is shown as any task is.
pub fn size(job: &Job) -> Option<u32> {
    job.spec.as_ref()?.get("nodes").map(|_| job.tasks.total()).filter(|size| *size > 1)
}

pub struct Gang<'a> {
    pub cluster: &'a Cluster,
    pub job: JobId,
    pub output: &'a Output,
}

/// One stream of one member, as far as it has been read.
struct Tail {
    log: LogQuery,
    lines: Lines,
}

impl Gang<'_> {
    /// What `muster logs` prints: the start with this number, or else the newest.
    pub async fn show(&self, number: Option<u32>, follow: bool) -> Result<()> {
        let (job, members) = (self.job, self.members().await?);
        let newest = starts(&members).max();
        match (number, newest) {
            (None, _) if follow => self.follow(newest.unwrap_or(1)).await,
            (Some(number), _) if follow && self.next_start(number).await? == Some(number) => {
                self.follow_start(number).await
            }
            (Some(number), _) if starts(&members).all(|made| made != number) => {
                let made = newest.map_or("it has not started".to_owned(), |newest| format!("its newest is {newest}"));
                Err(Failure::usage(format!("the gang of job {job} has no attempt {number}; {made}")))
            }
            (Some(number), _) | (None, Some(number)) => self.copy_start(&members, number).await,
            (None, None) => {
                if *terminal::STDERR_IS_TERMINAL {
                    terminal::note(format!("job {job} has not started"));
                }
                Ok(())
            }
        }
    }

    /// Every start from the number `first` on, until the gang has ended.
    pub async fn follow(&self, first: u32) -> Result<()> {
        let mut shown = None;
        while let Some(number) = self.next_start(shown.map_or(first, |shown| shown + 1)).await? {
            if let Some(before) = shown {
                let cause = self.cause_of_end(before).await?.unwrap_or_default();
                terminal::note(format!("{cause}the gang starts again, as attempt {number}"));
            }
            self.follow_start(number).await?;
            shown = Some(number);
        }
        Ok(())
    }

    /// What the server has of it now, rank by rank.
    async fn copy_start(&self, members: &[Task], number: u32) -> Result<()> {
        for mut tail in members.iter().flat_map(|member| self.tails(member, number)) {
            while let Some(next) = self.read(tail, Duration::ZERO).await? {
                tail = next;
            }
        }
        Ok(())
    }

    async fn follow_start(&self, number: u32) -> Result<()> {
        let (mut waiting, mut reading) = (VecDeque::new(), FuturesUnordered::new());
        let (mut found, mut may_find_more) = (BTreeSet::<TaskIndex>::new(), true);
        let (began, mut look_at) = (Instant::now(), Instant::now());
        loop {
            if may_find_more && look_at <= Instant::now() {
                let members = self.members().await?;
                let started = members.iter().filter(|member| has_attempt(member, number));
                waiting.extend(started.filter(|it| found.insert(it.index)).flat_map(|it| self.tails(it, number)));
                let is_over = have_ended(&members) || starts(&members).any(|other| other > number);
                (may_find_more, look_at) = (found.len() < members.len() && !is_over, Instant::now() + pause(began));
            }
            let wait = if may_find_more || waiting.len() + reading.len() > READS_AT_ONCE { TURN } else { LONG_POLL };
            let room = waiting.len().min(READS_AT_ONCE - reading.len());
            reading.extend(waiting.drain(..room).map(|tail| self.read(tail, wait)));
            tokio::select! {
                Some(tail) = reading.next() => waiting.extend(tail?),
                () = sleep_until(look_at), if may_find_more => {}
                else => return Ok(()),
            }
        }
    }

    /// Shows one page. `None` at the stream's end, or with no `wait` at its end so far.
    async fn read(&self, Tail { mut log, mut lines }: Tail, wait: Duration) -> Result<Option<Tail>> {
        let page = self.cluster.ask(async |client| client.log(log, wait).await).await?;
        let is_last = page.complete || page.bytes.is_empty() && wait.is_zero();
        log.offset += page.bytes.len() as u64;
        let shown = match self.output {
            Output::Bytes(_) if is_last => [lines.push(&page.bytes), lines.finish()].concat(),
            Output::Bytes(_) => lines.push(&page.bytes),
            Output::JsonArray(_) | Output::JsonLines => page.bytes,
        };
        self.output.write(log.index, log.attempt, log.stream, &shown)?;
        self.output.flush()?;
        Ok((!is_last).then_some(Tail { log, lines }))
    }

    fn tails(&self, member: &Task, number: u32) -> impl Iterator<Item = Tail> + use<> {
        let logs =
            has_attempt(member, number).then(|| task::logs(TaskId { job: self.job, index: member.index }, number));
        logs.into_iter().flatten().map(|log| Tail { log, lines: Lines::of(log.index) })
    }

    /// The first with this number or a higher one. `None` if the gang has ended without.
    async fn next_start(&self, least: u32) -> Result<Option<u32>> {
        let began = Instant::now();
        loop {
            let members = self.members().await?;
            let next = starts(&members).filter(|number| *number >= least).min();
            if next.is_some() || have_ended(&members) {
                return Ok(next);
            }
            sleep(pause(began)).await;
        }
    }

    /// `why` begins with the member that failed first in the last start that went wrong.
    async fn cause_of_end(&self, number: u32) -> Result<Option<String>> {
        let why = self.cluster.ask(async |client| client.why(&Subject::Job(self.job)).await).await?;
        let first = why.failures.first().filter(|first| first.example.attempt == number);
        Ok(first.map(|first| format!("rank {} on {}: {}; ", first.example.task, first.example.node, first.cause)))
    }

    /// By rank.
    async fn members(&self) -> Result<Vec<Task>> {
        roster::all(self.cluster, self.job, None).await
    }
}

/// All members of a start have the same attempt number.
pub fn starts(members: &[Task]) -> impl Iterator<Item = u32> {
    members.iter().flat_map(|member| &member.attempts).map(|attempt| attempt.number)
}

fn has_attempt(member: &Task, number: u32) -> bool {
    member.attempts.iter().any(|attempt| attempt.number == number)
}

fn have_ended(members: &[Task]) -> bool {
    members.iter().all(|member| !matches!(member.state, TaskState::Pending | TaskState::Running))
}

fn pause(began: Instant) -> Duration {
    (began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))
}
