//! What `run` and `wait` say at the end, and when a job stops on its way.

use std::time::Duration;

use muster_client::Subject;
use muster_model::JobState;
use muster_protocol::api::{Attempt, Job, Task, Why};

use super::gang;
use crate::{
    cluster::Cluster,
    terminal::{explanation, say, text},
};

const CAUSES_SHOWN: usize = 5;
/// What matters is known already, and is not kept waiting for its details.
const DETAILS_LIMIT: Duration = Duration::from_secs(5);

/// With `output_is_in_sight`, the last lines of a failure are not repeated.
pub async fn print(cluster: &Cluster, job: &Job, output_is_in_sight: bool) {
    if !job.state.has_ended() {
        return explain(cluster, job).await;
    }
    let id = job.id;
    let why = if job.tasks.failed > 0 { ask_why(cluster, job).await } else { None };
    let mut failures = why.map(|why| why.failures).unwrap_or_default();
    let is_gang = gang::size(job).is_some();
    // The tasks' own failures are what made the job fail. A gang's first failure stays first.
    failures.sort_by_key(|group| !is_gang && !group.outcome.is_own_failure());
    say(headline(job));
    if job.stopped_early > 0 {
        say(format!("  {} stopped early; see `muster job results {id}`", text::count(job.stopped_early, "trial")));
    }
    if let Some(reason) =
        job.reason.as_ref().filter(|_| is_gang || job.state != JobState::Failed || failures.is_empty())
    {
        say(format!("  {reason}"));
    }
    for group in failures.iter().take(CAUSES_SHOWN) {
        explanation::failures(group).into_iter().take(if output_is_in_sight { 1 } else { usize::MAX }).for_each(say);
    }
    if failures.len() > CAUSES_SHOWN {
        say(format!("  and other causes; see `muster why {id}`"));
    }
    if let Some(first) = failures.first().filter(|_| job.tasks.total() > 1) {
        let all = if is_gang { format!("muster why {id}") } else { format!("muster job tasks {id} --state failed") };
        say(format!("  {all}    muster logs {id} --task {}", first.example.task));
    }
}

/// Says why a job that has not ended is not making headway.
pub async fn explain(cluster: &Cluster, job: &Job) {
    match ask_why(cluster, job).await {
        Some(mut why) => {
            why.failures.truncate(CAUSES_SHOWN);
            explanation::lines(&why).into_iter().for_each(say);
        }
        None => {
            say(headline(job));
            job.reason.iter().for_each(|reason| say(format!("  {reason}")));
        }
    }
}

async fn ask_why(cluster: &Cluster, job: &Job) -> Option<Why> {
    let asked = cluster.ask(async |client| client.why(&Subject::Job(job.id)).await);
    tokio::time::timeout(DETAILS_LIMIT, asked).await.ok()?.ok()
}

fn headline(job: &Job) -> String {
    let (id, state, total) = (job.id, job.state, job.tasks.total());
    if !state.has_ended() {
        return format!("job {id} is {state}: {}", text::tasks(&job.tasks));
    }
    let is_gang = gang::size(job).is_some();
    let counts = match total {
        1 => String::new(),
        _ if is_gang => format!(": a gang of {}", text::number(total)),
        _ if state == JobState::Succeeded => format!(": {}", text::count(total, "task")),
        _ => format!(": {}", text::tasks(&job.tasks)),
    };
    let Some(time) = text::run_time(job) else { return format!("job {id} {state}{counts}") };
    let rate = match job.tasks.succeeded + job.tasks.failed {
        ran @ 2.. if !is_gang && !time.is_zero() => format!(" ({})", text::rate(f64::from(ran) / time.as_secs_f64())),
        _ => String::new(),
    };
    format!("job {id} {state}{counts} in {}{rate}", text::duration(time))
}

/// The attempt whose result is the task's, or else the newest.
pub fn deciding_attempt(task: &Task) -> Option<&Attempt> {
    task.attempts.iter().find(|attempt| Some(attempt.number) == task.result).or(task.attempts.last())
}

pub fn cause(attempt: &Attempt) -> String {
    attempt.reason.clone().unwrap_or_else(|| attempt.outcome.to_string())
}
