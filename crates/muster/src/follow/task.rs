//! One task's bytes. Every request names its offset, so a broken connection loses and repeats nothing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use muster_client::LogQuery;
use muster_model::{Outcome, TaskId, TaskState};
use muster_protocol::api::Task;

use super::{Output, STREAMS, summary};
use crate::{
    cluster::{Cluster, LONG_POLL},
    failure::{Failure, Result},
    terminal,
};

/// What the server has of the attempt now.
pub async fn copy_attempt(cluster: &Cluster, task: TaskId, attempt: u32, output: &Output) -> Result<()> {
    for log in logs(task, attempt) {
        copy(cluster, log, Duration::ZERO, output).await?;
    }
    Ok(())
}

/// Waits for the attempt to start, and follows it to its end.
pub async fn follow_attempt(cluster: &Cluster, task: TaskId, attempt: u32, output: &Output) -> Result<()> {
    let is_made = |task: &Task| task.attempts.iter().any(|made| made.number == attempt);
    if !is_made(&until(cluster, task, is_made).await?) {
        return Err(Failure::usage(format!("{task} ended without an attempt {attempt}")));
    }
    stream(cluster, logs(task, attempt), output).await.map(drop)
}

/// Every attempt from the number `first` on, until the task has ended.
pub async fn follow_task(cluster: &Cluster, id: TaskId, first: u32, output: &Output) -> Result<()> {
    let mut shown = BTreeMap::new();
    loop {
        let next = |task: &Task| {
            let numbers = task.attempts.iter().map(|attempt| attempt.number);
            numbers.filter(|number| *number >= first && !shown.contains_key(number)).min()
        };
        let task = until(cluster, id, |task| next(task).is_some()).await?;
        let Some(number) = next(&task) else {
            // An attempt that was given up for lost may have come back with the result, and with more to say.
            if let Some(result) = task.result {
                stream(cluster, shown.remove(&result).unwrap_or_else(|| logs(id, result)), output).await?;
            }
            return Ok(());
        };
        let before = task.attempts.iter().rfind(|attempt| shown.contains_key(&attempt.number));
        // Anywhere but on a terminal, standard error is the task's alone.
        if let Some(before) =
            before.filter(|before| *terminal::STDERR_IS_TERMINAL && before.outcome != Outcome::Running)
        {
            terminal::note(format!("attempt {}: {}; attempt {number} follows", before.number, summary::cause(before)));
        }
        shown.insert(number, stream(cluster, logs(id, number), output).await?);
    }
}

pub(super) fn logs(task: TaskId, attempt: u32) -> [LogQuery; 2] {
    STREAMS.map(|stream| LogQuery { job: task.job, index: task.index, stream, attempt, offset: 0 })
}

/// The task, once it has ended or is as wanted.
async fn until(cluster: &Cluster, id: TaskId, is_wanted: impl Fn(&Task) -> bool) -> Result<Task> {
    let began = Instant::now();
    loop {
        let task = cluster.ask(async |client| client.task(id.job, id.index).await).await?;
        if is_wanted(&task) || !matches!(task.state, TaskState::Pending | TaskState::Running) {
            return Ok(task);
        }
        tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
    }
}

async fn stream(cluster: &Cluster, [stdout, stderr]: [LogQuery; 2], output: &Output) -> Result<[LogQuery; 2]> {
    let both = tokio::try_join!(copy(cluster, stdout, LONG_POLL, output), copy(cluster, stderr, LONG_POLL, output));
    both.map(Into::into)
}

/// Gives the place at which it stopped: the end, or with no `wait` the end so far.
pub(super) async fn copy(cluster: &Cluster, mut log: LogQuery, wait: Duration, output: &Output) -> Result<LogQuery> {
    loop {
        let page = cluster.ask(async |client| client.log(log, wait).await).await?;
        output.write(log.index, log.attempt, log.stream, &page.bytes)?;
        output.flush()?;
        log.offset += page.bytes.len() as u64;
        if page.complete || page.bytes.is_empty() && wait.is_zero() {
            return Ok(log);
        }
    }
}
