//! A job's tasks in the order in which they end.

use std::time::{Duration, Instant};

use muster_model::{JobId, TaskId};
use muster_protocol::api::{EndedTask, Progress};

use super::{Output, task};
use crate::{cluster::Cluster, failure::Result};

/// A busy job has news after every commit. Asking less often leaves the machine to the tasks.
const LONGEST_BREATH: Duration = Duration::from_millis(100);

pub struct Feed<'a> {
    cluster: &'a Cluster,
    job: JobId,
    after: u64,
    began: Instant,
    is_level: bool,
}

impl<'a> Feed<'a> {
    pub fn new(cluster: &'a Cluster, job: JobId) -> Self {
        Self { cluster, job, after: 0, began: Instant::now(), is_level: false }
    }

    pub async fn next(&mut self, wait: Duration) -> Result<Progress> {
        // A held job answers at once, so this is also what keeps a follower from spinning.
        if self.is_level {
            tokio::time::sleep(LONGEST_BREATH.min(self.began.elapsed() / 50)).await;
        }
        let page = self.cluster.ask(async |client| client.progress(self.job, self.after, wait).await).await?;
        self.after = page.ended.last().map_or(self.after, |task| task.sequence);
        self.is_level = !page.more;
        Ok(page)
    }
}

/// Each task's output whole: what came with the page, and the rest from the server.
pub async fn print_ended(cluster: &Cluster, job: JobId, tasks: &[EndedTask], output: &Output) -> Result<()> {
    for ended in tasks {
        let Some(attempt) = &ended.attempt else { continue };
        let logs = task::logs(TaskId { job, index: ended.index }, attempt.number);
        for (log, captured) in logs.into_iter().zip([&ended.stdout, &ended.stderr]) {
            match &captured.base64 {
                Some(inline) => output.write(log.index, log.attempt, log.stream, &inline.0)?,
                None if captured.bytes > 0 => drop(task::copy(cluster, log, Duration::ZERO, output).await?),
                None => {}
            }
        }
        if ended.stdout.bytes + ended.stderr.bytes > 0 {
            output.separate()?;
        }
    }
    output.flush()
}
