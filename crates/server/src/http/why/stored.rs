//! The sentences about a job or a task that the core no longer holds.

use muster_model::{JobId, JobState, Outcome, TaskId, TaskState, gangs::GangProgress};
use muster_protocol::api::Why;
use muster_store::{Attempt, JobSummary, Task};

use crate::http::tasks;

const ATTEMPTS_TOLD: usize = 10;

/// It may not show as ended yet, while its end is being committed.
pub fn job(JobSummary { id, progress, .. }: &JobSummary) -> Why {
    let (state, counts) = (progress.state, progress.counts);
    let summary = match muster_core::ended_reason(progress) {
        _ if !state.has_ended() => format!("job {id} is about to end"),
        Some(reason) if state == JobState::Canceled => format!("job {id} was {reason}"),
        Some(reason) => format!("job {id} {state}: {reason}"),
        None => format!("job {id} {state}"),
    };
    let early = progress.stopped_early;
    let tally = [
        ("succeeded", counts.succeeded - early),
        ("stopped early", early),
        ("failed", counts.failed),
        ("canceled", counts.canceled),
    ];
    let tally = tally.iter().filter(|(_, count)| *count > 0).map(|(word, count)| format!("{count} {word}"));
    let tally = format!("of its {} tasks: {}", counts.total(), tally.collect::<Vec<_>>().join(", "));
    let next = [
        (counts.failed > 0).then(|| format!("to list the failed tasks: muster job tasks {id} --state failed")),
        (state.has_ended() && state != JobState::Succeeded).then(|| to_retry(*id)),
    ];
    Why {
        summary,
        evidence: (state.has_ended() && counts.total() > 1).then_some(tally).into_iter().collect(),
        next: next.into_iter().flatten().collect(),
        failures: Vec::new(),
    }
}

/// A gang's members all end alike, so a count of them says nothing.
pub fn gang(job: &JobSummary) -> Why {
    let (id, state) = (job.id, job.progress.state);
    let first = job.progress.gang.as_deref().and_then(GangProgress::first_failure);
    let next = [
        first.filter(|_| state == JobState::Failed).map(|(rank, _)| {
            format!("to read its output: muster logs {id} --task {rank}; that of all ranks: muster logs {id}")
        }),
        (state.has_ended() && state != JobState::Succeeded)
            .then(|| format!("to start the gang again: muster job retry {id}")),
    ];
    Why { summary: self::job(job).summary, next: next.into_iter().flatten().collect(), ..Why::default() }
}

pub fn task(job: &JobSummary, task: &Task) -> Why {
    let (id, state) = (TaskId { job: job.id, index: task.index }, task.state);
    let summary = match (state, tasks::chosen(task), &job.progress.canceled) {
        (TaskState::Canceled, _, Some(cause)) if job.progress.state == JobState::Failed => {
            format!("{id} was canceled, as its job failed: {cause}")
        }
        (TaskState::Canceled, _, Some(cause)) => format!("{id} was {cause}"),
        (TaskState::Failed, Some(attempt), _) => format!("{id} failed: {}", cause(attempt)),
        (TaskState::Succeeded, Some(attempt), _) if attempt.record.outcome == Outcome::StoppedEarly => {
            format!("{id} was {}", cause(attempt))
        }
        (TaskState::Succeeded, Some(attempt), _) => format!("{id} succeeded on node {:?}", attempt.node),
        _ => format!("{id} is {state}"),
    };
    let told = |attempt: &Attempt| {
        let Attempt { number, node, record } = attempt;
        let charge = match (record.charged, &record.reason) {
            (true, _) => "; it was the task's own failure",
            (false, Some(_)) => "; the task was not charged",
            (false, None) => "",
        };
        format!("attempt {number} on node {node:?}: {}{charge}", cause(attempt))
    };
    let latest = &task.attempts[task.attempts.len().saturating_sub(ATTEMPTS_TOLD)..];
    let next = [
        latest.last().map(|_| format!("to read its output: muster logs {} --task {}", job.id, task.index)),
        matches!(state, TaskState::Failed | TaskState::Canceled).then(|| to_retry(job.id)),
    ];
    Why {
        summary,
        evidence: latest.iter().map(told).collect(),
        next: next.into_iter().flatten().collect(),
        failures: Vec::new(),
    }
}

fn to_retry(job: JobId) -> String {
    format!("to run the job's failed and canceled tasks again: muster job retry {job}")
}

pub fn cause(attempt: &Attempt) -> String {
    attempt.record.reason.clone().unwrap_or_else(|| attempt.record.outcome.to_string())
}
